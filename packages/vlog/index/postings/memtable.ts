import { countWhile } from "../../../primitives/bisect.ts";
import { ByteWriter } from "../../../wire/bytes.ts";
import {
  idOfKey,
  isBookStream,
  isTenantStream,
  parentOfStream,
  streamKey,
  streamOfTag,
  tagOfStream,
} from "../store/keys.ts";
import { type PostingChunk, CHUNK_BYTES, writePosting } from "./block.ts";
import type { Posting, PostingSource, StreamRange, PostingVisitor } from "./posting.ts";

/** A row's columns are its seq, size, key hash, book and link. */
const COLUMNS = 5;
/**
 * The link column chains a book's rows backwards, by ranges of consecutive rows. A range's first row holds the book's
 * previous row. If the range has several rows, its last holds minus their count. So listing a busy book takes one step
 * for each range, and not one for each of a million rows.
 */
const LINK = 4;
const NO_ROW = -1;
/** Rows are allocated in pages, since copying them all into a larger array would block requests. */
const PAGE_BITS = 10;
const PAGE_MASK = (1 << PAGE_BITS) - 1;

/** The most keys that `sortedLazily` sorts without first splitting them. */
const SORTED_AT_ONCE = 8192;

/** Ranges of consecutive rows, as pairs: a range's first row, and the row after its last. */
type Ranges = number[];

/**
 * The newest postings, which are not in a run yet. A record is a row of numbers, and a stream is a list of rows. A
 * book's rows are only chained, and are listed when read, so an append to one of many books touches little memory.
 */
export class Memtable implements PostingSource {
  records: number = 0;
  postings: number = 0;
  firstSeq: number = Infinity;
  lastSeq: number = 0;
  private readonly pages: Float64Array[] = [];
  private readonly spare: Float64Array[];
  /** Each book's last row, by tenant and book. */
  private readonly books: Map<number, Map<number, number>> = new Map();
  private bookCount: number = 0;
  /** For each book's stream that has been read, its rows as of the last read. */
  private readonly listed: Map<string, Ranges> = new Map();
  /**
   * The streams of tenants and of tags, by parent stream and then by tag, so that posting builds no key. A single row
   * is kept as a number and not as a list, since most tags have one record.
   */
  private readonly streams: Map<string, Map<string, number | Ranges>> = new Map();
  private otherCount: number = 0;

  /** `spare` is a pool of pages to reuse, which successive memtables share. */
  constructor(spare: Float64Array[]) {
    this.spare = spare;
  }

  get streamCount(): number {
    return this.otherCount + this.bookCount;
  }

  /** Adds a record's row. `post` and `postToBook` then put it into streams. Seqs must rise within a stream. */
  add(seq: number, size: number, keyHash: number, book: number): void {
    const row = this.records++;
    const at = COLUMNS * (row & PAGE_MASK);
    if (at === 0) this.pages.push(this.spare.pop() ?? new Float64Array(COLUMNS << PAGE_BITS));
    const page = this.pages[row >>> PAGE_BITS]!;
    if (seq < this.firstSeq) this.firstSeq = seq;
    if (seq > this.lastSeq) this.lastSeq = seq;
    page[at] = seq;
    page[at + 1] = size;
    page[at + 2] = keyHash;
    page[at + 3] = book;
  }

  /** Returns the pages to the pool once they are flushed. As garbage they would soon force a full collection. */
  retire(): void {
    this.spare.length = 0;
    for (const page of this.pages.splice(0)) this.spare.push(page);
  }

  /** Puts the last `count` records into their book's stream. */
  postToBook(tenant: number, book: number, count: number): void {
    let lastRows = this.books.get(tenant);
    if (lastRows === undefined) this.books.set(tenant, (lastRows = new Map()));
    const end = this.records;
    let start = end - count;
    const earlier = lastRows.get(book) ?? NO_ROW;
    if (earlier === NO_ROW) this.bookCount++;
    if (earlier !== NO_ROW && earlier === start - 1) start = this.startOf(earlier);
    else this.link(start, earlier);
    if (end - start > 1) this.link(end - 1, start - end);
    lastRows.set(book, end - 1);
    this.postings += count;
  }

