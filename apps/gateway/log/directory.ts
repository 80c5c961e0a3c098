import { setTimeout as sleep } from "node:timers/promises";
import { LRUCache } from "lru-cache";
import { andThen, type MaybePromise, orElse } from "../../../packages/primitives/maybe-promise.ts";
import { type DirectoryRow, MOVING, noSuchTenant } from "../../../packages/vlog/contract.ts";
import type { Actor } from "../../../packages/wire/audit.ts";
import type { Answer, ListOptions, Params, Result, TenantInfo } from "../../../packages/wire/calls.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { checkName, checkTenantName, SERVICES_TENANT } from "../../../packages/wire/names.ts";
import { hashText } from "../../../packages/wire/partition.ts";
import { Rights } from "../../../packages/wire/rights.ts";
import type { Credential, LogStep } from "./log-service.ts";
import { askLog, type GatewayLogs, numberOfLog } from "./logs.ts";

/** How long a request waits for a tenant that is held for a move, and how often it looks. */
const MOVE_WAIT_MS = 10_000;
const LOOK_EVERY_MS = 10;

/**
 * Finds a tenant's log by the tenant's name, for admins, services and JWTs. A tenant's stored token needs no lookup,
 * since it names the log. The first log has the directory.
 *
 * A new tenant is registered in the directory and then opened in its log. A deleted one is closed there and then
 * unregistered. A crash between the two steps leaves a name with no tenant, which the next create or delete cleans up.
 */
export class Directory {
  private readonly logs: GatewayLogs;
  /** Used only by a gateway that does not index the first log. A row here may be out of date. */
  private readonly remoteRows: LRUCache<string, DirectoryRow> = new LRUCache({ max: 10_000 });
  /** By name. The requests that wait for one tenant share a look, and so go on in the order in which they came. */
  private readonly looks: Map<string, Promise<DirectoryRow>> = new Map();

  constructor(logs: GatewayLogs) {
    this.logs = logs;
  }

  /** Runs `step` in the tenant's log. */
  onLogOfTenant<Value>(name: string, credential: Credential, step: LogStep<Value>): MaybePromise<Value> {
    try {
      checkTenantName(name);
    } catch (error) {
      return Promise.reject(error as Error);
    }
    return andThen(this.cachedRow(name) ?? this.findRow(name), (row) =>
      this.following(row, ({ id, log }) =>
        andThen(this.logs.get(log), (service) => step(service!, { tenant: id, ...credential })),
      ),
    );
  }

  /**
   * Runs `step` for the row, and again for a newer one. If the log knows no such tenant, the name may have passed to a
   * new tenant. If the tenant is held for a move, the request waits here, and then goes to whichever log has it.
   */
  following<Value>(first: DirectoryRow, step: (row: DirectoryRow) => MaybePromise<Value>): MaybePromise<Value> {
    const { name } = first;
    const attempt = (row: DirectoryRow, endMs?: number): MaybePromise<Value> =>
      orElse(step(row), async (error) => {
        if (isMoving(error) && performance.now() < (endMs ??= performance.now() + MOVE_WAIT_MS))
          return attempt(await this.nextLook(name), endMs);
        if (!isMissingTenant(error)) throw error;
        if (name === SERVICES_TENANT) return step(await this.openServices());
        const current = await this.lookUp(name, true);
        if (current === undefined || current.id === row.id) throw error;
        return attempt(current, endMs);
      });
    return attempt(first);
  }

  /** The row as far as this gateway knows it without asking. */
  cachedRow(name: string): DirectoryRow | undefined {
    return this.logs.local(0)?.directoryRow(name) ?? this.remoteRows.get(name);
  }

  /** Not from a cache, since the name may have passed to a new tenant. */
  async currentRow(name: string): Promise<DirectoryRow> {
    checkName("name", "tenant", name);
    const row = await this.lookUp(name, true);
    if (row === undefined) throw WeftlogError.from(noSuchTenant(name));
    return row;
  }

