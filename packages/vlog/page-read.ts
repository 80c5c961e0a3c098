import type { Problem } from "../wire/errors.ts";
import { DEFAULT_PAGE_RECORDS, MAX_PAGE_BYTES } from "../wire/limits.ts";
import { type Page, PageWriter } from "../wire/page.ts";
import { type Need, Piece, problemOf } from "./bodies.ts";
import type { BookRow } from "./index/catalog.ts";
import type { Place } from "./index/places.ts";
import type { Posting } from "./index/posting.ts";
import { noSuchBook, trimmed } from "./index/refusals.ts";
import { Trims } from "./trims.ts";
import { type Query, type ReadScene, Walk } from "./walk.ts";

export type { Query };

export interface Match {
  seq: number;
  /** Its place in its batch. */
  slot: number;
  time: number;
  size: number;
  book: BookRow;
  place: Place;
}

/** The read met something reclaimed that it did not know to be dead. It is to start again from this position. */
export interface Overtaken {
  reclaimedAt: number;
}

export type PageOutcome = Page | Problem | Overtaken;

/** Reads one page, as of the index's position when it starts. `done` may be called before this returns. */
export function readPage(scene: ReadScene, query: Query, done: (page: PageOutcome) => void): void {
  new PageRead(scene, query, done).start();
}

class PageRead {
  private readonly scene: ReadScene;
  private readonly query: Query;
  private readonly done: (page: PageOutcome) => void;
  private readonly walk: Walk;
  private readonly trims: Trims;
  private readonly rewrites: number;
  private readonly limit: number;
  private readonly maxBytes: number;
  private readonly out: PageWriter = new PageWriter();
  private lastDelivered: number = 0;
  private bytes: number = 0;
  private steps: number = 0;

  constructor(scene: ReadScene, query: Query, done: (page: PageOutcome) => void) {
    this.scene = scene;
    this.query = query;
    this.done = done;
    this.walk = new Walk(scene, query);
    this.trims = new Trims(scene.index.catalog, query, this.walk);
    this.rewrites = scene.index.postings.rewrites;
    this.limit = query.limit ?? DEFAULT_PAGE_RECORDS;
    this.maxBytes = Math.max(1, Math.min(query.maxBytes ?? MAX_PAGE_BYTES, MAX_PAGE_BYTES));
  }

  start(): void {
    const { book } = this.query;
    const problem = book !== undefined && this.walk.book === undefined ? noSuchBook(book) : this.trims.start();
    if (problem === undefined) this.step();
    else this.done(problem);
  }

  private isFull(count: number, bytes: number): boolean {
    return count >= this.limit || (count > 0 && bytes >= this.maxBytes);
  }

  /** Picks the next matches from the index, up to one more than fits, which shows that there are more. */
  private step(): void {
    const { walk } = this;
    const { index } = this.scene;
    if (index.postings.rewrites !== this.rewrites) return this.done({ reclaimedAt: index.position });
    // A read that has had to go round again is filtering, so it looks further each time.
    const stride = 4 ** this.steps++;
    const wanted = (this.limit - this.out.count + 1) * stride;
    const matches: Match[] = [];
    let bytes = this.bytes;
    for (const posting of walk.step(wanted, this.maxBytes * stride)) {
      const match = this.match(posting);
      if (match === undefined) continue;
      if (!("seq" in match)) return this.done(match);
      if (this.isFull(this.out.count + matches.length, bytes)) {
        // Where tags were trimmed, only the record itself tells whether it is alive.
        if (!match.book.hasTagFloors && !matches.some(({ book }) => book.hasTagFloors))
          return this.deliver(matches, "more");
        walk.pass(match.seq);
        return this.deliver([...matches, match], "unknown");
      }
      matches.push(match);
      bytes += match.size;
    }
    this.deliver(matches, walk.isAtEnd ? "end" : "unknown");
  }

