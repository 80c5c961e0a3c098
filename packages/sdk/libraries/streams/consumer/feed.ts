import { type LogRecord, partitionOf, WeftlogError } from "../../../index.ts";
import { hasCode } from "../../../internal.ts";
import type { Assignment } from "../../membership/assignment.ts";
import type { Control } from "../../membership/control.ts";

export interface FeedPage<Data> {
  records: LogRecord<Data>[];
  /** Every matching record up to here has been given. Some partitions' own cursors may be further on. */
  cursor: number;
  /** Whether further records are known to wait. */
  more?: boolean | undefined;
}

/**
 * Follows an assignment's partitions from their own cursors, over one subscription, until `leaving` is aborted. With
 * `whole` it gives the records of every partition, from the lowest cursor.
 */
export async function* feed<Data>(
  control: Control<Data>,
  assignment: Assignment,
  { whole = false }: { whole?: boolean | undefined } = {},
): AsyncGenerator<FeedPage<Data>, void> {
  const { cursors, of, selection, began: trimsAfter, leaving: signal } = assignment;
  const after = Math.min(...cursors.values());
  const unevenThrough = whole ? 0 : Math.max(...cursors.values());
  const partition = whole || cursors.size === of ? undefined : { index: [...cursors.keys()], of };
  const isDue = (record: LogRecord<Data>): boolean => record.seq > cursors.get(partitionOf(record, of))!;
  try {
    const trims = control.onTrimmed === "skip" ? { onTrimmed: control.onTrimmed } : { trimsAfter };
    const pages = control.source.pages({ ...selection, ...trims, after, partition, follow: true, signal });
    for await (const page of pages) {
      const records = page.records as LogRecord<Data>[];
      const isUneven = records.length > 0 && records[0]!.seq <= unevenThrough;
      yield { records: isUneven ? records.filter(isDue) : records, cursor: page.cursor, more: page.more };
    }
  } catch (error) {
    if (signal.aborted) return;
    if (!hasCode(error, "trimmed")) throw error;
    const way = control.kind === "group" ? "rewind it, or run it" : "to go on with its state, run it";
    const message =
      `${control.title} was overtaken by a trim through seq ${error.details.floor}, and has missed records: ` +
      `${way} with onTrimmed: "skip" (${error.message})`;
    throw new WeftlogError("trimmed", message, error.details, { cause: error });
  }
}
