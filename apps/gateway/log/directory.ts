import { LRUCache } from "lru-cache";
import { awaited, type MaybePromise, type Steps } from "../../../packages/primitives/maybe-promise.ts";
import { type DirectoryRow, noSuchTenant } from "../../../packages/vlog/contract.ts";
import type { Answer, ListOptions, Params, Result, TenantInfo } from "../../../packages/wire/calls.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { checkName } from "../../../packages/wire/names.ts";
import { hashText } from "../../../packages/wire/partition.ts";
import type { LogStep } from "./log-service.ts";
import { knownLog, type GatewayLogs, numberOfLog } from "./logs.ts";

/**
 * Finds a tenant's log by its name, for the admin; a tenant's own token names the log. The first log has the directory.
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
  *within<Value>(name: string, step: LogStep<Value>): Steps<Value> {
    checkName("name", "tenant", name);
    const row = (yield* awaited(this.knownRow(name))) ?? (yield* awaited(this.lookUp(name, true)));
    if (row === undefined) throw WeftlogError.from(noSuchTenant(name));
    try {
      return yield* this.inLogOf(row, step);
    } catch (error) {
      const current = isMissingTenant(error) ? yield* awaited(this.lookUp(name, true)) : undefined;
      if (current === undefined || current.id === row.id) throw error;
      return yield* this.inLogOf(current, step);
    }
  }

  async create({
    tenant: name,
    log,
    weight,
    quota,
    retention,
  }: Params<"tenant.create">): Promise<Answer<"tenant.create">> {
    checkName("name", "tenant", name);
    const known = await this.knownRow(name);
    // By default the name's hash decides, which spreads tenants evenly with no shared counter.
    const home = log === undefined ? hashText(name) % this.logs.names.length : await numberOfLog(this.logs, log);
    for (let row = known ?? (await this.register(name, home)); ; row = await this.register(name, home)) {
      try {
        return await (
          await knownLog(this.logs, row.log)
        ).admin("openTenant", row.id, name, { weight, quota, retention });
      } catch (error) {
        if (!isMissingTenant(error)) throw error;
        await this.unregister(row);
      }
    }
  }

  async delete(name: string): Promise<void> {
    checkName("name", "tenant", name);
    const row = await this.lookUp(name, true);
    if (row === undefined) throw WeftlogError.from(noSuchTenant(name));
    await (await knownLog(this.logs, row.log)).admin("closeTenant", row.id).catch(unlessMissingTenant);
    await this.unregister(row);
  }

  async list(options: ListOptions): Promise<Result<"tenant.list">> {
    const { items, ...next } = await this.logs.first.admin("listDirectory", options);
    const tenants = await Promise.all(items.map((row) => this.infoOf(row).catch(unlessMissingTenant)));
    return { tenants: tenants.filter((tenant) => tenant !== undefined), ...next };
  }

  private *inLogOf<Value>(row: DirectoryRow, step: LogStep<Value>): Steps<Value> {
    const log = yield* awaited(this.logs.get(row.log));
    return yield* awaited(step(log!, { adminOf: row.id }));
  }

  private async infoOf({ id, name, log }: DirectoryRow): Promise<TenantInfo> {
    const request = { name: "tenant.get", params: { tenant: name } } as const;
    return (await (await knownLog(this.logs, log)).call({ adminOf: id }, request)).result as TenantInfo;
  }

  private knownRow(name: string): MaybePromise<DirectoryRow | undefined> {
    return this.logs.local(0)?.directoryRow(name) ?? this.remoteRows.get(name) ?? this.lookUp(name, false);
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

function isMissingTenant(error: unknown): boolean {
  return error instanceof WeftlogError && error.code === "not_found" && error.details.book === undefined;
}

function unlessMissingTenant(error: unknown): undefined {
  if (!isMissingTenant(error)) throw error;
}
