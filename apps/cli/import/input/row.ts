import { MAX_DATA_BYTES } from "../../../../packages/wire/limits.ts";
import { CommandFailure } from "../../terminal/failure.ts";

/** One row of a file, whatever its format. */
export interface InputRow {
  /** The line on which it starts, counted from 1. */
  line: number;
  /** The row as JSON. It is built on demand, since long column names can make it far larger than its source. */
  text(): string;
  /** A field's values as text: none for null, several for an array, and `undefined` if the row lacks the field. */
  valuesOf(field: string): string[] | undefined;
}

/** Rows come in arrays, called runs, since awaiting each row would cost more than parsing it. */
export type Rows = AsyncIterable<InputRow[]>;

/** Tells the user of a choice that was made for them. */
export type NotifyUser = (text: string) => void;

export class InputError extends CommandFailure {
  constructor(line: number, reason: string) {
    super(`line ${line}: ${reason}`);
  }
}

export function rowTooLong(line: number, advice: string = ""): InputError {
  return new InputError(line, `the row is over a record's limit of ${MAX_DATA_BYTES} bytes. ${advice}`.trimEnd());
}

/** Yields what `fill` collects as one run. If `fill` throws, the rows before the error are yielded first. */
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

export function succeeds(step: () => void): boolean {
  try {
    step();
    return true;
  } catch {
    return false;
  }
}
