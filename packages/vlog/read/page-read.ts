import { NO_BYTES } from "../../wire/bytes.ts";
import type { Problem } from "../../wire/errors.ts";
import { DEFAULT_PAGE_RECORDS, MAX_PAGE_BYTES } from "../../wire/limits.ts";
import { type Page, PageWriter } from "../../wire/page.ts";
import { type BodyNeed, Piece, fetchProblem } from "../cache/body-cache.ts";
import type { BookRow } from "../index/catalog.ts";
import type { Place } from "../index/places.ts";
import { noSuchBook, noSuchTenant, trimmed } from "../index/refusals.ts";
import { LogScan } from "./log-scan.ts";
import type { OwnedRange, Owner } from "./log-window.ts";
import {
  type IndexQuery,
  KEY_SEARCH_RECORDS,
  type PostingRange,
  type ReadContext,
  PostingScan,
} from "./posting-scan.ts";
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

interface OwnedMatch extends Match {
  owner: Owner;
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
  private readonly scan: PostingScan | LogScan;
  /** Absent across tenants, where each posting names its own. */
  private readonly owner: Owner | undefined;
  private readonly rewrites: number;
  private readonly limit: number;
  private readonly maxBytes: number;
  private readonly out: PageWriter = new PageWriter();
  private lastDelivered: number = 0;
  private lastMatch: OwnedMatch | undefined;
  private bytes: number = 0;
  private steps: number = 0;
  /** Of the records that were loaded because their key has the hash of the wanted one. */
  private collidingBytes: number = 0;

  constructor(context: ReadContext, query: IndexQuery, done: (page: PageOutcome) => void) {
    this.context = context;
    this.query = query;
    this.done = done;
    if (query.across === undefined) {
      const scan = (this.scan = new PostingScan(context, query));
      this.owner = { scan, trims: new TrimRules(context.index.catalog, query, scan), name: undefined };
    } else this.scan = new LogScan(context, query);
    this.rewrites = context.index.postings.rewrites;
    this.limit = query.limit ?? DEFAULT_PAGE_RECORDS;
    this.maxBytes = Math.max(1, Math.min(query.maxBytes ?? MAX_PAGE_BYTES, MAX_PAGE_BYTES));
  }

  start(): void {
    const { tenant, book } = this.query;
    if (this.owner === undefined) return this.step();
    const { scan, trims } = this.owner;
    // A restarted read may find its tenant deleted, and would then mistake the freed records for damage.
    if (this.context.index.catalog.tenant(tenant) === undefined) return this.done(noSuchTenant());
    const problem = book !== undefined && scan.book === undefined ? noSuchBook(book) : trims.start();
    if (problem === undefined) this.step();
    else this.done(problem);
  }

  private isFull(count: number, bytes: number): boolean {
    return count >= this.limit || (count > 0 && bytes >= this.maxBytes);
  }

  /** A page names a record's book and tenant wherever they change, and a name can be far longer than a record. */
  private nameBytes({ book, owner }: OwnedMatch, previous: OwnedMatch | undefined): number {
    if (previous === undefined) return 0;
    if (previous.owner === owner) return previous.book.id === book.id ? 0 : book.name.length;
    return owner.name!.length + (previous.book.name === book.name ? 0 : book.name.length);
  }

  private nextPostings(): (PostingRange & Partial<OwnedRange>)[] {
    const { scan, maxBytes } = this;
    const wanted = this.limit - this.out.count + 1;
    if (scan instanceof LogScan) return scan.step(wanted, maxBytes - this.bytes);
    // A read that needs several steps is skipping many postings, so each step looks four times as far.
    const stride = 4 ** this.steps++;
    return scan.step(wanted * stride, maxBytes * stride, "runs");
  }

