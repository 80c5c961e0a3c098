import { NO_BYTES } from "../../wire/bytes.ts";
import type { Problem } from "../../wire/errors.ts";
import { DEFAULT_PAGE_RECORDS, MAX_PAGE_BYTES } from "../../wire/limits.ts";
import { type Page, PageWriter } from "../../wire/page.ts";
import { type BodyNeed, Piece, fetchProblem } from "../cache/body-cache.ts";
import type { BookRow } from "../index/catalog.ts";
import type { Place } from "../index/places.ts";
import { noSuchBook, noSuchTenant, trimmed } from "../index/refusals.ts";
import { type IndexQuery, type ReadContext, PostingScan } from "./posting-scan.ts";
import { TrimRules } from "./trims.ts";

export type { IndexQuery };

const NONE: readonly number[] = [];
/** A page's final size is forecast only from a first step larger than this. A smaller page is cheap to grow. */
const FORECAST_BYTES = 32 * 1024;

/** A record that the read wants, or `count` adjacent records of one batch and one book. `size` is their total. */
export interface Match {
  seq: number;
  /** Its index within its batch. */
  slot: number;
  time: number;
  size: number;
  count: number;
  book: BookRow;
  place: Place;
}

/**
 * Storage has already freed a record that this index still lists as alive, so the index is behind a trim. The read must
 * start again once the index has reached `reclaimedAt`.
 */
export interface Reclaimed {
  reclaimedAt: number;
}

export type PageOutcome = Page | Problem | Reclaimed;

/** Reads one page, as of the index's position when it starts. `done` may be called before this returns. */
export function readPage(context: ReadContext, query: IndexQuery, done: (page: PageOutcome) => void): void {
  new PageRead(context, query, done).start();
}

class PageRead {
  private readonly context: ReadContext;
  private readonly query: IndexQuery;
  private readonly done: (page: PageOutcome) => void;
  private readonly scan: PostingScan;
  private readonly trims: TrimRules;
  private readonly rewrites: number;
  private readonly limit: number;
  private readonly maxBytes: number;
  private readonly out: PageWriter = new PageWriter();
  private lastDelivered: number = 0;
  private lastBook: BookRow | undefined;
  private bytes: number = 0;
  private steps: number = 0;

  constructor(context: ReadContext, query: IndexQuery, done: (page: PageOutcome) => void) {
    this.context = context;
    this.query = query;
    this.done = done;
    this.scan = new PostingScan(context, query);
    this.trims = new TrimRules(context.index.catalog, query, this.scan);
    this.rewrites = context.index.postings.rewrites;
    this.limit = query.limit ?? DEFAULT_PAGE_RECORDS;
    this.maxBytes = Math.max(1, Math.min(query.maxBytes ?? MAX_PAGE_BYTES, MAX_PAGE_BYTES));
  }

