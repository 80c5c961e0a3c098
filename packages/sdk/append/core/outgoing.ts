/** Appends on their way out, and what the logic in this folder needs from the world. */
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

/** Follows appends for the program's telemetry. It hears each answer before the caller does. */
export interface Observer {
  /** Sampled or not. With none, the gateway may start a trace. */
  readonly trace: TraceContext | undefined;
  /** Whether the records are to name that trace in a header. */
  readonly marksRecords: boolean;
  /** Of a run of appends, with the seq of the first. */
  succeeded(seq: number, appends: number): void;
  failed(error: unknown): void;
}

/** Whoever waits for an append. Exactly one of its functions is called, once, and must not call back in. */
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

/** None of these may call back before it returns. */
export interface Ports {
  /** Milliseconds on a clock that never falls. */
  now(): number;
  randomBytes(count: number): Uint8Array;
  /**
   * Tries a request once, and later calls `reply` once: with `outcome_unknown` if the connection is lost. Returns false
   * if nothing could be sent; the driver then calls `pump` when there is room, or `unreachable`. It must copy the frame,
   * whose memory serves another once the callers are told.
   */
  send(request: AppendRequest, reply: (answer: Verdict | Problem) => void): boolean;
  /** Calls `book.placements`, with retries. */
  askPlacements(books: string[], reply: (answer: Placements | Problem) => void): void;
  /** The bytes that unanswered appends hold have changed by this much. */
  addWaitingBytes(changeBytes: number): void;
}

/** What an unanswered append costs beyond its encoding: a promise and its caller. */
export const APPEND_OVERHEAD_BYTES: number = 128;
