import { MAX_DATA_BYTES } from "../../../../packages/wire/limits.ts";
import { Failure } from "../../terminal/failure.ts";

/** One row of a file, whatever its format. */
export interface InputRow {
  /** Where it starts, from 1. */
  line: number;
  /** The row as JSON. Made on demand, since a long header can make it far larger than its source. */
  text(): string;
  /** The texts under a field: none for null, several for an array, `undefined` where the row lacks the field. */
  valuesOf(field: string): string[] | undefined;
}

/** Rows come in runs, since awaiting each would cost more than reading it. A fault follows the last good row. */
export type Rows = AsyncIterable<InputRow[]>;

/** Tells the user of a choice that was made for them. */
export type NotifyUser = (text: string) => void;

export class InputError extends Failure {
  constructor(line: number, reason: string) {
    super(`line ${line}: ${reason}`);
  }
}

export function rowTooLong(line: number, advice: string = ""): InputError {
  return new InputError(line, `the row is over a record's limit of ${MAX_DATA_BYTES} bytes. ${advice}`.trimEnd());
}

/** Yields what `fill` gathered as one run, also where it then threw. */
export function* collectRun<Item>(fill: (items: Item[]) => void): Generator<Item[]> {
  const items: Item[] = [];
  try {
    fill(items);
  } catch (error) {
    if (items.length > 0) yield items;
    throw error;
  }
  if (items.length > 0) yield items;
}
