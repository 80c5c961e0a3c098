import { countWhile } from "../../../primitives/bisect.ts";
import { ByteWriter } from "../../../wire/bytes.ts";
import { idOfKey, streamKey, tagOfStream, WHOLE_TENANT, writeStream } from "../store/keys.ts";
import { CHUNK_BYTES, ChunkView, writePosting } from "./block.ts";
import { NO_ROW, PagedRows } from "./paged-rows.ts";
import { NO_KEY, type Posting, type PostingSource, type PostingVisitor, type StreamRange } from "./posting.ts";
import { sortedByKey } from "./sliced-sort.ts";
import { StreamTable } from "./stream-table.ts";
import { NO_TAG, TagNumbers } from "./tag-numbers.ts";

/** The columns of a record. `SIZE` is twice its size, plus 1 if it has a key. */
const SEQ_LOW = 0;
const SEQ_HIGH = 1;
const SIZE = 2;
const KEY_HASH = 3;
const BOOK = 4;
const RECORD_COLUMNS = 5;

/** The columns of a range of consecutive records in one stream: the first, the one after the last, and a link. */
const START = 0;
const END = 1;
const PREVIOUS = 2;
const RANGE_COLUMNS = 3;
/** A pending tag has a row among the ranges, with its record at `START` and its number here. */
const PENDING_TAG = END;

/** The most pending tags of one tenant. It bounds the work that a read may have to do first. */
const MOST_PENDING = 1024;
/** A range is extended only if it is among the last this many. Looking at an older one would miss the cache. */
const NEAR_RANGES = 64;
/** This many bytes of tags take about as much memory as a stream does. */
const TAG_BYTES_A_STREAM = 32;
/** Typical sizes in a run. */
const POSTING_BYTES = 6;
const CHUNK_HEAD_BYTES = 24;

/** A stream's ranges, oldest first, as pairs: a range's first record, and the one after its last. */
type Ranges = number[];

/** The pages that successive memtables reuse. */
export interface SparePages {
  rows: Uint32Array[];
  ranges: Uint32Array[];
}

class TenantPostings {
  readonly streams: StreamTable = new StreamTable();
  /** The chain of tags that are not in their streams yet. */
  lastPending: number = NO_ROW;
  pending: number = 0;
}

/**
 * The newest postings, which are not in a run yet. A record is a row of numbers, and a stream is a chain of ranges of
 * those rows. The chain is listed only when it is read, so a posting allocates nothing and touches little memory.
 *
 * A record's tags are at first only pending. They enter their streams together with others of the tenant: when a tag is
 * read, when there are many, or at the flush. Entering each at once would miss the processor's caches at every step,
 * since successive records belong to different tenants.
 */
export class Memtable implements PostingSource {
  postings: number = 0;
  firstSeq: number = Infinity;
  lastSeq: number = 0;
  private readonly rows: PagedRows;
  private readonly ranges: PagedRows;
  private readonly tags: TagNumbers = new TagNumbers();
  private readonly tenants: Map<number, TenantPostings> = new Map();
  /** A pending tag counts as one. */
  private streams: number = 0;
  /** For each stream that has been read, its ranges as of the last read. */
  private readonly listed: Map<string, Ranges> = new Map();

  constructor(spare: SparePages) {
    this.rows = new PagedRows(RECORD_COLUMNS, spare.rows);
    this.ranges = new PagedRows(RANGE_COLUMNS, spare.ranges);
  }

  get records(): number {
    return this.rows.count;
  }

  /** The count of streams, or more if their tags are long. */
  get streamWeight(): number {
    return Math.max(this.streams, this.tags.bytes / TAG_BYTES_A_STREAM);
  }

  /** Roughly the size of the run that it will make. */
  get runBytes(): number {
    return POSTING_BYTES * this.postings + CHUNK_HEAD_BYTES * this.streamWeight;
  }

  /** Adds a record's row. `post` and `postTag` then put it into streams. Seqs must rise within a stream. */
  add(seq: number, size: number, keyHash: number, book: number): void {
    const { rows } = this;
    const row = rows.add();
    if (seq < this.firstSeq) this.firstSeq = seq;
    if (seq > this.lastSeq) this.lastSeq = seq;
    const page = rows.pageOf(row);
    const at = rows.offsetOf(row);
    page[at + SEQ_LOW] = seq;
    page[at + SEQ_HIGH] = seq / 2 ** 32;
    page[at + SIZE] = 2 * size + (keyHash === NO_KEY ? 0 : 1);
    page[at + KEY_HASH] = keyHash;
    page[at + BOOK] = book;
  }

