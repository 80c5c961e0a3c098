import { invariant } from "../../../packages/primitives/invariant.ts";
import type { MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import type { Command, LedgerQuestion, VirtualLogs } from "../../../packages/vlog/contract.ts";
import type { Actor } from "../../../packages/wire/audit.ts";
import { invalid } from "../../../packages/wire/errors.ts";
import type { Scheduler } from "../fairness/event-loop-scheduler.ts";
import type { AdminArguments, AdminRequestName, AdminResult } from "./admin-requests.ts";
import { audited } from "./audit-notes.ts";
import type { LogService } from "./log-service.ts";

/** The cluster's physical logs, as one gateway reaches them. A log's number is its place among the names. */
export interface GatewayLogs {
  readonly mode: "embedded" | "cluster";
  readonly cluster: string;
  readonly scheduler: Scheduler;
  readonly names: readonly string[];
  /** The first log, which has the directory. */
  readonly first: LogService;
  /** `undefined` if there is no such log. It waits only for a log that is new to this gateway. */
  get(log: number): MaybePromise<LogService | undefined>;
  /** The log, if this gateway indexes it and can serve it. */
  local(log: number): VirtualLogs | undefined;
  /** Brings `names` up to date. */
  refresh(): Promise<void>;
  /** Asks the interference ledger of each gateway that is up. */
  askLedgers(question: LedgerQuestion): Promise<unknown[]>;
  whyNotReady(): string | undefined;
}

export async function numberOfLog(logs: GatewayLogs, name: string): Promise<number> {
  if (!logs.names.includes(name)) await logs.refresh();
  if (logs.names.includes(name)) return logs.names.indexOf(name);
  throw invalid("log", `names ${JSON.stringify(name)}, which is no log; there are: ${logs.names.join(", ")}`);
}

/**
 * For a request that names no log. If it `isLinearizable`, it must not leave out a log that was just added, so this
 * asks for the current names. Any other goes by those that the gateway has learned, once it has learned any.
 */
export async function onlyLog(logs: GatewayLogs, isLinearizable: boolean): Promise<number> {
  if (logs.names.length <= 1 && (isLinearizable || logs.cluster === "")) await logs.refresh();
  if (logs.names.length === 1) return 0;
  throw invalid("log", `is needed, since each log has its own order; there are: ${logs.names.join(", ")}`);
}

/** Makes one of the requests of `admin-requests.ts`. `number` must come from `names` or from the directory. */
export async function askLog<Name extends AdminRequestName>(
  logs: GatewayLogs,
  number: number,
  name: Name,
  ...values: AdminArguments<Name>
): Promise<Awaited<AdminResult<Name>>> {
  const log = await logs.get(number);
  invariant(log, "a log that was named exists, since logs are never removed");
  return await log.admin(name, ...values);
}

/**
 * The first log comes last, so that a change which failed half-way does not look done. The audit event goes with the
 * first command, so that such a change is in the trail.
 */
export async function commandEveryLog(
  logs: GatewayLogs,
  command: Command,
  actor: Actor,
): Promise<Record<string, never>> {
  await logs.refresh();
  for (const [at, log] of [...logs.names.keys()].reverse().entries())
    await askLog(logs, log, "command", at === 0 ? audited(command, actor) : command);
  return {};
}
