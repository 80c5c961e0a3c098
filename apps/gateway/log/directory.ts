import { LRUCache } from "lru-cache";
import { andThen, type MaybePromise, orElse } from "../../../packages/primitives/maybe-promise.ts";
import { type DirectoryRow, noSuchTenant } from "../../../packages/vlog/contract.ts";
import type { Actor } from "../../../packages/wire/audit.ts";
import type { Answer, ListOptions, Params, Result, TenantInfo } from "../../../packages/wire/calls.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { checkName, checkTenantName, SERVICES_TENANT } from "../../../packages/wire/names.ts";
import { hashText } from "../../../packages/wire/partition.ts";
import { Rights } from "../../../packages/wire/rights.ts";
import type { Credential, LogStep } from "./log-service.ts";
import { askLog, type GatewayLogs, numberOfLog } from "./logs.ts";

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

  constructor(logs: GatewayLogs) {
    this.logs = logs;
  }

  /** Runs `step` in the tenant's log. If that log knows no such tenant, the name may belong to a newer one by now. */
  onLogOfTenant<Value>(name: string, credential: Credential, step: LogStep<Value>): MaybePromise<Value> {
    try {
      checkTenantName(name);
    } catch (error) {
      return Promise.reject(error as Error);
    }
    const inLogOf = ({ id, log }: DirectoryRow): MaybePromise<Value> =>
      andThen(this.logs.get(log), (service) => step(service!, { tenant: id, ...credential }));
    return andThen(this.cachedRow(name) ?? this.findRow(name), (row) =>
      orElse(inLogOf(row), async (error) => {
        if (!isMissingTenant(error)) throw error;
        if (name === SERVICES_TENANT) return inLogOf(await this.openServices());
        const current = await this.lookUp(name, true);
        if (current === undefined || current.id === row.id) throw error;
        return inLogOf(current);
      }),
    );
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
        return await askLog(this.logs, row.log, "openTenant", row.id, name, settings, actor);
      } catch (error) {
        if (!isMissingTenant(error)) throw error;
        await this.unregister(row);
      }
    }
  }

  async delete(name: string, actor: Actor): Promise<void> {
    const row = await this.currentRow(name);
    await askLog(this.logs, row.log, "closeTenant", row, actor).catch(unlessMissingTenant);
    await this.unregister(row);
  }

  async list(options: ListOptions): Promise<Result<"tenant.list">> {
    const { items, ...next } = await this.logs.first.admin("listDirectory", options);
    const tenants = await Promise.all(items.map((row) => this.infoOf(row).catch(unlessMissingTenant)));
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

function unlessMissingTenant(error: unknown): undefined {
  if (!isMissingTenant(error)) throw error;
}
