/** Appends on their way out, and what the logic in this folder needs from the world. */
import type { WeftlogError } from "../../wire/errors.ts";
import type { FrameBuilder, FrameCondition } from "../../wire/frame.ts";
import type { RecordLabels } from "../../wire/record.ts";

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
}

export interface Appended {
  /** The seq of the first record. The others follow it without a gap. */
  first: number;
  last: number;
  /** RFC 3339. */
  time: string;
}

/** Whoever waits for an append. Exactly one of its functions is called, once, and must not call back in. */
export interface Caller {
  records: number;
  resolve(result: Appended): void;
  reject(error: WeftlogError): void;
}

/** Adds an append to a frame, or throws and leaves the frame as it was. */
export function writeAppend(builder: FrameBuilder, append: Append): void {
  try {
    builder.begin(append.records.length, append.unless);
    for (const record of append.records)
      builder.record(record.book, record, record.data, typeof record.data !== "string");
  } catch (error) {
    builder.undo();
    throw error;
  }
}
