/** What records count for, worked out from what their clients wrote. */
import { ErasedRecords } from "./erasures.ts";
import type { History, LogRecord, Span, WrittenRecord } from "./history.ts";

export type StoredRecord = WrittenRecord & Pick<LogRecord, "seq">;

/** The log's records as they were written, with keys and padding. */
export function asWritten({ appends }: History, log: LogRecord[]): StoredRecord[] {
  const written = new Map(appends.flatMap(({ records }) => records.map((record) => [record.value, record])));
  return log.map((record) => ({ ...record, ...written.get(record.value) }));
}

/** Encoded, with short labels in ASCII: a byte of flags, a count of tags, each label after its length, and the data. */
export function bytesOf(records: WrittenRecord[]): number {
  let bytes = 0;
  for (const { tags, key, value, padding = 0 } of records) {
    bytes += 1 + Math.sign(tags.length) + JSON.stringify(value).length + padding;
    for (const label of key === undefined ? tags : [...tags, key]) bytes += 1 + label.length;
  }
  return bytes;
}

/** A tag counts once for each book. */
export function tagsOf(records: WrittenRecord[]): number {
  return new Set(records.flatMap(({ book, tags }) => tags.map((tag) => `${book}#${tag}`))).size;
}

/** The records that no trim or erasure can have removed before the call ended. */
export function surelyKept(history: History, records: StoredRecord[], call: Span) {
  const begun = history.trims.filter(({ startedMs }) => startedMs <= (call.endedMs ?? Infinity));
  const erased = new ErasedRecords(history);
  return records
    .filter(({ seq, book }) => !begun.some((trim) => trim.book === book && seq <= (trim.floor ?? trim.through)))
    .filter((record) => !erased.maybe(record, call));
}

/** The records that no trim or erasure is known to have removed before the call began. */
export function maybeKept(history: History, records: StoredRecord[], call: Span) {
  const ended = history.trims.filter(({ endedMs = Infinity }) => endedMs < call.startedMs);
  const erased = new ErasedRecords(history);
  return records
    .filter(({ seq, book }) => !ended.some((trim) => trim.book === book && seq <= (trim.floor ?? 0)))
    .filter((record) => !erased.surely(record, call));
}

export function distinct<Item>(items: Item[], nameOf: (item: Item) => unknown): number {
  return new Set(items.map(nameOf)).size;
}
