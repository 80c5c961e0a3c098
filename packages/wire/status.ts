/** What a shard does when one of its servers fails: Mask, Remove & Replace, or Finalize & Add. */
export const POLICIES = ["mask", "replace", "finalize"] as const;
export type Policy = (typeof POLICIES)[number];

export type ShardState = "active" | "finalizing" | "finalized";

export interface ShardStatus {
  log: string;
  name: string;
  state: ShardState;
  policy: Policy;
  /** How many copies each batch should have. */
  copies: number;
  /** The fewest whole copies on live servers that any of its segments has. */
  liveCopies: number;
  /** The names of the servers that take its new batches, or once it is finalized, that hold its old ones. */
  servers: string[];
  successor?: string;
  records: number;
  /** Segments that are short of copies or being moved. */
  repairing: number;
}

export interface ServerStatus {
  id: string;
  name: string;
  role: "gateway" | "storage" | "orderer";
  /**
   * "up" or "down". Storage may also be "spare", "full", "draining" or "drained", and an orderer "leader", "aggregator"
   * or "standby".
   */
  state: string;
  zone?: string;
  /** For an aggregator: the orderer that it reports to, and how many messages it has sent there. */
  parent?: string;
  relayed?: number;
  /** For a storage server that is up: how much more its disk takes before it refuses appends. */
  roomBytes?: number;
  /** How many metalog entries it has yet to apply, over all logs. */
  lag: number;
}

export interface LogStatus {
  name: string;
  /** The name of the leading orderer. Absent if none answered. */
  leader?: string;
  /** The last seq given out. */
  position: number;
  entries: number;
  /** How many of the metalog's entries are still kept. The rest were dropped after a checkpoint. */
  keptEntries: number;
  /** Log time jumped ahead, so retention by age is paused until an operator confirms the clock. */
  retentionPaused?: boolean;
  /** All that was erased or deleted before this time has left the files of every server. RFC 3339. */
  erasedUntil?: string;
  /** The same for what was only trimmed. */
  trimsErasedUntil?: string;
  /** Why it takes no appends now. */
  trouble?: string;
}

/** A continuous backup, as a gateway that was started with `--backup-to` sees it. Times are RFC 3339. */
export interface BackupStatus {
  to: string;
  /** The age of the oldest write that it may lack. 0 if it has all. */
  behindSeconds: number;
  /** The last seq that it has of each log, in the order of `logs`. */
  positions: number[];
  /** The earliest time that a restore can go back to. Absent until the first copy is complete. */
  restorableFrom?: string;
  /** All that was erased or deleted before this time has left it. */
  erasedUntil?: string;
  bytes: number;
  /** Why its last attempt failed. */
  trouble?: string;
}

export interface ClusterStatus {
  cluster: string;
  mode: "embedded" | "cluster";
  logs: LogStatus[];
  shards: ShardStatus[];
  servers: ServerStatus[];
  backup?: BackupStatus;
}
