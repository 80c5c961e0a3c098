import type { LeaderRequest } from "../../../packages/log/messages.ts";
import type { BatchRange } from "../../../packages/log/state.ts";
import type { MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import {
  type Address,
  type BackupState,
  type ImportedRecords,
  isAway,
  type LiveBatches,
  MOVING,
  type AuditRange,
  type AuditRow,
  type Command,
  type DirectoryRow,
  type Effect,
  type ServiceTokens,
  SYSTEM_TENANT,
  type TokenRow,
  type VirtualLogs,
} from "../../../packages/vlog/contract.ts";
import type { Actor } from "../../../packages/wire/audit.ts";
import type { Answer, ListOptions, Quota, RankingOptions, TenantSettings } from "../../../packages/wire/calls.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import type { TenantActivity } from "../../../packages/wire/interference.ts";
import { audited } from "./audit-notes.ts";
import { jumpPast, type OpenLog, tenantInfo } from "./open-log.ts";
import { type LogRanking, rankInLog } from "./ranking.ts";

/**
 * What a gateway asks of a log on the admin's authority, apart from calls within a tenant. An entry here is all that a
 * new request needs: it is forwarded by name to a gateway that indexes the log, so it must take and give plain data.
 */

/** These change nothing, so a forwarded one may be run twice. Unless `current`, an answer may be out of date. */
const QUERIES = {
  /** Only the first log knows the names of the cluster's logs. */
  async describe(
    { vlog }: OpenLog,
    current: boolean,
  ): Promise<{ cluster: string; names: string[]; serviceTokensAt: number }> {
    await serving(vlog, current);
    return { ...vlog.describe(), serviceTokensAt: vlog.logSettings().serviceTokensAt ?? 0 };
  },
  /** For the first log, whose service tokens the others copy. */
  async serviceTokens({ vlog }: OpenLog): Promise<ServiceTokens> {
    await serving(vlog, true);
    const { serviceTokensAt: changedAt = 0, tokensSuspendedAt: suspendedAt } = vlog.logSettings();
    return { tokens: vlog.serviceTokens(), changedAt, suspendedAt, readAt: vlog.position };
  },
  async listServiceTokens({ vlog }: OpenLog): Promise<[row: TokenRow, isSuspended: boolean][]> {
    await serving(vlog, true);
    return vlog.serviceTokens().map((row) => [row, vlog.isSuspended(row)]);
  },
  /** Whether a cascade from this id of a service or admin token has anything to revoke here. */
  async hasTraceOfToken({ vlog }: OpenLog, id: string): Promise<boolean> {
    await serving(vlog, true);
    return vlog.token(SYSTEM_TENANT, id) !== undefined || vlog.hasDescendants(SYSTEM_TENANT, id);
  },
  async movingTenants({ vlog }: OpenLog): Promise<number[]> {
    await serving(vlog, true);
    return vlog.movingTenants();
  },
  /** Each log has a copy, since verdicts depend on it. */
  async defaultQuota({ vlog }: OpenLog): Promise<Quota> {
    await serving(vlog, true);
    return vlog.logSettings().defaultQuota ?? {};
  },
  async lookUp({ vlog }: OpenLog, name: string, current: boolean): Promise<DirectoryRow | undefined> {
    await serving(vlog, current);
    return vlog.directoryRow(name);
  },
  async listDirectory({ vlog }: OpenLog, options: ListOptions): Promise<{ items: DirectoryRow[]; next?: string }> {
    await serving(vlog, true);
    return vlog.listDirectory(options);
  },
  async listAudit({ vlog, scheduler }: OpenLog, range: AuditRange): Promise<AuditRow[]> {
    await serving(vlog, true);
    await scheduler.queueUp("");
    return vlog.listAudit(range);
  },
  async rankTenants(
    log: OpenLog,
    options: RankingOptions,
    count: number,
    active: TenantActivity[],
  ): Promise<LogRanking> {
    await serving(log.vlog, true);
    return rankInLog(log, options, count, active);
  },
  async namesWithAlias({ vlog }: OpenLog, address: Address, current: boolean): Promise<string[]> {
    await serving(vlog, current);
    return vlog.namesWithAlias(address);
  },
  async backupState({ vlog }: OpenLog, erasedAt: number, current: boolean): Promise<BackupState> {
    await serving(vlog, current);
    return vlog.backupState(erasedAt);
  },
  async backupEntries({ vlog }: OpenLog, from: number): Promise<Uint8Array[]> {
    vlog.requireServing();
    return vlog.backupEntries(from);
  },
  async backupBatches({ vlog }: OpenLog, range: BatchRange): Promise<Uint8Array[]> {
    vlog.requireServing();
    return vlog.backupBatches(range);
  },
  async liveBatches({ vlog }: OpenLog, range: BatchRange): Promise<LiveBatches> {
    vlog.requireServing();
    return vlog.liveBatches(range);
  },
};

const CHANGES = {
  /** Resolves with the leader's result, once the index includes what the request changed. */
  async askLeader({ vlog }: OpenLog, request: LeaderRequest): Promise<unknown> {
    // An operator needs the status most when the log cannot serve.
    if (request.type === "status") return vlog.askLeader(request);
    vlog.requireServing();
    const result = await vlog.askLeader(request);
    await vlog.reach();
    return result;
  },
  /** A command about the whole log or the directory, which belongs to no tenant. */
  async command({ vlog, aux }: OpenLog, command: Command): Promise<Effect> {
    // To unregister is the second half of a deletion, which waits for the log rather than stay half done.
    if (command.type !== "unregister") vlog.requireServing();
    const effect = await vlog.command(
      SYSTEM_TENANT,
      command,
      command.type === "register" || command.type === "addToken",
    );
    if (command.type === "clearAux") await aux().sweep();
    return effect;
  },
  /** With no `actor`, as for the reserved tenant, it is not audited. */
  async openTenant(
    log: OpenLog,
    id: number,
    name: string,
    settings: TenantSettings,
    actor?: Actor,
  ): Promise<Answer<"tenant.create">> {
    const { vlog } = log;
    const { weight, quota, retention } = settings;
    vlog.requireServing();
    if (vlog.tenant(id) !== undefined) await vlog.reach();
    const existing = vlog.tenant(id);
    if (existing !== undefined && isAway(existing)) throw WeftlogError.from(MOVING);
    const command: Command = { type: "openTenant", name, settings: { weight, quota, retention } };
    const effect = existing
      ? { tenant: existing, created: false }
      : await vlog.command(id, actor ? audited(command, actor) : command);
    return { result: { ...tenantInfo(log, effect.tenant!), created: effect.created! }, position: vlog.position };
  },
  async closeTenant({ vlog }: OpenLog, { id, name }: DirectoryRow, actor: Actor): Promise<void> {
    vlog.requireServing();
    await vlog.command(id, audited({ type: "closeTenant" }, actor, name));
  },
  /** A command of a move, as JSON, since MessagePack decoders rename some keys that its rows may have. */
  async commandInTenant({ vlog }: OpenLog, id: number, json: string): Promise<Pick<Effect, "wasOpened">> {
    vlog.requireServing();
    const command = JSON.parse(json) as Command;
    if (command.type === "beginCopy") await jumpPast(vlog, command.through);
    const { wasOpened } = await vlog.command(id, command, command.type === "importRows");
    return { wasOpened };
  },
  async importRecords({ vlog }: OpenLog, id: number, records: ImportedRecords): Promise<void> {
    vlog.requireServing();
    await vlog.importRecords(id, records);
  },
};

type Requests = typeof QUERIES & typeof CHANGES;
export type AdminRequestName = keyof Requests;
export type AdminArguments<Name extends AdminRequestName> =
  Parameters<Requests[Name]> extends [OpenLog, ...infer Rest] ? Rest : never;
export type AdminResult<Name extends AdminRequestName> = ReturnType<Requests[Name]>;

const REQUESTS: Requests = { ...QUERIES, ...CHANGES };

export function answerAdmin<Name extends AdminRequestName>(
  log: OpenLog,
  name: Name,
  values: unknown[],
): AdminResult<Name> {
  return Reflect.apply(REQUESTS[name], undefined, [log, ...values]) as AdminResult<Name>;
}

export function isAdminQuery(name: string): boolean {
  return Object.hasOwn(QUERIES, name);
}

function serving(vlog: VirtualLogs, current: boolean): MaybePromise<void> {
  vlog.requireServing();
  return current ? vlog.reach() : undefined;
}