  /** Picks the next matches from the index, up to one more than fits, which shows that there are more. */
  private step(): void {
    const { scan } = this;
    const { index } = this.context;
    if (index.postings.rewrites !== this.rewrites) return this.done({ reclaimedAt: index.position });
    const matches: OwnedMatch[] = [];
    let { bytes } = this;
    let { count } = this.out;
    for (const { seq, size, book, following = NONE, owner = this.owner! } of this.nextPostings()) {
      for (let at = 0; at <= following.length; at++) {
        const match = this.match(owner, seq + at, at === 0 ? size : following[at - 1]!, book);
        if (match === undefined) continue;
        if (!("seq" in match)) return this.done(match);
        if (this.isFull(count, bytes)) return this.deliverFull(matches, match);
        if (at < following.length) at += this.extend(match, following, at, count, bytes);
        matches.push(match);
        count += match.count;
        bytes += match.size + this.nameBytes(match, matches.at(-2) ?? this.lastMatch);
      }
    }
    this.deliver(matches, scan.isAtEnd ? "end" : "unknown");
  }

  /**
   * Adds the following records of the same batch to a match, so that they are copied in one piece, and returns how
   * many. Their sizes are `sizes` from `from` on. It stops when the page, which has `count` and `bytes` so far, is
   * full.
   */
  private extend(match: OwnedMatch, sizes: readonly number[], from: number, count: number, bytes: number): number {
    if (this.needsBody(match) || match.owner.scan.timeline.origin(match.seq) !== undefined) return 0;
    const end = Math.min(sizes.length, from + match.place.slots - match.slot - 1);
    for (let at = from; at < end && !this.isFull(count + match.count, bytes + match.size); at++) {
      match.count++;
      match.size += sizes[at]!;
    }
    return match.count - 1;
  }

  /** Only a record's body tells whether all its tags were trimmed, or whether it has the key and not just its hash. */
  private needsBody({ book }: Match): boolean {
    return book.hasTagFloors || this.query.key !== undefined;
  }

  private deliverFull(matches: OwnedMatch[], extra: OwnedMatch): void {
    if (!this.needsBody(extra) && !matches.some((match) => this.needsBody(match))) return this.deliver(matches, "more");
    this.scan.pass(orderOf(extra));
    this.deliver([...matches, extra], "unknown");
  }

  private match(owner: Owner, seq: number, size: number, bookId: number): OwnedMatch | Problem | Reclaimed | undefined {
    const { scan, trims } = owner;
    const { shards } = this.query;
    const book = scan.bookOf(bookId);
    if (book === undefined || (seq <= book.floor && !trims.failsRead(book))) return undefined;
    const origin = scan.timeline.origin(seq);
    const at = origin?.slot ?? seq;
    const place = scan.placeOf(at);
    const { shard } = scan;
    if (shard !== undefined && shards?.length && !shards.includes(shard)) return undefined;
    if (seq <= book.floor) return trimmed(book.name, undefined, book.floor);
    if (place === undefined || shard === undefined)
      return this.explainHole(owner, seq, book, this.context.head.droppedAt);
    return { seq, slot: at - place.first, time: origin?.time ?? place.time, size, count: 1, book, place, owner };
  }

  /** A record that the index lists is missing. That is fine only if its tags were trimmed, or the index lags. */
  private explainHole(
    { trims }: Owner,
    seq: number,
    book: BookRow,
    reclaimedAt: number,
  ): Problem | Reclaimed | undefined {
    if (reclaimedAt > this.scan.position) return { reclaimedAt };
    return book.hasTagFloors ? trims.tagLoss(seq, book, undefined) : fetchProblem("corrupt", { first: seq, slots: 1 });
  }

