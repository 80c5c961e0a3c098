import type { LogService } from "./log-service.ts";

/** The cluster's physical logs, as one gateway reaches them. A log's number is its place among the names. */
export interface Logs {
  readonly mode: "embedded" | "cluster";
  readonly cluster: string;
  readonly names: readonly string[];
  /** The first log, which has the directory. */
  readonly first: LogService;
  /** `undefined` if there is no such log. */
  get(log: number): Promise<LogService | undefined>;
  whyNotReady(): string | undefined;
}
