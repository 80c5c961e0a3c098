import type { History, LogRecord, Span, Stream } from "./history.ts";

/** The stream's records up to and with `through`. Lazy, so that a search of a long log can stop at its first find. */
export function* recordsOf(log: LogRecord[], { book, tag, after }: Stream, through = Infinity): Generator<LogRecord> {
  for (let index = countWhile(log, ({ seq }) => seq <= after); (log[index]?.seq ?? NaN) <= through; index++) {
    const record = log[index]!;
    if (record.book === book && (tag === undefined || record.tags.includes(tag))) yield record;
  }
}

/** The highest seq of the book that a trim can have removed before the call ended. */
export function trimmableThrough({ trims }: History, book: string, { endedMs = Infinity }: Span): number {
  const begun = trims.filter((trim) => trim.book === book && trim.startedMs <= endedMs);
  return begun.reduce((highest, trim) => Math.max(highest, trim.through), 0);
}

/** The length of the start of `items` for which `holds`, given that it holds for none after. */
export function countWhile<Item>(items: Item[], holds: (item: Item) => boolean): number {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (holds(items[middle]!)) low = middle + 1;
    else high = middle;
  }
  return low;
}

export function nameOf({ book, tag, after }: Stream): string {
  return `${book}${tag === undefined ? "" : `#${tag}`} after ${after}`;
}