  /** Loads the matches' bodies into the page. `beyond` says whether further matches are known to follow. */
  private deliver(matches: OwnedMatch[], beyond: "more" | "end" | "unknown"): void {
    const { backward } = this.scan;
    const needs = needsOf(backward ? matches.toReversed() : matches);
    const bytes = needs.reduce((sum, need) => sum + need.bytes + 3 * need.slots.length, 32 + 8 * matches.length);
    if (matches.length > 0 && this.bytes + bytes + this.namesBytes(matches) > (this.query.onlyUpToBytes ?? Infinity)) {
      return this.giveUp();
    }
    this.out.reserve(beyond === "unknown" && this.out.count === 0 ? this.forecast(bytes, matches) : bytes);
    const isShare = (this.query.partition ?? this.query.key) !== undefined;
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
        if (this.hasSearchedEnough()) return this.finish(true, backward ? this.scan.before : this.scan.after);
        this.context.host.later(() => this.step());
      },
      { tenant: this.query.tenant, isShare },
    );
  }

  /** Whether a read by key should end its page here, with a cursor that says how far it has searched. */
  private hasSearchedEnough(): boolean {
    const { scan } = this;
    if (this.query.key === undefined || (scan instanceof LogScan && scan.isAhead)) return false;
    return scan.searched >= KEY_SEARCH_RECORDS || this.collidingBytes >= MAX_PAGE_BYTES;
  }

  private namesBytes(matches: OwnedMatch[]): number {
    return matches.reduce((sum, match, at) => sum + this.nameBytes(match, matches[at - 1]), 0);
  }

  /** Estimates the size of a page of several steps from its first step, since growing it would copy it each time. */
  private forecast(bytes: number, matches: Match[]): number {
    if (bytes <= FORECAST_BYTES) return bytes;
    const count = matches.reduce((sum, match) => sum + match.count, 0);
    const size = matches.reduce((sum, match) => sum + match.size, 0);
    return Math.ceil(bytes * Math.max(1, Math.min(this.limit / count, this.maxBytes / size + 1 / count) * 1.02));
  }

  /** Copies the matches into the page. Gives true if the page filled up before the last living one. */
  private write(matches: OwnedMatch[], pieces: (Piece | Problem)[], needs: BodyNeed[]): boolean | Problem | Reclaimed {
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
        this.add(match, piece.body, piece.offsets[slot]!, piece.offsets[slot + match.count]!);
      }
    }
    return false;
  }

  private add(match: OwnedMatch, body: Uint8Array, start: number, end: number): void {
    const { seq, time, book, count, place, owner } = match;
    const order = orderOf(match);
    if (order === seq) this.out.add(seq, time, book.name, body, start, end, count, owner.name);
    else this.out.add(order, place.time, book.name, body, start, end, count, owner.name, { seq, time });
    this.bytes += match.size + this.nameBytes(match, this.lastMatch);
    this.lastMatch = match;
    this.lastDelivered = order + count - 1;
  }

  /** `undefined` for a record that the read may pass over: a dead one, or one of another key. */
  private checkRecord(
    { seq, size, book, owner }: OwnedMatch,
    piece: Piece,
    slot: number,
  ): "alive" | Problem | Reclaimed | undefined {
    if (piece.isHole(slot)) return this.explainHole(owner, seq, book, piece.reclaimedAt);
    if (this.query.key !== undefined && piece.keyAt(slot) !== this.query.key) {
      this.collidingBytes += size;
      return undefined;
    }
    const tags = book.hasTagFloors ? piece.tagsAt(slot) : undefined;
    return tags !== undefined && owner.trims.isTrimmedByTags(seq, book, tags)
      ? owner.trims.tagLoss(seq, book, tags)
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

  private finish(more: boolean, cursor: number = this.cursor(more)): void {
    const { out } = this;
    const { position, backward } = this.scan;
    const hasTenants = this.owner === undefined || undefined;
    const records = out.finish();
    this.done({ cursor, position, more, backward, count: out.count, records, hasTenants });
  }

  private cursor(more: boolean): number {
    const { after, before, backward } = this.scan;
    if (more) return this.lastDelivered;
    if (backward) return Math.min(before, after + 1);
    return Math.max(this.query.after ?? 0, before - 1);
  }
}

/** The seq that a page gives the record. Across tenants an imported record has that of its slot, which is unique. */
function orderOf({ owner, seq, place, slot }: OwnedMatch): number {
  return owner.name === undefined ? seq : place.first + slot;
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
