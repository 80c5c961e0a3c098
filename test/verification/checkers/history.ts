/** What the clients of one tenant asked and were told, as plain data. All times are on one clock that never falls. */
import type { Quota, Selector, Usage } from "../../../packages/wire/calls.ts";
import type { ErrorCode } from "../../../packages/wire/errors.ts";

export interface WrittenRecord {
  book: string;
  tags: string[];
  /** Differs from that of every other record, in any tenant's history. */
  value: string;
  key?: string | undefined;
  /** Its data is the value as a JSON string, with this many spaces more. */
  padding?: number | undefined;
}

/** The final log is a list of these by rising seq: every accepted record, trimmed and erased ones too. */
export interface LogRecord extends WrittenRecord {
  seq: number;
}

export type SeenRecord = Pick<LogRecord, "seq" | "value">;

/** A book, or one tag of it, from past `after`. */
export interface Stream {
  book: string;
  tag?: string | undefined;
  after: number;
}

export interface Span {
  startedMs: number;
  /** Absent if no answer came. */
  endedMs?: number;
}

export interface AppendCall extends Span {
  /** Appends that share one of these names must be in the log in the order of `History.appends`. */
  orders: string[];
  records: WrittenRecord[];
  unless: Stream[];
  /** The seq of its first record, or why it failed. Absent if no answer came. */
  outcome?: number | ErrorCode;
  /** The quota that refused it. */
  refusedBy?: string | undefined;
  /** Its idempotency key, or else its client. Each takes at least one of the tenant's producers. */
  sender?: string;
}

/** A forward read of one page. */
export interface ReadCall extends Span, Stream {
  /** The position that it brought. With none it must be linearizable. */
  position?: number | undefined;
  /** Absent if it failed. */
  page?: { records: SeenRecord[]; cursor: number; position: number; more: boolean };
}

/** All that one subscriber was given, over any number of gateways, and the cursor that it had reached. */
export interface SubscriptionCall extends Span, Stream {
  records: SeenRecord[];
  cursor: number;
}

export interface TrimCall extends Span {
  book: string;
  through: number;
  /** Absent if it failed, in which case it may still have taken effect. */
  floor?: number | undefined;
}

export interface ErasureCall extends Span, Selector {
  /** Absent for the whole tenant. */
  book?: string | undefined;
  /** Absent if it failed, in which case it may still have taken effect. */
  erased?: number | undefined;
}

export interface History {
  /** In the order of the calls. */
  appends: AppendCall[];
  reads: ReadCall[];
  subscriptions: SubscriptionCall[];
  trims: TrimCall[];
  erasures?: ErasureCall[];
}

export interface BookCreation extends Span {
  book: string;
  outcome?: "exists" | ErrorCode;
  /** The quota that refused it; by default `books`. Making a book also counts against the rates of appends. */
  refusedBy?: string | undefined;
}

export interface UsageCall extends Span {
  /** Absent if it failed. */
  usage?: Pick<Usage, "appendedRecords" | "appendedBytes" | "storedBytes" | "books" | "tags" | "producers">;
}

/** A tenant from its creation to its deletion. A later tenant of the same name has another history. */
export interface TenantHistory extends History {
  name: string;
  /** The same for the whole history. */
  quota: Quota;
  creations: BookCreation[];
  usages: UsageCall[];
  deletion?: Span;
  /** Until then one run of one gateway judged all its appends, and no answer was lost. */
  oneGatewayUntilMs: number;
}

/** Yields a sentence for each violation. */
export type Checker = (history: History, log: LogRecord[]) => Iterable<string>;

export function emptyHistory(name: string, quota: Quota = {}): TenantHistory {
  const calls = { appends: [], reads: [], subscriptions: [], trims: [], creations: [], usages: [] };
  return { name, quota, oneGatewayUntilMs: -Infinity, ...calls };
}
