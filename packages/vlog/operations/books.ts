/** What the index can say about one book without reading a record. */
import type { BookInfo } from "../../wire/calls.ts";
import { HIDDEN_MARK } from "../../wire/names.ts";
import type { BookRow } from "../index/catalog.ts";
import { lastAfter } from "../index/judge.ts";
import type { LogIndex } from "../index/log-index.ts";
import { keyOfId, keyOfName, streamKey } from "../index/store/keys.ts";

/** With `tags`, its `last` is that of the records which carry one of them. */
export function bookInfo(index: LogIndex, tenant: number, book: BookRow, tags?: string[]): BookInfo {
  const { metadata, ...settings } = book.settings;
  return {
    name: book.name,
    createdAt: new Date(book.createdAt).toISOString(),
    floor: book.floor,
    last: lastSeqOfAny(index, tenant, book, tags),
    ...settings,
    ...(metadata !== undefined && { metadata: JSON.parse(metadata) as Record<string, unknown> }),
  };
}

/** The last seq among the records that carry any of these tags. Without `tags`, all of the book's records count. */
export function lastSeqOfAny(index: LogIndex, tenant: number, book: BookRow, tags?: string[]): number {
  return Math.max(...(tags ?? [undefined]).map((tag) => lastSeq(index, tenant, book, tag)));
}

export function lastSeq(index: LogIndex, tenant: number, book: BookRow, tag?: string): number {
  const tagKey = tag === undefined ? undefined : keyOfName(tag);
  const cached = tagKey === undefined ? undefined : index.lastRecords.get(streamKey(tenant, book.id), tagKey);
  if (cached !== undefined && !book.hasTagFloors) return cached.seq > book.floor ? cached.seq : 0;
  return lastAfter(index, tenant, book, tagKey, 0);
}

export function floorIfNothingToTrim(
  { catalog, postings }: LogIndex,
  tenant: number,
  book: BookRow,
  tag: string | undefined,
  through: number,
): number | undefined {
  const tagKey = tag === undefined ? undefined : keyOfName(tag);
  const floor = catalog.floorOf(tenant, book, tagKey);
  return postings.last(streamKey(tenant, book.id, tagKey), floor, through + 1) === 0 ? floor : undefined;
}

export function countHiddenBooks({ catalog }: LogIndex, tenant: number, book: string, most: number): number {
  const [hidden = []] = catalog.books.slices(most, keyOfId(tenant) + keyOfName(book + HIDDEN_MARK));
  return hidden.length;
}