  /** Puts the last `count` records into the stream of a tag, or with the tag "" into that of the whole tenant. */
  post(parent: string, tag: string, count: number = 1): void {
    let tags = this.streams.get(parent);
    if (tags === undefined) this.streams.set(parent, (tags = new Map()));
    const end = this.records;
    const start = end - count;
    const known = tags.get(tag);
    this.postings += count;
    if (known === undefined) {
      this.otherCount++;
      tags.set(tag, count === 1 ? start : [start, end]);
    } else if (typeof known === "number") tags.set(tag, [known, known + 1, start, end]);
    else if (known[known.length - 1] === start) known[known.length - 1] = end;
    else known.push(start, end);
  }

  scan({ stream, after, before, backward }: StreamRange, visit: PostingVisitor): boolean {
    const ranges = this.rangesOf(stream);
    const [low, high] = [this.rowPast(ranges, after), this.rowPast(ranges, before - 1)];
    const first = 2 * countWhile(ranges.length / 2, (range) => ranges[2 * range + 1]! <= low);
    const last = 2 * countWhile(ranges.length / 2, (range) => ranges[2 * range]! < high) - 2;
    for (let step = 0; step <= last - first; step += 2) {
      const at = backward ? last - step : first + step;
      if (!this.visitRows(Math.max(ranges[at]!, low), Math.min(ranges[at + 1]!, high), backward, visit)) return false;
    }
    return true;
  }

  /** The stream's last posting with a seq below `before`. */
  last(stream: string, before: number): Posting | undefined {
    const row = this.lastRowOf(stream);
    if (row === undefined) return undefined;
    let found: Posting | undefined;
    const take: PostingVisitor = (seq, size, keyHash, book) => !(found = { seq, size, keyHash, book });
    if (this.seqOf(row) < before) this.visitRows(row, row + 1, true, take);
    else this.scan({ stream, after: 0, before, backward: true }, take);
    return found;
  }

  /** The seq of a tag's last posting, or 0. */
  lastOfTag(parent: string, tag: string): number {
    const rows = this.streams.get(parent)?.get(tag);
    return rows === undefined ? 0 : this.seqOf(lastOf(rows));
  }

  /** One tenant's streams, each with its last seq. */
  *ends(tenant: number): Generator<[stream: string, last: number]> {
    for (const [parent, tags] of this.streams) {
      if (idOfKey(parent, 0) !== tenant) continue;
      for (const [tag, rows] of tags) yield [streamOfTag(parent, tag), this.seqOf(lastOf(rows))];
    }
    for (const [book, row] of this.books.get(tenant) ?? []) yield [streamKey(tenant, book), this.seqOf(row)];
  }

  /** All postings, sorted as a run needs them. A chunk's bytes are valid until the next chunk is asked for. */
  *chunks(): Generator<PostingChunk> {
    const out = new ByteWriter(2 * CHUNK_BYTES);
    for (const [stream, ranges] of this.inOrder()) {
      const cursor = { at: 0, row: ranges[0]! };
      while (cursor.at < ranges.length) yield this.encode(out, stream, ranges, cursor);
    }
  }

  private *inOrder(): Generator<[stream: string, ranges: Ranges]> {
    const others = this.othersInOrder();
    let next = others.next();
    for (const tenant of Uint32Array.from(this.books.keys()).sort()) {
      const lastRows = this.books.get(tenant)!;
      for (const book of Uint32Array.from(lastRows.keys()).sort()) {
        const stream = streamKey(tenant, book);
        for (; !next.done && next.value < stream; next = others.next()) yield [next.value, this.rangesOf(next.value)];
        yield [stream, this.chain(lastRows.get(book)!, 0)];
      }
    }
    for (; !next.done; next = others.next()) yield [next.value, this.rangesOf(next.value)];
  }

  private *othersInOrder(): Generator<string, void> {
    for (const parent of sortedLazily([...this.streams.keys()]))
      yield* sortedLazily(Array.from(this.streams.get(parent)!.keys(), (tag) => streamOfTag(parent, tag)));
  }

  /** Encodes one chunk from the row at `cursor` on, and moves `cursor` past it. */
  private encode(out: ByteWriter, stream: string, ranges: Ranges, cursor: { at: number; row: number }): PostingChunk {
    const withBook = isTenantStream(stream);
    let { at, row } = cursor;
    const first = this.seqOf(row);
    let last = first;
    for (out.length = 0; at < ranges.length && out.length < CHUNK_BYTES;) {
      const page = this.pages[row >>> PAGE_BITS]!;
      const column = COLUMNS * (row & PAGE_MASK);
      if (out.length > 0) out.varint(page[column]! - last);
      last = page[column]!;
      writePosting(out, page[column + 1]!, page[column + 2]!, withBook ? page[column + 3]! : undefined);
      if (++row === ranges[at + 1] && (at += 2) < ranges.length) row = ranges[at]!;
    }
    cursor.at = at;
    cursor.row = row;
    return { stream, first, last, postings: out.view() };
  }

