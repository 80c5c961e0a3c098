import { NO_BYTES } from "../../wire/bytes.ts";
import type { Problem } from "../../wire/errors.ts";
import { DEFAULT_PAGE_RECORDS, MAX_PAGE_BYTES } from "../../wire/limits.ts";
import { type Page, PageWriter } from "../../wire/page.ts";
import { type Need, Piece, problemOf } from "../cache/body-cache.ts";
import type { BookRow } from "../index/catalog.ts";
import type { Place } from "../index/places.ts";
import { noSuchBook, noSuchTenant, trimmed } from "../index/refusals.ts";
import { type Query, type ReadContext, Walk } from "./posting-scan.ts";
import { Trims } from "./trims.ts";

export type { Query };

const NONE: readonly number[] = [];
/** A smaller first step is of a read that filters, or is cheap to copy. */
const FORECAST_BYTES = 32 * 1024;

/** A record, or a run of `count` neighbours in one batch and one book, whose sizes `size` sums. */
export interface Match {
  seq: number;
  /** Its place in its batch. */
  slot: number;
  time: number;
  size: number;
  count: number;
  book: BookRow;
  place: Place;
}

/** The read met something reclaimed that it did not know to be dead. It is to start again from this position. */
export interface Overtaken {
  reclaimedAt: number;
}

export type PageOutcome = Page | Problem | Overtaken;

/** Reads one page, as of the index's position when it starts. `done` may be called before this returns. */
export function readPage(scene: ReadContext, query: Query, done: (page: PageOutcome) => void): void {
  new PageRead(scene, query, done).start();
}

class PageRead {
  private readonly scene: ReadContext;
  private readonly query: Query;
  private readonly done: (page: PageOutcome) => void;
  private readonly walk: Walk;
  private readonly trims: Trims;
  private readonly rewrites: number;
  private readonly limit: number;
  private readonly maxBytes: number;
  private readonly out: PageWriter = new PageWriter();
  private lastDelivered: number = 0;
  private lastBook: BookRow | undefined;
  private bytes: number = 0;
  private steps: number = 0;

  constructor(scene: ReadContext, query: Query, done: (page: PageOutcome) => void) {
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
    const { tenant, book } = this.query;
    // A read that reclaim overtook starts again here, and would take a deleted tenant's holes for damage.
    if (this.scene.index.catalog.tenant(tenant) === undefined) return this.done(noSuchTenant());
    const problem = book !== undefined && this.walk.book === undefined ? noSuchBook(book) : this.trims.start();
    if (problem === undefined) this.step();
    else this.done(problem);
  }

  private isFull(count: number, bytes: number): boolean {
    return count >= this.limit || (count > 0 && bytes >= this.maxBytes);
  }

  /** A page names a record's book wherever that changes, and a name can be far longer than a record. */
  private nameBytes({ book }: Match, previous: BookRow | undefined): number {
    return previous === undefined || previous.id === book.id ? 0 : book.name.length;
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
    let { bytes } = this;
    let { count } = this.out;
    for (const { seq, size, book, following = NONE } of walk.step(wanted, this.maxBytes * stride, "runs")) {
      for (let at = 0; at <= following.length; at++) {
        const match = this.match(seq + at, at === 0 ? size : following[at - 1]!, book);
        if (match === undefined) continue;
        if (!("seq" in match)) return this.done(match);
        if (this.isFull(count, bytes)) return this.deliverFull(matches, match);
        if (at < following.length) at += this.extend(match, following, at, count, bytes);
        matches.push(match);
        count += match.count;
        bytes += match.size + this.nameBytes(match, matches.at(-2)?.book ?? this.lastBook);
      }
    }
    this.deliver(matches, walk.isAtEnd ? "end" : "unknown");
  }

  /**
   * Lets a match take in the neighbours for which all that was found out about it holds too, as far as they fit in a
   * page that has `count` and `bytes` before it. Their sizes start at `from`. Says how many it took.
   */
  private extend(match: Match, sizes: readonly number[], from: number, count: number, bytes: number): number {
    if (match.book.hasTagFloors || this.walk.timeline.origin(match.seq) !== undefined) return 0;
    const end = Math.min(sizes.length, from + match.place.slots - match.slot - 1);
    for (let at = from; at < end && !this.isFull(count + match.count, bytes + match.size); at++) {
      match.count++;
      match.size += sizes[at]!;
    }
    return match.count - 1;
  }

