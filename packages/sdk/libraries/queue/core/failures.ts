/**
 * The failed attempts of a message. Their errors can be large, so each is a record of its own. The state has only a
 * few numbers for each attempt, in one flat array, which takes a third of the memory that objects would.
 */

export interface FailureMark {
  attempt: number;
  timeMs: number;
  /** The seq of the record with its error, or else `TIMED_OUT` or `NOT_KEPT`. */
  at: number;
  /** The size of that record. */
  bytes: number;
}

/** The fields of each `FailureMark` in turn, oldest first. */
export type Failures = readonly number[];

export const TIMED_OUT: number = 0;
export const NOT_KEPT: number = -1;
export const TIMED_OUT_REASON: string = "its visibility ran out";
export const NO_FAILURES: Failures = [];

const FIELDS = 4;
const MAX_MARKS = 10;
export const MAX_FAILURE_NUMBERS: number = FIELDS * MAX_MARKS;

export function marksOf(failures: Failures): FailureMark[] {
  const marks: FailureMark[] = [];
  for (let index = 0; index < failures.length; index += FIELDS) {
    const [attempt = 0, timeMs = 0, at = 0, bytes = 0] = failures.slice(index, index + FIELDS);
    marks.push({ attempt, timeMs, at, bytes });
  }
  return marks;
}

/** The marks that have a record. */
export function storedMarksOf(failures: Failures): FailureMark[] {
  return marksOf(failures).filter(({ at }) => at > 0);
}

export function storedBytesOf(failures: Failures): number {
  let bytes = 0;
  for (let index = FIELDS - 1; index < failures.length; index += FIELDS) bytes += failures[index]!;
  return bytes;
}

/** Keeps the latest few. A late nack takes the place of its own attempt's timeout. */
export function withFailure(failures: Failures, { attempt, timeMs, at, bytes }: FailureMark): Failures {
  const earlier = failures.at(-FIELDS) === attempt ? failures.slice(0, -FIELDS) : failures;
  return earlier.slice(FIELDS - MAX_FAILURE_NUMBERS).concat(attempt, timeMs, at, bytes);
}

export function withRecordMoved(failures: Failures, from: number, to: number): Failures {
  return failures.map((value, index) => (index % FIELDS === 2 && value === from ? to : value));
}