  private visitRows(start: number, end: number, backward: boolean, visit: PostingVisitor): boolean {
    for (let step = 0; step < end - start; step++) {
      const row = backward ? end - 1 - step : start + step;
      const page = this.pages[row >>> PAGE_BITS]!;
      const at = COLUMNS * (row & PAGE_MASK);
      if (!visit(page[at]!, page[at + 1]!, page[at + 2]!, page[at + 3]!)) return false;
    }
    return true;
  }

  private seqOf(row: number): number {
    return this.pages[row >>> PAGE_BITS]![COLUMNS * (row & PAGE_MASK)]!;
  }

  private lastRowOf(stream: string): number | undefined {
    if (isBookStream(stream)) return this.books.get(idOfKey(stream, 0))?.get(idOfKey(stream, 4));
    const rows = this.rowsOf(stream);
    return rows === undefined ? undefined : lastOf(rows);
  }

  private rowsOf(stream: string): number | Ranges | undefined {
    return this.streams.get(parentOfStream(stream))?.get(tagOfStream(stream));
  }

  /** Follows a book's links back from row `last`, and returns its rows from `from` on. */
  private chain(last: number, from: number): Ranges {
    const backward: number[] = [];
    for (let row = last; row >= from;) {
      const start = this.startOf(row);
      backward.push(row + 1, Math.max(start, from));
      row = this.linkOf(start);
    }
    return backward.reverse();
  }

  /** The first row of the range that ends with the row `last`. */
  private startOf(last: number): number {
    const link = this.linkOf(last);
    return link < NO_ROW ? last + 1 + link : last;
  }

  private linkOf(row: number): number {
    return this.pages[row >>> PAGE_BITS]![COLUMNS * (row & PAGE_MASK) + LINK]! | 0;
  }

  private link(row: number, link: number): void {
    this.pages[row >>> PAGE_BITS]![COLUMNS * (row & PAGE_MASK) + LINK] = link;
  }

  private rangesOfBook(stream: string): Ranges {
    const last = this.lastRowOf(stream);
    if (last === undefined) return [];
    let ranges = this.listed.get(stream);
    if (ranges === undefined) this.listed.set(stream, (ranges = []));
    const listedTo = ranges.at(-1) ?? 0;
    if (last >= listedTo) for (const row of this.chain(last, listedTo)) ranges.push(row);
    return ranges;
  }

  private rangesOf(stream: string): Ranges {
    if (isBookStream(stream)) return this.rangesOfBook(stream);
    const known = this.rowsOf(stream) ?? [];
    return typeof known === "number" ? [known, known + 1] : known;
  }

  /** The first row in `ranges` whose seq is above `seq`. If there is none, a row number above them all. */
  private rowPast(ranges: Ranges, seq: number): number {
    const at = 2 * countWhile(ranges.length / 2, (range) => this.seqOf(ranges[2 * range + 1]! - 1) <= seq);
    if (at === ranges.length) return this.records;
    const start = ranges[at]!;
    return start + countWhile(ranges[at + 1]! - start, (step) => this.seqOf(start + step) <= seq);
  }
}

function lastOf(rows: number | Ranges): number {
  return typeof rows === "number" ? rows : rows[rows.length - 1]! - 1;
}

/** A quicksort that does only the work that the next key needs, since sorting all at once would block requests. */
function* sortedLazily(keys: string[]): Generator<string, void> {
  const parts = [keys];
  for (let part = parts.pop(); part !== undefined; part = parts.pop()) {
    const stride = Math.ceil(part.length / 64);
    const sample = part.length > SORTED_AT_ONCE ? part.filter((_, at) => at % stride === 0).sort() : [];
    const pivot = sample[sample.length >> 1];
    const low = pivot === undefined ? [] : part.filter((key) => key < pivot);
    const high = pivot === undefined ? [] : part.filter((key) => key >= pivot);
    // A tenant can choose tags so that every split is uneven, which would take quadratic time.
    if (Math.min(low.length, high.length) <= part.length / 8) yield* part.sort();
    else parts.push(high, low);
  }
}
