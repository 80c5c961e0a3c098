import { invalid } from "../../../packages/wire/errors.ts";
import type { LogService } from "../contract/log-service.ts";
import type { Scheduler } from "../fairness/event-loop-scheduler.ts";
import type { Question } from "./interference.ts";
import type { LocalLog } from "./local-log.ts";

/** The cluster's physical logs, as one gateway reaches them. A log's number is its place among the names. */
export interface Logs {
  readonly mode: "embedded" | "cluster";
  readonly cluster: string;
  readonly scheduler: Scheduler;
  readonly names: readonly string[];
  /** The first log, which has the directory. */
  readonly first: LogService;
  /** `undefined` if there is no such log. */
  get(log: number): Promise<LogService | undefined>;
  /** The log, if this gateway indexes it. */
  local(log: number): LocalLog | undefined;
  /** Brings `names` up to date. */
  refresh(): Promise<void>;
  /** An answer from each gateway that is up. */
  askLedgers(question: Question): Promise<unknown[]>;
  whyNotReady(): string | undefined;
}

export async function numberOfLog(logs: Logs, name: string): Promise<number> {
  if (!logs.names.includes(name)) await logs.refresh();
  if (logs.names.includes(name)) return logs.names.indexOf(name);
  throw invalid("log", `names ${JSON.stringify(name)}, which is no log; there are: ${logs.names.join(", ")}`);
}