  start(): void {
    const { tenant, book } = this.query;
    // A restarted read may find its tenant deleted, and would then mistake the freed records for damage.
    if (this.context.index.catalog.tenant(tenant) === undefined) return this.done(noSuchTenant());
    const problem = book !== undefined && this.scan.book === undefined ? noSuchBook(book) : this.trims.start();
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
    const { scan } = this;
    const { index } = this.context;
    if (index.postings.rewrites !== this.rewrites) return this.done({ reclaimedAt: index.position });
    // A read that needs several steps is skipping many postings, so each step looks four times as far.
    const stride = 4 ** this.steps++;
    const wanted = (this.limit - this.out.count + 1) * stride;
    const matches: Match[] = [];
    let { bytes } = this;
    let { count } = this.out;
    for (const { seq, size, book, following = NONE } of scan.step(wanted, this.maxBytes * stride, "runs")) {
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
    this.deliver(matches, scan.isAtEnd ? "end" : "unknown");
  }

  /**
   * Adds the following records of the same batch to a match, so that they are copied in one piece, and returns how
   * many. Their sizes are `sizes` from `from` on. It stops when the page, which has `count` and `bytes` so far, is
   * full.
   */
  private extend(match: Match, sizes: readonly number[], from: number, count: number, bytes: number): number {
    if (match.book.hasTagFloors || this.scan.timeline.origin(match.seq) !== undefined) return 0;
    const end = Math.min(sizes.length, from + match.place.slots - match.slot - 1);
    for (let at = from; at < end && !this.isFull(count + match.count, bytes + match.size); at++) {
      match.count++;
      match.size += sizes[at]!;
    }
    return match.count - 1;
  }

  private deliverFull(matches: Match[], extra: Match): void {
    // Where tags were trimmed, only a record's body tells whether it is alive. So `extra` proves no more matches yet.
    if (!extra.book.hasTagFloors && !matches.some(({ book }) => book.hasTagFloors))
      return this.deliver(matches, "more");
    this.scan.pass(extra.seq);
    this.deliver([...matches, extra], "unknown");
  }

  private match(seq: number, size: number, bookId: number): Match | Problem | Reclaimed | undefined {
    const { scan } = this;
    const { shards } = this.query;
    const book = scan.bookOf(bookId);
    if (book === undefined || (seq <= book.floor && !this.trims.failsRead(book))) return undefined;
    const origin = scan.timeline.origin(seq);
    const at = origin?.slot ?? seq;
    const place = scan.placeOf(at);
    const { shard } = scan;
    if (shard !== undefined && shards?.length && !shards.includes(shard)) return undefined;
    if (seq <= book.floor) return trimmed(book.name, undefined, book.floor);
    if (place === undefined || shard === undefined) return this.explainHole(seq, book, this.context.head.droppedAt);
    return { seq, slot: at - place.first, time: origin?.time ?? place.time, size, count: 1, book, place };
  }

  /** A record that the index lists is missing. That is fine only if its tags were trimmed, or the index lags. */
  private explainHole(seq: number, book: BookRow, reclaimedAt: number): Problem | Reclaimed | undefined {
    if (reclaimedAt > this.scan.position) return { reclaimedAt };
    return book.hasTagFloors
      ? this.trims.tagLoss(seq, book, undefined)
      : fetchProblem("corrupt", { first: seq, slots: 1 });
  }

  /** Loads the matches' bodies into the page. `beyond` says whether further matches are known to follow. */
  private deliver(matches: Match[], beyond: "more" | "end" | "unknown"): void {
    const { backward } = this.scan;
    const needs = needsOf(backward ? matches.toReversed() : matches);
    const bytes = needs.reduce((sum, need) => sum + need.bytes + 3 * need.slots.length, 32 + 8 * matches.length);
    if (matches.length > 0 && this.bytes + bytes + this.namesBytes(matches) > (this.query.onlyUpToBytes ?? Infinity)) {
      return this.giveUp();
    }
    this.out.reserve(beyond === "unknown" && this.out.count === 0 ? this.forecast(bytes, matches) : bytes);
    const isShare = this.query.partition !== undefined;
    this.context.bodies.load(
      needs,
      (pieces) => {
        const isCutShort = this.write(
          matches,
          backward ? pieces.reverse() : pieces,
          backward ? needs.reverse() : needs,
        );
        if (typeof isCutShort === "object") return this.done(isCutShort);
        if (isCutShort || beyond !== "unknown") return this.finish(isCutShort || beyond === "more");
        this.context.host.later(() => this.step());
      },
      { tenant: this.query.tenant, isShare },
    );
  }

  private namesBytes(matches: Match[]): number {
    return matches.reduce((sum, match, at) => sum + this.nameBytes(match, matches[at - 1]?.book), 0);
  }

  /** Estimates the size of a page of several steps from its first step, since growing it would copy it each time. */
  private forecast(bytes: number, matches: Match[]): number {
    if (bytes <= FORECAST_BYTES) return bytes;
    const count = matches.reduce((sum, match) => sum + match.count, 0);
    const size = matches.reduce((sum, match) => sum + match.size, 0);
    return Math.ceil(bytes * Math.max(1, Math.min(this.limit / count, this.maxBytes / size + 1 / count) * 1.02));
  }

  /** Copies the matches into the page. Gives true if the page filled up before the last living one. */
  private write(matches: Match[], pieces: (Piece | Problem)[], needs: BodyNeed[]): boolean | Problem | Reclaimed {
    let next = 0;
    for (const [index, piece] of pieces.entries()) {
      if (!(piece instanceof Piece)) return piece;
      const count = needs[index]!.slots.length;
      for (let step = 0; step < count;) {
        const match = matches[next++]!;
        const slot = piece.isWhole ? match.slot : this.scan.backward ? count - 1 - step : step;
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
  private checkRecord({ seq, book }: Match, piece: Piece, slot: number): "alive" | Problem | Reclaimed | undefined {
    if (piece.isHole(slot)) return this.explainHole(seq, book, piece.reclaimedAt);
    const tags = book.hasTagFloors ? piece.tagsAt(slot) : undefined;
    return tags !== undefined && this.trims.isTrimmedByTags(seq, book, tags)
      ? this.trims.tagLoss(seq, book, tags)
      : "alive";
  }

  /** Records are joined only in a book with no trimmed tag, so a hole among them means a later trim, or damage. */
  private checkRun({ seq, count }: Match, piece: Piece, slot: number): "alive" | Problem | Reclaimed {
    const { reclaimedAt } = piece;
    for (let at = 0; at < count; at++) {
      if (!piece.isHole(slot + at)) continue;
      return reclaimedAt > this.scan.position
        ? { reclaimedAt }
        : fetchProblem("corrupt", { first: seq + at, slots: 1 });
    }
    return "alive";
  }

  /** The page would pass `onlyUpToBytes`. It comes with no records at all, and the caller asks again with more room. */
  private giveUp(): void {
    const { position, backward } = this.scan;
    const cursor = backward ? (this.query.before ?? position + 1) : (this.query.after ?? 0);
    this.done({ cursor, position, more: true, backward, count: 0, records: NO_BYTES });
  }

  private finish(more: boolean): void {
    const { out } = this;
    const { position, backward } = this.scan;
    this.done({ cursor: this.cursor(more), position, more, backward, count: out.count, records: out.finish() });
  }

  private cursor(more: boolean): number {
    const { after, before, backward } = this.scan;
    if (more) return this.lastDelivered;
    if (backward) return Math.min(before, after + 1);
    return Math.max(this.query.after ?? 0, before - 1);
  }
}

/** Groups matches, in rising order, by their batch. */
export function needsOf(matches: Match[]): BodyNeed[] {
  const needs: BodyNeed[] = [];
  let need: BodyNeed | undefined;
  for (const { slot, size, count, place } of matches) {
    if (need?.place.first !== place.first) needs.push((need = { place, slots: [], bytes: 0 }));
    for (let at = 0; at < count; at++) need.slots.push(slot + at);
    need.bytes += size;
  }
  return needs;
}