  /** Puts the last `count` records into the stream of a book, or with `WHOLE_TENANT` into that of the tenant. */
  post(tenant: number, book: number, count: number): void {
    const { streams } = this.postingsOf(tenant);
    const end = this.rows.count + 1;
    this.postings += count;
    streams.reserve(1);
    this.extend(streams, book, NO_TAG, end - count, end);
  }

  /** Puts the last record into the streams of a tag, in its book and in its tenant. `tag` is a byte text. */
  postTag(tenant: number, tag: string): void {
    const own = this.postingsOf(tenant);
    own.lastPending = this.link(this.rows.count, this.tags.add(tag), own.lastPending);
    this.postings += 2;
    this.streams++;
    if (++own.pending === MOST_PENDING) this.enterTags(own);
  }

  /** Call this once it is flushed, to have its pages reused. */
  retire(): void {
    this.rows.retire();
    this.ranges.retire();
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
    const range = this.lastRangeOfStream(stream);
    if (range === NO_ROW) return undefined;
    const row = this.lastRowOf(range);
    let found: Posting | undefined;
    const take: PostingVisitor = (seq, size, keyHash, book) => !(found = { seq, size, keyHash, book });
    if (this.seqOf(row) < before) this.visitRows(row, row + 1, true, take);
    else this.scan({ stream, after: 0, before, backward: true }, take);
    return found;
  }

  /** The seq of a tag's last posting in a book, or 0. */
  lastOfTag(tenant: number, book: number, tag: string): number {
    const range = this.lastRangeOf(tenant, book, tag);
    return range === NO_ROW ? 0 : this.seqOf(this.lastRowOf(range));
  }

  /** One tenant's streams, each with its last seq. */
  *ends(tenant: number): Generator<[stream: string, last: number]> {
    const own = this.tenants.get(tenant);
    if (own === undefined) return;
    const streams = this.enterTags(own);
    for (const slot of streams.takenSlots()) {
      const stream = streamKey(tenant, streams.bookAt(slot), this.tags.tags[streams.tagAt(slot)]);
      yield [stream, this.seqOf(this.lastRowOf(streams.lastRangeAt(slot)))];
    }
  }

  /** All postings, sorted as a run needs them. It gives `undefined` for each slice of the sorting. */
  *chunks(): Generator<ChunkView | undefined, void> {
    const tagRanks = yield* this.tags.ranks();
    const tenants = yield* sortedByKey(new Uint32Array(this.tenants.keys()), (tenant) => tenant);
    const [chunk, out] = [new ChunkView(), new ByteWriter(2 * CHUNK_BYTES)];
    const left: number[] = [];
    for (const tenant of tenants) {
      const streams = this.enterTags(this.tenants.get(tenant)!);
      const slots = yield* streams.sortedSlots(tagRanks);
      for (let at = 0; at < slots.length; at++) {
        const slot = slots[at]!;
        const book = streams.bookAt(slot);
        out.length = 0;
        writeStream(out, tenant, book, this.tags.tags[streams.tagAt(slot)]!);
        chunk.streamEnd = out.length;
        this.pushRanges(left, streams.lastRangeAt(slot), 0);
        while (left.length > 0) yield this.encode(chunk, out, left, book === WHOLE_TENANT);
      }
    }
  }

  /** Takes one chunk's records off the stack `left`, and encodes them in `out`, after the stream's key. */
  private encode(chunk: ChunkView, out: ByteWriter, left: number[], withBook: boolean): ChunkView {
    const { rows } = this;
    const start = (out.length = chunk.streamEnd);
    const first = this.seqOf(left[left.length - 1]!);
    let last = first;
    while (left.length > 0 && out.length < start + CHUNK_BYTES) {
      let row = left.pop()!;
      const end = left.pop()!;
      for (; row < end && out.length < start + CHUNK_BYTES; row++) {
        const page = rows.pageOf(row);
        const at = rows.offsetOf(row);
        const seq = seqAt(page, at);
        if (out.length > start) out.varint(seq - last);
        last = seq;
        writePosting(out, page[at + SIZE]! >>> 1, keyHashAt(page, at), withBook ? page[at + BOOK]! : undefined);
      }
      if (row < end) left.push(end, row);
    }
    chunk.bytes = out.bytes;
    chunk.first = first;
    chunk.last = last;
    chunk.postingsStart = start;
    chunk.postingsEnd = out.length;
    return chunk;
  }

  private postingsOf(tenant: number): TenantPostings {
    let own = this.tenants.get(tenant);
    if (own === undefined) this.tenants.set(tenant, (own = new TenantPostings()));
    return own;
  }

