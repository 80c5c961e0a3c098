import { type Page, PageWriter } from "../../wire/page.ts";
import type { BodyCache } from "../cache/body-cache.ts";
import type { BookRow, TenantRow } from "../index/catalog.ts";
import type { LogIndex } from "../index/log-index.ts";
import { streamKey } from "../index/store/keys.ts";

/** A longer tail is worth the setup of `readPage`, which copies adjacent records in one piece. */
const MAX_TAIL_RECORDS = 32;
/** The most that a record's seq, time and lengths take in a page. */
const FIELDS_BYTES = 24;

/** All the records of a book past a cursor. The rows must be the current ones. */
export interface TailQuery {
  tenant: TenantRow;
  book: BookRow;
  after: number;
  limit: number;
  maxBytes: number;
}

/**
 * Reads what `readPage` would, at a fraction of its cost, for a reader who keeps up with a book. It gives `undefined`
 * unless the records are few, within the query's limits, cached, and untouched by any trim or import.
 */
export function readTail(index: LogIndex, bodies: BodyCache, query: TailQuery): Page | undefined {
  const { tenant, book, after, maxBytes } = query;
  const { position } = index;
  if (book.hasTagFloors || after < book.floor || after < (tenant.importedThrough ?? 0) || after > position) {
    return undefined;
  }
  const limit = Math.min(query.limit, MAX_TAIL_RECORDS);
  const seqs: number[] = [];
  let bytes = 0;
  const range = { stream: streamKey(tenant.id, book.id), after, before: position + 1, backward: false };
  if (!index.postings.scan(range, (seq, size) => seqs.push(seq) <= limit && (bytes += size) <= maxBytes)) {
    return undefined;
  }
  const out = new PageWriter();
  out.reserve(bytes + FIELDS_BYTES * seqs.length + book.name.length);
  for (const seq of seqs) {
    const place = index.places.of(seq);
    const piece = place && bodies.get(place.first);
    if (place === undefined || piece === undefined || piece.isHole(seq - place.first)) return undefined;
    const slot = seq - place.first;
    out.add(seq, place.time, book.name, piece.body, piece.offsets[slot]!, piece.offsets[slot + 1]!);
  }
  return { cursor: position, position, more: false, backward: false, count: out.count, records: out.finish() };
}
