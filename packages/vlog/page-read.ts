import type { Host } from "../log/ports.ts";
import type { LogState } from "../log/state.ts";

import type { Problem } from "../wire/errors.ts";
import { DEFAULT_PAGE_RECORDS, MAX_PAGE_BYTES } from "../wire/limits.ts";
import { HIDDEN_MARK } from "../wire/names.ts";
import { type Page, PageWriter } from "../wire/page.ts";
import { hashSeq, partitionOfHash } from "../wire/partition.ts";

import type { ReadRequest } from "../wire/requests.ts";
import { type Bodies, type Need, Piece, problemOf } from "./bodies.ts";
import { NO_KEY } from "./frame-header.ts";
import type { BookRow } from "./index/catalog.ts";
import { keyOfId, keyOfName, streamKey, WHOLE_TENANT } from "./index/keys.ts";
import type { LogIndex } from "./index/log-index.ts";
import { Timeline } from "./index/origins.ts";
import type { Place } from "./index/places.ts";
import type { Posting } from "./index/posting.ts";
import { noSuchBook, trimmed, trimmedElsewhere } from "./index/refusals.ts";

/** How many postings one step looks at before other work has a turn. */
const STEP_POSTINGS = 16_384;

export interface Query extends Omit<ReadRequest, "tenant" | "waitMs" | "position"> {
  tenant: number;
  /** Leaves other books out of a read across the tenant. */
  bookPrefix?: string | undefined;
}

export interface ReadScene {
  host: Host;
  index: LogIndex;
  bodies: Bodies;
  head: LogState;
}

interface Match {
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
  private readonly backward: boolean;
  private readonly position: number;
  private readonly timeline: Timeline;
  private readonly rewrites: number;
  private readonly limit: number;
  private readonly maxBytes: number;
  private readonly tags: string[] | undefined;
  private readonly out: PageWriter = new PageWriter();
  /** The one book, if the read has one. */
  private book: BookRow | undefined;
  /** For a read across the tenant: the books met so far, `undefined` for those that it leaves out. */
  private readonly books: Map<number, BookRow | undefined> = new Map();
  /** The floors of the one book's tags as the read began. A trim that lands during a fetch must not leave a gap. */
  private readonly floors: Map<string | undefined, number> = new Map();
  /** What is left to look at lies between these. */
  private after: number;
  private before: number;
  private lastDelivered: number = 0;
  private bytes: number = 0;
  private steps: number = 0;
  private place: Place | undefined;

  constructor(scene: ReadScene, query: Query, done: (page: PageOutcome) => void) {
    this.scene = scene;
    this.query = query;
    this.done = done;
    this.backward = query.direction === "backward";
    this.position = scene.index.position;
    this.rewrites = scene.index.postings.rewrites;
    this.limit = query.limit ?? DEFAULT_PAGE_RECORDS;
    this.maxBytes = Math.max(1, Math.min(query.maxBytes ?? MAX_PAGE_BYTES, MAX_PAGE_BYTES));
    this.tags = query.tags?.length ? [...new Set(query.tags)] : undefined;
    this.timeline = new Timeline(scene.index, query.tenant);
    const sinceSeq = query.since === undefined ? 0 : this.timeline.lastBefore(query.since, this.position);
    this.after = Math.max(query.after ?? 0, sinceSeq);
    this.before = Math.min(query.before ?? Infinity, this.position + 1);
  }

  start(): void {
    const { tenant, book: name } = this.query;
    if (name === undefined) {
      // Trimmed records that have left the index can no longer be met, so the highest floor stands for them all.
      const loss = this.failsOnTrimmed() ? this.scene.index.catalog.losses.get(keyOfId(tenant)) : undefined;
      if (loss === undefined || !this.startsWithin(loss.floor)) return this.step();
      const isShown = loss.book.startsWith(this.query.bookPrefix ?? "");
      return this.done(isShown ? trimmed(loss.book, undefined, loss.floor) : trimmedElsewhere(loss.floor));
    }
    const book = (this.book = this.scene.index.catalog.book(tenant, name));
    if (book === undefined) return this.done(noSuchBook(name));
    const floors = (this.tags ?? [undefined]).map((tag) => this.floorOf(book, tag));
    this.tags?.forEach((tag, index) => this.floors.set(tag, floors[index]!));
    // Of several tags, the lowest floor counts. Past it the pages of the others go on, and must be able to resume.
    const floor = Math.min(...floors);
    if (this.query.onTrimmed !== "skip" && this.startsWithin(floor)) {
      return this.done(trimmed(name, floor > book.floor ? this.tags![floors.indexOf(floor)] : undefined, floor));
    }
    this.after = Math.max(this.after, floor);
    this.step();
  }