  private deliverFull(matches: Match[], extra: Match): void {
    // Where tags were trimmed, only the record itself tells whether it is alive.
    if (!extra.book.hasTagFloors && !matches.some(({ book }) => book.hasTagFloors))
      return this.deliver(matches, "more");
    this.walk.pass(extra.seq);
    this.deliver([...matches, extra], "unknown");
  }

  private match(seq: number, size: number, bookId: number): Match | Problem | Overtaken | undefined {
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
    return { seq, slot: at - place.first, time: origin?.time ?? place.time, size, count: 1, book, place };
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
    const bytes = needs.reduce((sum, need) => sum + need.bytes + 3 * need.slots.length, 32 + 8 * matches.length);
    if (matches.length > 0 && this.bytes + bytes + this.namesBytes(matches) > (this.query.onlyUpToBytes ?? Infinity)) {
      return this.giveUp();
    }
    this.out.reserve(beyond === "unknown" && this.out.count === 0 ? this.forecast(bytes, matches) : bytes);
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

  private namesBytes(matches: Match[]): number {
    return matches.reduce((sum, match, at) => sum + this.nameBytes(match, matches[at - 1]?.book), 0);
  }

  /** What a page that takes several steps will need if it goes on as its first did. Growing it would copy it over and over. */
  private forecast(bytes: number, matches: Match[]): number {
    if (bytes <= FORECAST_BYTES) return bytes;
    const count = matches.reduce((sum, match) => sum + match.count, 0);
    const size = matches.reduce((sum, match) => sum + match.size, 0);
    return Math.ceil(bytes * Math.max(1, Math.min(this.limit / count, this.maxBytes / size + 1 / count) * 1.02));
  }

  /** Says whether a living match was left over. */
  private write(matches: Match[], pieces: (Piece | Problem)[], needs: Need[]): boolean | Problem | Overtaken {
    let next = 0;
    for (const [index, piece] of pieces.entries()) {
      if (!(piece instanceof Piece)) return piece;
      const count = needs[index]!.slots.length;
      for (let step = 0; step < count;) {
        const match = matches[next++]!;
        const slot = piece.isWhole ? match.slot : this.walk.backward ? count - 1 - step : step;
        step += match.count;
        const loss = match.count === 1 ? this.checkRecord(match, piece, slot) : this.checkRun(match, piece, slot);
        if (loss === undefined) continue;
        if (loss !== "alive") return loss;
        if (this.isFull(this.out.count, this.bytes)) return true;
        const { body, offsets } = piece;
        const { seq, time, book } = match;
        this.out.add(seq, time, book.name, body, offsets[slot]!, offsets[slot + match.count]!, match.count);
        this.bytes += match.size + this.nameBytes(match, this.lastBook);
        this.lastBook = book;
        this.lastDelivered = seq + match.count - 1;
      }
    }
    return false;
  }

  /** `undefined` for a dead record that the read may pass over. */
  private checkRecord({ seq, book }: Match, piece: Piece, slot: number): "alive" | Problem | Overtaken | undefined {
    if (piece.isHole(slot)) return this.explainHole(seq, book, piece.reclaimedAt);
    const tags = book.hasTagFloors ? piece.tagsAt(slot) : undefined;
    return tags !== undefined && this.trims.hasLeft(seq, book, tags) ? this.trims.tagLoss(seq, book, tags) : "alive";
  }

  /** No tag of its book had been trimmed when a run was made, so only a later trim or damage can have left a hole. */
  private checkRun({ seq, count }: Match, piece: Piece, slot: number): "alive" | Problem | Overtaken {
    const { reclaimedAt } = piece;
    for (let at = 0; at < count; at++) {
      if (!piece.isHole(slot + at)) continue;
      return reclaimedAt > this.walk.position ? { reclaimedAt } : problemOf("corrupt", { first: seq + at, slots: 1 });
    }
    return "alive";
  }

  /** Drops what earlier steps found too, since a page that no limit cut short must be whole. */
  private giveUp(): void {
    const { position, backward } = this.walk;
    const cursor = backward ? (this.query.before ?? position + 1) : (this.query.after ?? 0);
    this.done({ cursor, position, more: true, backward, count: 0, records: NO_BYTES });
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
  for (const { slot, size, count, place } of matches) {
    if (need?.place.first !== place.first) needs.push((need = { place, slots: [], bytes: 0 }));
    for (let at = 0; at < count; at++) need.slots.push(slot + at);
    need.bytes += size;
  }
  return needs;
}
