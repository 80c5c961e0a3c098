import { invalid, type WeftlogError } from "../../wire/errors.ts";
import type { Overdraft } from "../../wire/frame.ts";
import type { LogPartition } from "../../wire/partition.ts";
import { checkFields } from "../internal/checks.ts";

export interface ClientOptions {
  /** How long an append, a read or a call is retried. 30,000 by default; may be `Infinity`. */
  retryMs?: number | undefined;
  /** A connection that receives nothing for this long is replaced. 10,000 by default. */
  silenceMs?: number | undefined;
  /** How long one gateway has to accept a connection. 5,000 by default. */
  connectTimeoutMs?: number | undefined;
  /** The memory for unanswered appends, 256 MiB by default. A tenant may take half of what the others leave. */
  maxWaitingBytes?: number | undefined;
  /** Called with errors of background work, such as a failed compaction. By default they go to `console.warn`. */
  onWarning?: ((warning: WeftlogError) => void) | undefined;
}

export interface Abortable {
  signal?: AbortSignal | undefined;
}

export interface Consistency extends Abortable {
  /** Read the log at this position or a later one. Use it to see what another client has seen. */
  position?: number | undefined;
  /** See every append that was acknowledged, to any client, before the read began. */
  linearizable?: boolean | undefined;
}

/** Refuses an append if the stream has a record past `after`. */
export interface Condition {
  /** By default the book of the handle. */
  book?: string | undefined;
  /** Without one, the stream is the whole book. */
  tag?: string | undefined;
  after: number;
}

export interface AppendOptions extends Abortable {
  unless?: readonly Condition[] | undefined;
  /** A repeat of the append under this key, by any client of the tenant, gets the first one's result. */
  idempotencyKey?: string | undefined;
  shard?: string | undefined;
  /** Lets an append to hidden books alone go somewhat past the quotas of stored bytes and tags. */
  overdraft?: Overdraft | undefined;
}

/** Which records a read is about. `after` and `before` exclude their seq; a list means any of its items. */
export interface Filter {
  tag?: string | readonly string[] | undefined;
  after?: number | undefined;
  before?: number | undefined;
  /** A date, RFC 3339 text, or milliseconds since 1970. Records of this time count. */
  since?: Date | string | number | undefined;
  /** `by` is for a read across tenants. */
  partition?: LogPartition | undefined;
  shard?: string | readonly string[] | undefined;
  /** Across a tenant: only the books whose names start with this. */
  bookPrefix?: string | undefined;
  /** Across a tenant: the libraries' bookkeeping too. */
  hidden?: boolean | undefined;
}

export interface Selection extends Filter, Consistency {
  /** Only records with this key. A page searches a bounded range, so it may be empty and still have `more`. */
  key?: string | undefined;
  onTrimmed?: "fail" | "skip" | undefined;
  /** A position. The read skips what was trimmed up to then, and fails if a later trim removes unread records. */
  trimsAfter?: number | undefined;
  /** The name of the auxiliary value to give as each record's `aux`. */
  aux?: string | undefined;
}

export interface LatestOptions extends Consistency {
  /** Up to 1,024. */
  tags: readonly string[];
  before?: number | undefined;
  /** The name of the auxiliary value to give as each record's `aux`. */
  aux?: string | undefined;
}

export interface CountOptions extends Filter, Consistency {
  /** Where to stop counting. 1,000,000 by default. */
  limit?: number | undefined;
  /** A seq for each of up to 1,024 partitions. One pass counts each partition after its seq, up to `limit`. */
  cursors?: number[] | undefined;
  /** A position. The count then says in `missed` whether a later trim has removed a match. */
  trimsAfter?: number | undefined;
}

export interface PageOptions extends Selection {
  limit?: number | undefined;
  direction?: "forward" | "backward" | undefined;
  /** How long a forward page may wait for its first match. */
  waitMs?: number | undefined;
}

export interface SubscribeOptions extends Selection {
  /** The most records to give, over all pages. */
  limit?: number | undefined;
  /** Called with a seq to resume from, once every match up to it is consumed. It also advances with no matches. */
  onCursor?: ((cursor: number) => void) | undefined;
}

export interface ReadOptions extends SubscribeOptions {
  direction?: "forward" | "backward" | undefined;
  /** Go on past the present end. */
  follow?: boolean | undefined;
}

export interface ListOptions extends Abortable {
  prefix?: string | undefined;
  after?: string | undefined;
  /** The most items to give, over all pages. */
  limit?: number | undefined;
}

export const CONSISTENCY_FIELDS: readonly string[] = ["position", "linearizable", "signal"];
export const FILTER_FIELDS: readonly string[] = [
  "tag",
  "after",
  "before",
  "since",
  "partition",
  "shard",
  "bookPrefix",
  "hidden",
];
export const SELECTION_FIELDS: readonly string[] = [
  ...FILTER_FIELDS,
  "key",
  "onTrimmed",
  "trimsAfter",
  "aux",
  ...CONSISTENCY_FIELDS,
];

/** The signal of a call that takes no other option. Throws if `options` has any other field. */
export function signalOf(options: Abortable): AbortSignal | undefined {
  checkFields("options", options, ["signal"]);
  return options.signal;
}

export function listOf(field: string, value: string | readonly string[] | undefined): string[] | undefined {
  if (value === undefined) return undefined;
  if (typeof value === "string") return [value];
  if (!Array.isArray(value) || value.length === 0) throw invalid(field, "must be a string or a list of at least one");
  return [...value];
}