  async create(
    { tenant: name, log, ...settings }: Params<"tenant.create">,
    actor: Actor,
  ): Promise<Answer<"tenant.create">> {
    checkName("name", "tenant", name);
    const known = this.cachedRow(name) ?? (await this.lookUp(name, false));
    // By default the name's hash decides, which spreads tenants evenly with no shared counter.
    const home = log === undefined ? hashText(name) % this.logs.names.length : await numberOfLog(this.logs, log);
    for (let row = known ?? (await this.register(name, home)); ; row = await this.register(name, home)) {
      try {
        return await this.following(row, (each) =>
          askLog(this.logs, each.log, "openTenant", each.id, name, settings, actor),
        );
      } catch (error) {
        if (!isMissingTenant(error)) throw error;
        await this.unregister(row);
      }
    }
  }

  async delete(name: string, actor: Actor): Promise<void> {
    let row = await this.currentRow(name);
    await this.following(row, (each) =>
      askLog(this.logs, (row = each).log, "closeTenant", each, actor).catch(unlessMissingTenant),
    );
    await this.unregister(row);
  }

  async list(options: ListOptions): Promise<Result<"tenant.list">> {
    const { items, ...next } = await this.logs.first.admin("listDirectory", options);
    const tenants = await Promise.all(
      items.map(async (row) => this.following(row, (each) => this.infoOf(each).catch(unlessMissingTenant))),
    );
    return { tenants: tenants.filter((tenant) => tenant !== undefined), ...next };
  }

  async hasServices(): Promise<boolean> {
    return (this.cachedRow(SERVICES_TENANT) ?? (await this.lookUp(SERVICES_TENANT, false))) !== undefined;
  }

  /** Makes the reserved tenant, or finishes making it. */
  private async openServices(): Promise<DirectoryRow> {
    const row = (await this.lookUp(SERVICES_TENANT, false)) ?? (await this.register(SERVICES_TENANT, 0));
    await this.logs.first.admin("openTenant", row.id, row.name, {});
    return row;
  }

  private async infoOf({ id, name, log }: DirectoryRow): Promise<TenantInfo> {
    const request = { name: "tenant.get", params: { tenant: name } } as const;
    return (await (await this.logs.get(log))!.call({ tenant: id, grant: Rights.ADMIN.grant }, request))
      .result as TenantInfo;
  }

  private nextLook(name: string): Promise<DirectoryRow> {
    const look =
      this.looks.get(name) ??
      sleep(LOOK_EVERY_MS)
        .then(() => this.currentRow(name))
        .finally(() => this.looks.delete(name));
    this.looks.set(name, look);
    return look;
  }

  private async findRow(name: string): Promise<DirectoryRow> {
    if (name === SERVICES_TENANT) return this.openServices();
    const row = (await this.lookUp(name, false)) ?? (await this.lookUp(name, true));
    if (row === undefined) throw WeftlogError.from(noSuchTenant(name));
    return row;
  }

  private async lookUp(name: string, current: boolean): Promise<DirectoryRow | undefined> {
    const row = await this.logs.first.admin("lookUp", name, current);
    this.remoteRows.set(name, this.logs.local(0) ? undefined : row);
    return row;
  }

  /** Gives the name's row, new or not. */
  private async register(name: string, log: number): Promise<DirectoryRow> {
    return (await this.logs.first.admin("command", { type: "register", name, log })).entry!;
  }

  private async unregister({ name, id }: DirectoryRow): Promise<void> {
    this.remoteRows.delete(name);
    await this.logs.first.admin("command", { type: "unregister", name, id });
  }
}

export function isMissingTenant(error: unknown): boolean {
  return error instanceof WeftlogError && error.code === "not_found" && error.details.book === undefined;
}

export function isMoving(error: unknown): boolean {
  return error instanceof WeftlogError && error.message === MOVING.message;
}

function unlessMissingTenant(error: unknown): undefined {
  if (!isMissingTenant(error)) throw error;
}