  private startsWithin(floor: number): boolean {
    const { after = 0, before } = this.query;
    if (this.backward) return before !== undefined && floor > 0 && before <= floor;
    return after > 0 && this.after < floor;
  }

  private floorOf(book: BookRow, tag: string | undefined): number {
    return this.floors.get(tag) ?? this.scene.index.catalog.floorOf(this.query.tenant, book, tag && keyOfName(tag));
  }

  private isFull(count: number, bytes: number): boolean {
    return count >= this.limit || (count > 0 && bytes >= this.maxBytes);
  }

  /** Picks the next matches from the index, up to one more than fits, which shows that there are more. */
  private step(): void {
    const { index } = this.scene;
    if (index.postings.rewrites !== this.rewrites) return this.done({ reclaimedAt: index.position });
    // A read that has had to go round again is filtering, so it looks further each time.
    const wanted = (this.limit - this.out.count + 1) * (this.query.partition?.of ?? 1) * 4 ** this.steps++;
    const limit = Math.min(wanted, STEP_POSTINGS, Math.ceil(this.maxBytes / 64) * 4 ** this.steps);
    const postings = this.search(limit);
    const matches: Match[] = [];
    let bytes = this.bytes;
    let isAtEnd = postings.length < limit;
    for (const posting of postings) {
      const match = this.match(posting);
      if (match !== undefined && !("seq" in match)) return this.done(match);
      this.pass(posting.seq);
      if (match === undefined) continue;
      if (this.isFull(this.out.count + matches.length, bytes)) {
        // Where tags were trimmed, only the record itself tells whether it is alive.
        if (![match, ...matches].some(({ book }) => book.hasTagFloors)) return this.deliver(matches, "more");
        matches.push(match);
        isAtEnd = false;
        break;
      }
      matches.push(match);
      bytes += match.size;
    }
    this.deliver(matches, isAtEnd ? "end" : "unknown");
  }

  private search(limit: number): Posting[] {
    const { after, before, backward } = this;
    const lists = (this.tags ?? [""]).map((tag) => {
      const stream = streamKey(this.query.tenant, this.book?.id ?? WHOLE_TENANT, keyOfName(tag));
      return this.scene.index.postings.search({ stream, after, before, backward, limit });
    });
    if (lists.length === 1) return lists[0]!;
    const merged = lists.flat().sort((a, b) => (backward ? b.seq - a.seq : a.seq - b.seq));
    return merged.filter((posting, index) => posting.seq !== merged[index - 1]?.seq).slice(0, limit);
  }

  private pass(seq: number): void {
    if (this.backward) this.before = seq;
    else this.after = seq;
  }

  private match({ seq, size, keyHash, book: bookId }: Posting): Match | Problem | Overtaken | undefined {
    const { partition, shards } = this.query;
    if (partition && partitionOfHash(keyHash === NO_KEY ? hashSeq(seq) : keyHash, partition.of) !== partition.index) {
      return undefined;
    }
    const book = this.book ?? this.bookOf(bookId);
    if (book === undefined) return undefined;
    if (seq <= book.floor && !this.failsOnTrimmed()) return undefined;
    const { place: last } = this;
    const origin = this.timeline.origin(seq);
    const at = origin?.slot ?? seq;
    const place = last && at >= last.first && at < last.first + last.slots ? last : this.scene.index.places.of(at);
    this.place = place;
    const { head } = this.scene;
    const shard = place && head.segments.get(place.segment)?.shard;
    if (shard !== undefined && shards?.length && !shards.includes(shard)) return undefined;
    if (seq <= book.floor) return trimmed(book.name, undefined, book.floor);
    if (place === undefined || shard === undefined) return this.explainHole(seq, book, head.droppedAt);
    return { seq, slot: at - place.first, time: origin?.time ?? place.time, size, book, place };
  }