  /** Puts a tenant's pending tags into their streams, oldest first, and returns those. */
  private enterTags(own: TenantPostings): StreamTable {
    const { ranges } = this;
    const { streams } = own;
    if (own.pending === 0) return streams;
    const pending: number[] = [];
    for (let at = own.lastPending; at !== NO_ROW; at = ranges.get(at, PREVIOUS)) pending.push(at);
    this.streams -= own.pending;
    streams.reserve(2 * own.pending);
    own.lastPending = NO_ROW;
    own.pending = 0;
    for (let at = pending.pop(); at !== undefined; at = pending.pop()) {
      const row = ranges.get(at, START);
      const tag = ranges.get(at, PENDING_TAG);
      this.extend(streams, this.rows.get(row, BOOK), tag, row, row + 1);
      this.extend(streams, WHOLE_TENANT, tag, row, row + 1);
    }
    return streams;
  }

  private extend(streams: StreamTable, book: number, tag: number, start: number, end: number): void {
    const slot = streams.slotOf(book, tag);
    const last = streams.lastRangeAt(slot);
    const { ranges } = this;
    if (last === NO_ROW) this.streams++;
    const continues = last !== NO_ROW && last > ranges.count - NEAR_RANGES && ranges.get(last, END) === start;
    if (continues) ranges.pageOf(last)[ranges.offsetOf(last) + END] = end;
    else streams.set(slot, book, tag, this.link(start, end, last));
  }

  private link(start: number, end: number, previous: number): number {
    const { ranges } = this;
    const range = ranges.add();
    const page = ranges.pageOf(range);
    const at = ranges.offsetOf(range);
    page[at + START] = start;
    page[at + END] = end;
    page[at + PREVIOUS] = previous;
    return range;
  }

  private visitRows(start: number, end: number, backward: boolean, visit: PostingVisitor): boolean {
    const { rows } = this;
    for (let step = 0; step < end - start; step++) {
      const row = backward ? end - 1 - step : start + step;
      const page = rows.pageOf(row);
      const at = rows.offsetOf(row);
      if (!visit(seqAt(page, at), page[at + SIZE]! >>> 1, keyHashAt(page, at), page[at + BOOK]!)) return false;
    }
    return true;
  }

  private lastRangeOfStream(stream: string): number {
    return this.lastRangeOf(idOfKey(stream, 0), idOfKey(stream, 4), tagOfStream(stream));
  }

  private lastRangeOf(tenant: number, book: number, tag: string): number {
    const own = this.tenants.get(tenant);
    const number = own && this.tags.find(tag);
    if (own === undefined || number === undefined) return NO_ROW;
    const streams = number === NO_TAG ? own.streams : this.enterTags(own);
    return streams.lastRangeAt(streams.slotOf(book, number));
  }

  private seqOf(row: number): number {
    return seqAt(this.rows.pageOf(row), this.rows.offsetOf(row));
  }

  private lastRowOf(range: number): number {
    return this.ranges.get(range, END) - 1;
  }

  /** Pushes a stream's ranges from the row `from` on, in reverse: the top of the stack is then its first row. */
  private pushRanges(stack: number[], lastRange: number, from: number): void {
    const { ranges } = this;
    for (let range = lastRange; range !== NO_ROW; range = ranges.get(range, PREVIOUS)) {
      const end = ranges.get(range, END);
      if (end <= from) return;
      stack.push(end, Math.max(ranges.get(range, START), from));
    }
  }

  private rangesOf(stream: string): Ranges {
    const lastRange = this.lastRangeOfStream(stream);
    if (lastRange === NO_ROW) return [];
    let ranges = this.listed.get(stream);
    if (ranges === undefined) this.listed.set(stream, (ranges = []));
    const added: number[] = [];
    this.pushRanges(added, lastRange, ranges.at(-1) ?? 0);
    while (added.length > 0) ranges.push(added.pop()!);
    return ranges;
  }

  /** The first row in `ranges` whose seq is above `seq`. If there is none, a row number above them all. */
  private rowPast(ranges: Ranges, seq: number): number {
    const at = 2 * countWhile(ranges.length / 2, (range) => this.seqOf(ranges[2 * range + 1]! - 1) <= seq);
    if (at === ranges.length) return this.records + 1;
    const start = ranges[at]!;
    return start + countWhile(ranges[at + 1]! - start, (step) => this.seqOf(start + step) <= seq);
  }
}

function seqAt(page: Uint32Array, at: number): number {
  return page[at + SEQ_HIGH]! * 2 ** 32 + page[at + SEQ_LOW]!;
}

function keyHashAt(page: Uint32Array, at: number): number {
  return page[at + SIZE]! & 1 ? page[at + KEY_HASH]! : NO_KEY;
}