  private match({ seq, size, book: bookId }: Posting): Match | Problem | Overtaken | undefined {
    const { walk } = this;
    const { shards } = this.query;
    const book = walk.bookOf(bookId);
    if (book === undefined || (seq <= book.floor && !this.trims.counts(book))) return undefined;
    const origin = walk.timeline.origin(seq);
    const at = origin?.slot ?? seq;
    const place = walk.placeOf(at);
    const { shard } = walk;
    if (shard !== undefined && shards?.length && !shards.includes(shard)) return undefined;
    if (seq <= book.floor) return trimmed(book.name, undefined, book.floor);
    if (place === undefined || shard === undefined) return this.explainHole(seq, book, this.scene.head.droppedAt);
    return { seq, slot: at - place.first, time: origin?.time ?? place.time, size, book, place };
  }

  /** Of the records that the index still lists, only one whose tags were all trimmed may be gone. */
  private explainHole(seq: number, book: BookRow, reclaimedAt: number): Problem | Overtaken | undefined {
    if (reclaimedAt > this.walk.position) return { reclaimedAt };
    return book.hasTagFloors
      ? this.trims.tagLoss(seq, book, undefined)
      : problemOf("corrupt", { first: seq, slots: 1 });
  }

  private deliver(matches: Match[], beyond: "more" | "end" | "unknown"): void {
    const { backward } = this.walk;
    const needs = needsOf(backward ? matches.toReversed() : matches);
    this.out.reserve(needs.reduce((sum, need) => sum + need.bytes + 8 * need.slots.length, 32));
    const isShare = this.query.partition !== undefined;
    this.scene.bodies.load(
      needs,
      (pieces) => {
        const cut = this.write(matches, backward ? pieces.reverse() : pieces, backward ? needs.reverse() : needs);
        if (typeof cut === "object") return this.done(cut);
        if (cut || beyond !== "unknown") return this.finish(cut || beyond === "more");
        this.scene.host.later(() => this.step());
      },
      { tenant: this.query.tenant, isShare },
    );
  }

  /** Says whether a living match was left over. */
  private write(matches: Match[], pieces: (Piece | Problem)[], needs: Need[]): boolean | Problem | Overtaken {
    let next = 0;
    for (const [index, piece] of pieces.entries()) {
      if (!(piece instanceof Piece)) return piece;
      const { body, offsets } = piece;
      const count = needs[index]!.slots.length;
      for (let step = 0; step < count; step++) {
        const match = matches[next++]!;
        const { seq, size, book } = match;
        const slot = piece.isWhole ? match.slot : this.walk.backward ? count - 1 - step : step;
        if (piece.isHole(slot)) {
          const outcome = this.explainHole(seq, book, piece.reclaimedAt);
          if (outcome === undefined) continue;
          return outcome;
        }
        const tags = book.hasTagFloors ? piece.tagsAt(slot) : undefined;
        if (tags !== undefined && this.trims.hasLeft(seq, book, tags)) {
          const loss = this.trims.tagLoss(seq, book, tags);
          if (loss === undefined) continue;
          return loss;
        }
        if (this.isFull(this.out.count, this.bytes)) return true;
        this.out.add(seq, match.time, book.name, body, offsets[slot]!, offsets[slot + 1]!);
        this.bytes += size;
        this.lastDelivered = seq;
      }
    }
    return false;
  }

  private finish(more: boolean): void {
    const { out } = this;
    const { position, backward } = this.walk;
    this.done({ cursor: this.cursor(more), position, more, backward, count: out.count, records: out.finish() });
  }

  private cursor(more: boolean): number {
    const { after, before, backward } = this.walk;
    if (more) return this.lastDelivered;
    if (backward) return Math.min(before, after + 1);
    return Math.max(this.query.after ?? 0, before - 1);
  }
}

/** Groups matches, in rising order, by their batch. */
export function needsOf(matches: Match[]): Need[] {
  const needs: Need[] = [];
  let need: Need | undefined;
  for (const { slot, size, place } of matches) {
    if (need?.place.first !== place.first) needs.push((need = { place, slots: [], bytes: 0 }));
    need.slots.push(slot);
    need.bytes += size;
  }
  return needs;
}