  /** Of the records that the index still lists, only one whose tags were all trimmed may be gone. */
  private explainHole(seq: number, book: BookRow, reclaimedAt: number): Problem | Overtaken | undefined {
    if (reclaimedAt > this.position) return { reclaimedAt };
    if (!book.hasTagFloors) return problemOf("corrupt", { first: seq, slots: 1 });
    return this.failsOnTrimmed() && this.tags !== undefined ? trimmed(book.name, this.tags[0], seq) : undefined;
  }

  /** Across a tenant, each book has its own floor, so a read fails only on meeting a record that it would have had. */
  private failsOnTrimmed(): boolean {
    const { book, onTrimmed, after = 0, before } = this.query;
    return book === undefined && onTrimmed === "fail" && (this.backward ? before !== undefined : after > 0);
  }

  private bookOf(id: number): BookRow | undefined {
    if (this.books.has(id)) return this.books.get(id);
    const book = this.scene.index.catalog.bookById(this.query.tenant, id);
    const isShown =
      book?.name.startsWith(this.query.bookPrefix ?? "") && (this.query.hidden || !book.name.includes(HIDDEN_MARK));
    this.books.set(id, isShown ? book : undefined);
    return this.books.get(id);
  }

  private deliver(matches: Match[], beyond: "more" | "end" | "unknown"): void {
    const needs = needsOf(this.backward ? matches.toReversed() : matches);
    this.out.reserve(needs.reduce((sum, need) => sum + need.bytes + 8 * need.slots.length, 32));
    this.scene.bodies.load(needs, (pieces) => {
      const cut = this.write(
        matches,
        this.backward ? pieces.reverse() : pieces,
        this.backward ? needs.reverse() : needs,
      );
      if (typeof cut === "object") return this.done(cut);
      if (cut || beyond !== "unknown") return this.finish(cut || beyond === "more");
      this.books.clear();
      this.scene.host.later(() => this.step());
    });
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
        const slot = piece.isWhole ? match.slot : this.backward ? count - 1 - step : step;
        const [start, end] = [offsets[slot]!, offsets[slot + 1]!];
        if (piece.isHole(slot)) {
          const outcome = this.explainHole(seq, book, piece.reclaimedAt);
          if (outcome === undefined) continue;
          return outcome;
        }
        const cause = book.hasTagFloors ? this.trimOf(seq, book, piece.tagsAt(slot)!) : undefined;
        if (cause !== undefined && this.failsOnTrimmed() && this.tags !== undefined) return cause;
        if (cause !== undefined) continue;
        if (this.isFull(this.out.count, this.bytes)) return true;
        this.out.add(seq, match.time, book.name, body, start, end);
        this.bytes += size;
        this.lastDelivered = seq;
      }
    }
    return false;
  }

  /** A record has left a read once all the tags by which it would be found are trimmed past it. */
  private trimOf(seq: number, book: BookRow, all: string[]): Problem | undefined {
    const tags = all.filter((tag) => this.tags?.includes(tag) ?? true);
    if (tags.length === 0 || tags.some((tag) => seq > this.floorOf(book, tag))) return undefined;
    return trimmed(book.name, tags[0], this.floorOf(book, tags[0]));
  }

  private finish(more: boolean): void {
    const { out, position, backward } = this;
    this.done({ cursor: this.cursor(more), position, more, backward, count: out.count, records: out.finish() });
  }

  private cursor(more: boolean): number {
    if (more) return this.lastDelivered;
    if (this.backward) return Math.min(this.before, this.after + 1);
    return Math.max(this.query.after ?? 0, this.before - 1);
  }
}

/** Groups matches, in rising order, by their batch. */
function needsOf(matches: Match[]): Need[] {
  const needs: Need[] = [];
  for (const { slot, size, place } of matches) {
    if (needs.at(-1)?.place.first !== place.first) needs.push({ place, slots: [], bytes: 0 });
    const need = needs.at(-1)!;
    need.slots.push(slot);
    need.bytes += size;
  }
  return needs;
}
