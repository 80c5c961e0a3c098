import { countWhile } from "../../../primitives/bisect.ts";
import { ByteReader, NO_BYTES } from "../../../wire/bytes.ts";
import { firstRow, type IndexStore } from "../store/store.ts";
import { blockKey, ChunkView, decodeChunks, decodePostings, runPrefix, scanChunk } from "./block.ts";
import type { BloomFilter } from "./bloom-filter.ts";
import type { Posting, PostingSource, StreamRange, PostingVisitor } from "./posting.ts";

export interface RunInfo {
  id: number;
  /** How many merges its postings have been through. */
  level: number;
  firstSeq: number;
  lastSeq: number;
}

const RECENT_BLOCKS = 8;

/** The postings of one range of the log, as sorted blocks that never change. */
export class Run implements PostingSource, RunInfo {
  readonly id: number;
  readonly level: number;
  readonly firstSeq: number;
  readonly lastSeq: number;
  private readonly store: IndexStore;
  private readonly filter: BloomFilter | undefined;
  /** The first blocks of the latest forward scans. Each answers a range of keys, so `lru-cache` cannot hold them. */
  private readonly recent: { from: string; key: string; block: Uint8Array }[] = [];

  constructor(store: IndexStore, info: RunInfo, filter?: BloomFilter) {
    this.filter = filter;
    this.store = store;
    this.id = info.id;
    this.level = info.level;
    this.firstSeq = info.firstSeq;
    this.lastSeq = info.lastSeq;
  }

  scan(range: StreamRange, visit: PostingVisitor): boolean {
    const { stream, after, before, backward } = range;
    if (this.filter?.mayHave(stream) === false) return true;
    const lowest = blockKey(this.id, stream, after + 1);
    const highest = blockKey(this.id, stream, Math.min(before - 1, this.lastSeq));
    let wantsMore = true;
    const take = (block: Uint8Array): boolean => (wantsMore = scanBlock(block, range, visit));
    // A block is keyed by its last posting, so the one that holds the end of the range has a key at or past it.
    if (!backward) {
      this.scanBlocks(lowest, (key, block) => take(block) && key < highest);
      return wantsMore;
    }
    this.store.scan(highest, runPrefix(this.id + 1), (_key, block) => take(block) && false);
    if (!wantsMore) return false;
    this.store.scan(highest, runPrefix(this.id), (key, block) => key === highest || (key >= lowest && take(block)));
    return wantsMore;
  }

  /** A reader's next scan usually begins in the same block, and seeking it in the store would double a small read. */
  private scanBlocks(from: string, visit: (key: string, block: Uint8Array) => boolean): void {
    const { recent } = this;
    const known = recent.find((each) => each.from <= from && from <= each.key);
    if (known !== undefined && !visit(known.key, known.block)) return;
    let isNew = known === undefined;
    this.store.scan(known === undefined ? from : `${known.key}\0`, runPrefix(this.id + 1), (key, block) => {
      if (isNew && recent.unshift({ from, key, block }) > RECENT_BLOCKS) recent.pop();
      isNew = false;
      return visit(key, block);
    });
  }
}

function scanBlock(block: Uint8Array, range: StreamRange, visit: PostingVisitor): boolean {
  const { stream, after, before, backward } = range;
  const chunks = decodeChunks(block, stream).filter(({ first, last }) => last > after && first < before);
  if (!backward) return chunks.every((chunk) => scanChunk(chunk, after, before, visit));
  const take = ({ seq, size, keyHash, book }: Posting): boolean =>
    seq <= after || seq >= before || visit(seq, size, keyHash, book);
  return chunks.reverse().every((chunk) => decodePostings(chunk).reverse().every(take));
}

/** Goes through a run's chunks in order. It holds no cursor of the store open, so it may be paused. */
class RunCursor {
  readonly chunk: ChunkView = new ChunkView();
  readonly age: number;
  private readonly store: IndexStore;
  private readonly end: string;
  private from: string;
  private reader: ByteReader = new ByteReader(NO_BYTES);

  /** It starts at the block where `stream` would be. An older run has a higher `age`. */
  constructor(store: IndexStore, run: number, stream: string, age: number) {
    this.store = store;
    this.from = runPrefix(run) + stream;
    this.end = runPrefix(run + 1);
    this.age = age;
  }

  /** Returns false at the run's end. */
  advance(): boolean {
    if (this.reader.done) {
      const row = firstRow(this.store, this.from, this.end);
      if (row === undefined) return false;
      this.from = `${row.key}\0`;
      // A plain view, so that the code which reads chunks meets one kind of array.
      this.reader = new ByteReader(new Uint8Array(row.value.buffer, row.value.byteOffset, row.value.length));
    }
    this.chunk.read(this.reader);
    return true;
  }

  isBefore({ chunk, age }: RunCursor): boolean {
    return (this.chunk.compareStream(chunk.bytes, chunk.streamStart, chunk.streamEnd) || age - this.age) < 0;
  }
}

/** Merges the chunks of consecutive runs. Within a stream, an older run's chunks come before a newer run's. */
export function* mergeChunks(store: IndexStore, runs: readonly Run[], from: string = ""): Generator<ChunkView, void> {
  // The cursor with the least chunk is last.
  const cursors: RunCursor[] = [];
  for (const [at, { id }] of runs.entries()) advanceInto(cursors, new RunCursor(store, id, from, runs.length - at));
  for (let least = cursors.pop(); least !== undefined; least = cursors.pop()) {
    yield least.chunk;
    advanceInto(cursors, least);
  }
}

function advanceInto(cursors: RunCursor[], cursor: RunCursor): void {
  if (!cursor.advance()) return;
  const place = countWhile(cursors.length, (at) => cursor.isBefore(cursors[at]!));
  for (let at = cursors.push(cursor) - 1; at > place; at--) cursors[at] = cursors[at - 1]!;
  cursors[place] = cursor;
}
