import { MAX_PAGE_BYTES } from "../../wire/limits.ts";
import { PageWriter } from "../../wire/page.ts";
import { Piece, fetchProblem } from "../cache/body-cache.ts";
import type { BookRow } from "../index/catalog.ts";
import { TenantTimeline } from "../index/imported-seqs.ts";
import { MAX_RECORD_BYTES } from "../index/last-record-cache.ts";
import { noSuchBook, noSuchTenant } from "../index/refusals.ts";
import { keyOfName, streamKey } from "../index/store/keys.ts";
import { type Match, needsOf, type PageOutcome } from "./page-read.ts";
import type { IndexQuery, ReadContext } from "./posting-scan.ts";

interface Found {
  tag: string;
  seq: number;
  size: number;
  /** The record's bytes, if the cache of last records had them. Only then is `time` known. */
  blob: string | undefined;
  time: number;
}

const scratch = Buffer.allocUnsafeSlow(MAX_RECORD_BYTES);

/** Reads the last kept record of each tag, as of the index's position now. `done` may be called before this returns. */
export function readLatest(context: ReadContext, query: IndexQuery, done: (page: PageOutcome) => void): void {
  const { index, head, bodies } = context;
  const { position } = index;
  if (index.catalog.tenant(query.tenant) === undefined) return done(noSuchTenant());
  const book = index.catalog.book(query.tenant, query.book!);
  if (book === undefined) return done(noSuchBook(query.book!));
  const { found, seqs, floor } = findLatest(context, query, book);
  const latest = { seqs, floor };
  const { fitting, more } = fit(found, query);
  const explainHole = (seq: number, reclaimedAt: number): PageOutcome =>
    reclaimedAt > position ? { reclaimedAt } : fetchProblem("corrupt", { first: seq, slots: 1 });

  const timeline = new TenantTimeline(index, query.tenant);
  const matches: Match[] = [];
  for (const { seq, size, blob } of fitting) {
    if (blob !== undefined) continue;
    const origin = timeline.origin(seq);
    const at = origin?.slot ?? seq;
    const place = index.places.of(at);
    if (place === undefined || !head.segments.has(place.segment)) return done(explainHole(seq, head.droppedAt));
    matches.push({ seq, slot: at - place.first, time: origin?.time ?? place.time, size, count: 1, book, place });
  }

  const needs = needsOf(matches);
  const bookStream = streamKey(query.tenant, book.id);
  bodies.load(
    needs,
    (pieces) => {
      const blobs: Uint8Array[] = [];
      for (const [at, piece] of pieces.entries()) {
        if (!(piece instanceof Piece)) return done(piece);
        for (let step = 0; step < needs[at]!.slots.length; step++) {
          const match = matches[blobs.length]!;
          const slot = piece.isWhole ? match.slot : step;
          if (piece.isHole(slot)) return done(explainHole(match.seq, piece.reclaimedAt));
          blobs.push(piece.body.subarray(piece.offsets[slot], piece.offsets[slot + 1]));
        }
      }
      const out = new PageWriter();
      out.reserve(fitting.reduce((sum, { size }) => sum + size + 12, 12 + book.name.length));
      let next = 0;
      for (const { tag, seq, time, blob } of fitting) {
        if (blob !== undefined) {
          out.add(seq, time, book.name, scratch, 0, scratch.write(blob, "latin1"));
          continue;
        }
        const [match, read] = [matches[next]!, blobs[next++]!];
        out.add(seq, match.time, book.name, read, 0, read.length);
        index.lastRecords.fill(bookStream, tag, match, read);
      }
      done({ cursor: position, position, more, backward: false, count: out.count, records: out.finish(), latest });
    },
    query,
  );
}

/** `floor` is the book's floor, or the highest floor of a tag that has no record left. */
function findLatest(
  { index }: ReadContext,
  { tenant, tags = [], before = Infinity }: IndexQuery,
  book: BookRow,
): { found: Found[]; seqs: number[]; floor: number } {
  const { lastRecords, postings } = index;
  const bookStream = streamKey(tenant, book.id);
  const search = (tag: string, short: number): Pick<Found, "seq" | "size"> =>
    postings.latest(streamKey(tenant, book.id, tag), book.floor, short) ?? { seq: 0, size: 0 };
  const found: Found[] = [];
  let { floor } = book;
  const seqs = tags.map((name) => {
    const tag = keyOfName(name);
    const end = lastRecords.get(bookStream, tag) ?? lastRecords.add(bookStream, tag, search(tag, Infinity));
    const { seq, size } = end.seq < before ? end : search(tag, before);
    const tagFloor = index.catalog.floorOf(tenant, book, tag);
    if (seq <= tagFloor) {
      floor = Math.max(floor, tagFloor);
      return 0;
    }
    found.push({ tag, seq, size, blob: seq === end.seq ? end.blob : undefined, time: end.time });
    return seq;
  });
  return { found, seqs, floor };
}

/** Each record once, in rising order, up to the one that takes the page past its size. */
function fit(found: Found[], query: IndexQuery): { fitting: Found[]; more: boolean } {
  const { maxBytes = MAX_PAGE_BYTES, onlyUpToBytes = Infinity } = query;
  const fitting: Found[] = [];
  let bytes = 0;
  for (const posting of found.sort((a, b) => a.seq - b.seq)) {
    if (posting.seq === fitting.at(-1)?.seq) continue;
    if (bytes >= maxBytes) return { fitting, more: true };
    fitting.push(posting);
    bytes += posting.size;
    if (bytes > onlyUpToBytes) return { fitting: [], more: true };
  }
  return { fitting, more: false };
}
