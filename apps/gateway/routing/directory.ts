import type { DirectoryRow } from "../../../packages/vlog/index/catalog.ts";
import { noSuchTenant } from "../../../packages/vlog/index/refusals.ts";
import type { Answer, ListOptions, Params, Result, TenantInfo } from "../../../packages/wire/calls.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { checkName } from "../../../packages/wire/names.ts";
import { hashText } from "../../../packages/wire/partition.ts";
import type { Principal, LogService } from "../contract/log-service.ts";
import { type Logs, numberOfLog } from "./logs.ts";

/**
 * The admin's way from a tenant's name to its log. A tenant is registered here and then opened in its log; it is closed
 * there and then unregistered. A crash between the two leaves a name with no tenant, which the next create or delete mends.
 */
export class Directory {
  private readonly logs: Logs;

  constructor(logs: Logs) {
    this.logs = logs;
  }

  /** Runs `step` in the tenant's log. If that knows no such tenant, the name may have passed to a new one. */
  async within<Value>(name: string, step: (log: LogService, caller: Principal) => Promise<Value>): Promise<Value> {
    checkName("name", "tenant", name);
    const { first } = this.logs;
    const row =
      this.logs.local(0)?.rowOf(name) ?? (await first.lookUp(name, false)) ?? (await first.lookUp(name, true));
    if (row === undefined) throw WeftlogError.from(noSuchTenant(name));
    try {
      return await step(await this.logOf(row), { adminOf: row.id });
    } catch (error) {
      const current = isMissingTenant(error) ? await first.lookUp(name, true) : undefined;
      if (current === undefined || current.id === row.id) throw error;
      return step(await this.logOf(current), { adminOf: current.id });
    }
  }

  async create(params: Params<"tenant.create">): Promise<Answer> {
    const { first } = this.logs;
    const { tenant: name } = params;
    checkName("name", "tenant", name);
    const known = await first.lookUp(name, false);
    const home = await this.homeOf(params);
    for (let row = known ?? (await first.register(name, home)); ; row = await first.register(name, home)) {
      try {
        return await (await this.logOf(row)).call({ adminOf: row.id }, { name: "tenant.create", params });
      } catch (error) {
        if (!isMissingTenant(error)) throw error;
        await first.unregister(row);
      }
    }
  }

  async delete(params: Params<"tenant.delete">): Promise<Answer> {
    const { first } = this.logs;
    checkName("name", "tenant", params.tenant);
    const row = await first.lookUp(params.tenant, true);
    if (row === undefined) throw WeftlogError.from(noSuchTenant(params.tenant));
    try {
      await (await this.logOf(row)).call({ adminOf: row.id }, { name: "tenant.delete", params });
    } catch (error) {
      if (!isMissingTenant(error)) throw error;
    }
    await first.unregister(row);
    return { result: {} };
  }

  async list(options: ListOptions): Promise<Result<"tenant.list">> {
    const { rows, ...next } = await this.logs.first.listDirectory(options);
    const tenants = await Promise.all(rows.map((row) => this.infoOf(row)));
    return { tenants: tenants.filter((tenant) => tenant !== undefined), ...next };
  }

  private async infoOf(row: DirectoryRow): Promise<TenantInfo | undefined> {
    try {
      const log = await this.logOf(row);
      return (await log.call({ adminOf: row.id }, { name: "tenant.get", params: { tenant: row.name } }))
        .result as TenantInfo;
    } catch (error) {
      if (isMissingTenant(error)) return undefined;
      throw error;
    }
  }

  /** Unless told, the name's hash decides, which spreads tenants evenly with no shared counter. */
  private async homeOf({ tenant, log }: Params<"tenant.create">): Promise<number> {
    return log === undefined ? hashText(tenant) % this.logs.names.length : numberOfLog(this.logs, log);
  }

  private async logOf(row: DirectoryRow): Promise<LogService> {
    return (await this.logs.get(row.log))!;
  }
}

function isMissingTenant(error: unknown): boolean {
  return error instanceof WeftlogError && error.code === "not_found" && error.details.book === undefined;
}
