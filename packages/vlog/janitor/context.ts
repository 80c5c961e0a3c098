import type { LeaderReply, LeaderRequest } from "../../log/messages.ts";
import type { Host } from "../../log/ports.ts";
import type { LogState } from "../../log/state.ts";
import { type Task, type Tasks, wait } from "../../log/task.ts";
import type { Timing } from "../../log/timing.ts";
import type { BodyCache } from "../cache/body-cache.ts";
import type { TenantWeights } from "../fairness/tenant-weights.ts";
import type { Decision, LogIndex } from "../index/log-index.ts";
import type { IndexStore } from "../index/store/store.ts";
import type { LeaderClient } from "../leader/leader-client.ts";
import type { Frame } from "../write/shard-writer.ts";
import type { ErasurePolicy } from "./deadline.ts";

/** When a checkpoint is due, and the size of its chunks. */
export interface CheckpointLimits {
  /** One is due when it would free more than this, and more than the size of the last one. */
  freedBytes: number;
  /** One is also due when the metalog has grown by this many entries. */
  entries: number;
  chunkBytes: number;
}

export const CHECKPOINT_LIMITS: CheckpointLimits = {
  freedBytes: 4 * 1024 * 1024,
  entries: 50_000,
  chunkBytes: 1024 * 1024,
};

export const DEFAULT_AUDIT_RETENTION_MS: number = 90 * 24 * 3600 * 1000;

/** What a gateway's background work may use. */
export interface JanitorContext {
  host: Host;
  timing: Timing;
  tasks: Tasks;
  index: LogIndex;
  store: IndexStore;
  /** The newest state of the metalog that the gateway knows. */
  head: LogState;
  bodies: BodyCache;
  weights: TenantWeights;
  leaderClient: LeaderClient;
  limits: CheckpointLimits;
  /** How long audit events are kept. */
  auditRetentionMs: number;
  erasure: ErasurePolicy;
  /** Erases what the gateway keeps about dead records outside the index. */
  erase?: ((done: () => void) => void) | undefined;
  submit: (frame: Frame, answer: (decision: Decision) => void) => void;
}

/** Returns `undefined` if no leader replied in time. */
export function askLeader({ leaderClient }: JanitorContext, request: LeaderRequest): Task<LeaderReply | undefined> {
  return wait((done) => leaderClient.ask(request, done));
}
