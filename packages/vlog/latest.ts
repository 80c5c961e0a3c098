import { MAX_PAGE_BYTES } from "../wire/limits.ts";
import { PageWriter } from "../wire/page.ts";
import { Piece, problemOf } from "./bodies.ts";
import type { BookRow } from "./index/catalog.ts";
import { keyOfName, streamKey } from "./index/keys.ts";
import { Timeline } from "./index/origins.ts";
import type { Posting } from "./index/posting.ts";
import { noSuchBook } from "./index/refusals.ts";
import { type Match, needsOf, type PageOutcome } from "./page-read.ts";
import type { Query, ReadScene } from "./walk.ts";

/** Reads the last kept record of each tag, as of the index's position now. `done` may be called before this returns. */
export function readLatest(scene: ReadScene, query: Query, done: (page: PageOutcome) => void): void {
  const { index, head, bodies } = scene;
  const { position } = index;
  const book = index.catalog.book(query.tenant, query.book!);
  if (book === undefined) return done(noSuchBook(query.book!));
  const { found, seqs, floor } = findLatest(scene, query, book);
  const latest = { seqs, floor };
  const { fitting, more } = fit(found, query.maxBytes ?? MAX_PAGE_BYTES);
  const explainHole = (seq: number, reclaimedAt: number): PageOutcome =>
    reclaimedAt > position ? { reclaimedAt } : problemOf("corrupt", { first: seq, slots: 1 });

  const timeline = new Timeline(index, query.tenant);
  const matches: Match[] = [];
  for (const { seq, size } of fitting) {
    const origin = timeline.origin(seq);
    const at = origin?.slot ?? seq;
    const place = index.places.of(at);
    if (place === undefined || !head.segments.has(place.segment)) return done(explainHole(seq, head.droppedAt));
    matches.push({ seq, slot: at - place.first, time: origin?.time ?? place.time, size, book, place });
  }

  const needs = needsOf(matches);
  bodies.load(
    needs,
    (pieces) => {
      const out = new PageWriter();
      out.reserve(needs.reduce((sum, need) => sum + need.bytes + 12 * need.slots.length, 12 + book.name.length));
      for (const [at, piece] of pieces.entries()) {
        if (!(piece instanceof Piece)) return done(piece);
        for (let step = 0; step < needs[at]!.slots.length; step++) {
          const match = matches[out.count]!;
          const slot = piece.isWhole ? match.slot : step;
          if (piece.isHole(slot)) return done(explainHole(match.seq, piece.reclaimedAt));
          out.add(match.seq, match.time, book.name, piece.body, piece.offsets[slot]!, piece.offsets[slot + 1]!);
        }
      }
      done({ cursor: position, position, more, backward: false, count: out.count, records: out.finish(), latest });
    },
    query,
  );
}

/** `floor` is the book's, or if higher, that of a tag with no record. */
function findLatest(
  { index }: ReadScene,
  { tenant, tags = [], before = Infinity }: Query,
  book: BookRow,
): { found: Posting[]; seqs: number[]; floor: number } {
  const found: Posting[] = [];
  let { floor } = book;
  const seqs = tags.map((name) => {
    const tag = keyOfName(name);
    const posting = index.postings.latest(streamKey(tenant, book.id, tag), before);
    const tagFloor = index.catalog.floorOf(tenant, book, tag);
    if (posting === undefined || posting.seq <= tagFloor) {
      floor = Math.max(floor, tagFloor);
      return 0;
    }
    found.push(posting);
    return posting.seq;
  });
  return { found, seqs, floor };
}

/** Each record once, in rising order, up to the one that takes the page past its size. */
function fit(found: Posting[], maxBytes: number): { fitting: Posting[]; more: boolean } {
  const fitting: Posting[] = [];
  let bytes = 0;
  for (const posting of found.sort((a, b) => a.seq - b.seq)) {
    if (posting.seq === fitting.at(-1)?.seq) continue;
    if (bytes >= maxBytes) return { fitting, more: true };
    fitting.push(posting);
    bytes += posting.size;
  }
  return { fitting, more: false };
}
