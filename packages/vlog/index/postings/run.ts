import { firstRow, type IndexStore } from "../store/store.ts";
import { blockKey, type PostingChunk, decodeChunks, decodePostings, runPrefix, scanChunk } from "./block.ts";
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

  /** Every chunk in order, from the block where `stream` would be. It holds no cursor open, so it may be paused. */
  *chunks(stream: string = ""): Generator<PostingChunk, undefined> {
    for (let from = runPrefix(this.id) + stream; ;) {
      const row = firstRow(this.store, from, runPrefix(this.id + 1));
      if (row === undefined) return;
      from = `${row.key}\0`;
      yield* decodeChunks(row.value);
    }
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

/** Merges the chunks of consecutive runs. Within a stream, an older run's chunks come before a newer run's. */
export function* mergeChunks(runs: readonly Run[], from: string = ""): Generator<PostingChunk, undefined> {
  const sources = runs.map((run) => run.chunks(from));
  const heads = sources.map((source) => source.next().value);
  for (;;) {
    let least = -1;
    for (let index = 0; index < heads.length; index++) {
      if (heads[index] !== undefined && (least < 0 || heads[index]!.stream < heads[least]!.stream)) least = index;
    }
    if (least < 0) return;
    yield heads[least]!;
    heads[least] = sources[least]!.next().value;
  }
}
