/** Appends and reads as a gateway takes them, whichever way they arrived. */
import type { LogPartition } from "./partition.ts";

export const PRODUCER_ID_BYTES: number = 16;

/** A producer's random id, and a frame's number under it, from 0. */
export interface FrameNumber {
  id: Uint8Array;
  number: number;
  /**
   * How many of the frames just before this one may still be retried. With `number` 7 and `unanswered` 2, the index keeps
   * the verdicts on frames 5 to 7, and drops the older ones.
   */
  unanswered?: number | undefined;
}

export interface AppendRequest {
  tenant: string;
  frame: Uint8Array;
  /** Not with `idempotencyKey`. */
  producer?: FrameNumber | undefined;
  /** For a frame of one append. */
  idempotencyKey?: string | undefined;
  /** The shard that the user named. It must be in the set of each append's first book. */
  shard?: string | undefined;
  /**
   * The shard that a producer worked out from its books' placement; without one, its frame goes anywhere. For a frame
   * with no producer the gateway works it out.
   */
  target?: string | undefined;
  /** The `traceparent` of each traced append. Empty if none was sampled; if absent, the gateway may start a trace. */
  traces?: string[] | undefined;
}

/**
 * What became of a frame.
 * - `judged`: its records have the seqs from `first` on, in order. A refused append keeps its seqs.
 * - `given_up`: its number was used by a no-op, so nothing under that number was or will be written.
 * - `early`: an earlier number has not been judged. Nothing was used up; send that one, then this one again.
 * - `forgotten`: the index knows no such producer, and the number is not 0. It follows an `early` or a long pause.
 */
export const OUTCOMES = ["judged", "given_up", "early", "forgotten"] as const;
export type Outcome = (typeof OUTCOMES)[number];

export interface Verdict {
  outcome: Outcome;
  first: number;
  /** Milliseconds since 1970. */
  time: number;
  /** Packed: see `refusals.ts`. Empty if no append was refused. */
  refusals: Uint8Array;
  position: number;
  /** See `Placements.version`. */
  placementVersion: number;
  /** From a gateway that held the frame to its tenant's rate: about how large the next ones should be. */
  frameBytes?: number | undefined;
}

/** Stands for the tenant in a read across tenants, so that queues and budgets count such reads apart. */
export const ALL_TENANTS: string = "$all";

/** The tenants of one log. */
export interface TenantRange {
  /** Needed if the cluster has several. */
  log?: string | undefined;
  tenantPrefix?: string | undefined;
}

/** Which records a read or a count is about. */
export interface RecordFilter {
  tenant: string;
  /** Absent for a read across the tenant. */
  book?: string | undefined;
  /** Any of these. */
  tags?: string[] | undefined;
  after?: number | undefined;
  before?: number | undefined;
  /** Milliseconds since 1970. Records of this time count. */
  since?: number | undefined;
  partition?: LogPartition | undefined;
  /** Any of these. */
  shards?: string[] | undefined;
  /** Across a tenant: only the books whose names start with this. */
  bookPrefix?: string | undefined;
  /** Across a tenant: include libraries' bookkeeping. */
  hidden?: boolean | undefined;
  limit?: number | undefined;
  /** Wait for the index to reach this. With none the read is linearizable. */
  position?: number | undefined;
}

export interface WithinBooks {
  /** Across a tenant: only these books and their hidden books. The gateway sets it from the token. */
  books?: string[] | undefined;
}

export interface ReadRequest extends RecordFilter, WithinBooks {
  /** Makes it a read of the log's order across these tenants. `tenant` is then `ALL_TENANTS`. */
  across?: TenantRange | undefined;
  /** Only records with this key. Its search is bounded, so a page may have `more` and no record. */
  key?: string | undefined;
  /** The page ends with the record that takes it past this size. */
  maxBytes?: number | undefined;
  direction?: "forward" | "backward" | undefined;
  /** How long a forward read may wait for its first match. It never waits once `before` is reached. */
  waitMs?: number | undefined;
  /** How long it waits instead if its book, or across a tenant every book, gets no record at all. */
  idleWaitMs?: number | undefined;
  /** A page whose records would take more than this comes without them, and with `more`. */
  onlyUpToBytes?: number | undefined;
  /** It counts in none of the tenant's quotas, usage or metrics. */
  isUncharged?: boolean | undefined;
  onTrimmed?: "fail" | "skip" | undefined;
  /** A position. Trims made up to it are skipped, and a later one that overtakes the read fails it. */
  trimsAfter?: number | undefined;
  /** The name of the auxiliary values to send with the records. */
  aux?: string | undefined;
  /** Match only records that have such a value. */
  onlyAux?: boolean | undefined;
  /** In place of a range of the book, the last record of each of `tags`, short of `before`. */
  latest?: boolean | undefined;
  /** The caller's trace, which the gateway continues if it is sampled. Not for a subscription. */
  traceparent?: string | undefined;
}

/** The read that follows a forward page. What its first page was allowed to skip, the later ones skip too. */
export function continued(request: ReadRequest, page: { cursor: number; position: number }): ReadRequest {
  const { book, after, onTrimmed, trimsAfter } = request;
  if (request.across !== undefined) return { ...request, after: page.cursor };
  const failsFromNow = book === undefined ? onTrimmed === "fail" && !after : onTrimmed !== "skip";
  return { ...request, after: page.cursor, trimsAfter: trimsAfter ?? (failsFromNow ? page.position : undefined) };
}
