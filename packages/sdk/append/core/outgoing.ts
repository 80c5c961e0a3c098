/** The types that this folder shares: an outgoing append, its caller, and the ports to the clock and the network. */
import type { Placements } from "../../../wire/calls.ts";
import type { Problem, WeftlogError } from "../../../wire/errors.ts";
import type { FrameBuilder, FrameCondition, Overdraft } from "../../../wire/frame.ts";
import type { RecordLabels } from "../../../wire/record.ts";
import type { AppendRequest, Verdict } from "../../../wire/requests.ts";
import type { TraceContext } from "../../../wire/telemetry.ts";

export interface EncodedRecord extends RecordLabels {
  book: string;
  /** A string is JSON text. */
  data: string | Uint8Array;
}

export interface Append {
  /** At least one. */
  records: EncodedRecord[];
  unless: FrameCondition[] | undefined;
  idempotencyKey: string | undefined;
  shard: string | undefined;
  overdraft?: Overdraft | undefined;
}

export interface Appended {
  /** The seq of the first record. The others follow it without a gap. */
  first: number;
  last: number;
  /** RFC 3339. */
  time: string;
}

/** Reports appends to the program's telemetry. It learns each outcome before the caller's code runs. */
export interface Observer {
  /** The append's trace, sampled or not. If there is none, the gateway may start one. */
  readonly trace: TraceContext | undefined;
  /** Whether the records get a `traceparent` header that names the trace. */
  readonly marksRecords: boolean;
  /** Reports consecutive appends that succeeded. `seq` is that of the first one's first record. */
  succeeded(seq: number, appends: number): void;
  failed(error: unknown): void;
}

/** The code that waits for an append. One of its functions is called, once, and must not call into the outbox. */
export interface Caller {
  records: number;
  readonly observer?: Observer | undefined;
  resolve(result: Appended): void;
  reject(error: WeftlogError): void;
}

export function refuse(caller: Caller, error: WeftlogError): void {
  caller.observer?.failed(error);
  caller.reject(error);
}

/** Adds an append to a frame, or throws and leaves the frame as it was. */
export function writeAppend(builder: FrameBuilder, append: Append): void {
  try {
    builder.begin(append.records.length, append.unless, append.overdraft);
    for (const record of append.records)
      builder.record(record.book, record, record.data, typeof record.data !== "string");
  } catch (error) {
    builder.undo();
    throw error;
  }
}

export type FrameReply = (answer: Verdict | Problem) => void;

/** What the outbox needs from its driver. No function may call its `reply` before it returns. */
export interface Ports {
  /** Milliseconds on a monotonic clock. */
  now(): number;
  randomBytes(count: number): Uint8Array;
  /**
   * Sends a request once, and later calls `reply` once, with `outcome_unknown` if the connection is lost. Returns false
   * if nothing could be sent; the driver then calls `pump` when it can send again, or else `unreachable`. It must copy
   * the frame, whose memory is reused once the frame is settled.
   */
  send(request: AppendRequest, reply: FrameReply): boolean;
  /** Whether so many requests are in flight that one more would only queue behind them. */
  isCongested(): boolean;
  /** Calls `book.placements`, with retries. */
  askPlacements(books: string[], reply: (answer: Placements | Problem) => void): void;
  /** Reports a change in the memory that unanswered appends hold. It is negative when appends are answered. */
  addWaitingBytes(changeBytes: number): void;
}

/** The memory that an unanswered append takes in addition to its encoding: a promise and its caller. */
export const APPEND_OVERHEAD_BYTES: number = 128;
