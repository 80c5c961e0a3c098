import type { Host } from "../../../log/ports.ts";
import { invariant } from "../../../primitives/invariant.ts";
import { idOfKey } from "../store/keys.ts";
import { firstRow, type IndexStore, type RowWrite } from "../store/store.ts";
import { BlockWriter, type ChunkView, type PostingChunk, runPrefix } from "./block.ts";
import { ErasedStretches } from "./erased-stretches.ts";
import { Memtable, type SparePages } from "./memtable.ts";
import type { Posting, PostingSource, Search, StreamRange, PostingVisitor } from "./posting.ts";
import { mergeChunks, Run, type RunInfo } from "./run.ts";

/** This many runs of one level are merged into one run of the next. */
const MERGE_WIDTH = 8;
/** Writing a run yields to the event loop after this many bytes of postings, so a read waits little for it. */
const SLICE_BYTES = 4 * 1024;
const BLOCKS_A_WRITE = 1024;
/** Writes are this many times smaller while several tenants are active. */
const SHARED_DIVISOR = 16;
/** A slice grows by this many times what the memtable has grown since the last, so that flushes and purges keep up. */
const CATCH_UP = 2;
/** The most that a slice grows to. A purge decodes what it writes, so its bytes take longer. */
const MOST_SLICE_BYTES = 256 * 1024;
const MOST_PURGE_SLICE_BYTES = 64 * 1024;
/** A slice of sorting takes about as long as writing this much. */
const SORT_SLICE_BYTES = 2048;
/** Smaller than `SHARED_DIVISOR`, so that old runs are removed faster than new ones are written. */
const SHARED_REMOVAL_DIVISOR = 8;

/** Returns what is to be kept of a chunk, if anything. */
type Sift = (chunk: PostingChunk) => PostingChunk | undefined;
type NewRun = Omit<RunInfo, "id">;

/**
 * Finds the seqs of each stream. It is a log-structured merge tree: new postings gather in a memtable, which a flush
 * writes as a sorted run. Runs cover consecutive ranges of the log, and are merged in the background. So every write is
 * sequential, however many streams there are.
 */
export class Postings {
  private readonly sparePages: SparePages = { rows: [], ranges: [] };
  fresh: Memtable = new Memtable(this.sparePages);
  /** How many purges have removed dead postings. A search that spans a purge may have missed some. */
  rewrites: number = 0;
  isShared: () => boolean = () => false;
  /** Gives the seqs that a search of the stream past `after` must leave out, if there may be any. */
  erasedSeqs: (stream: string, after: number) => { has(seq: number): boolean } | undefined = () => undefined;
  private readonly erasedStretches: ErasedStretches = new ErasedStretches((range, visit) => this.scanAll(range, visit));
  /** The memtable that is being flushed. */
  private frozen: Memtable | undefined;
  /** Oldest first. */
  private readonly runs: Run[];
  private readonly host: Host;
  private readonly store: IndexStore;
  private nextRun: number;
  private readonly mergingLevels: Set<number> = new Set();
  /** The runs that a merge replaced. They are removed after the next flush, as the stored manifest may name them. */
  private retired: number[] = [];
  private removing: number = 0;
  private isRewriting: boolean = false;

  constructor(host: Host, store: IndexStore, runs: RunInfo[]) {
    this.host = host;
    this.store = store;
    this.runs = runs.map((info) => new Run(store, info));
    this.nextRun = Math.max(0, ...runs.map(({ id }) => id)) + 1;
    // A crash may have left runs that were half written, or half removed.
    for (let id = this.firstRunFrom(0); id !== undefined; id = this.firstRunFrom(id + 1)) {
      this.nextRun = Math.max(this.nextRun, id + 1);
      if (!runs.some((run) => run.id === id)) this.retired.push(id);
    }
  }

  get hasRetiredRuns(): boolean {
    return this.retired.length > 0;
  }

  get isMerging(): boolean {
    return this.mergingLevels.size > 0;
  }

  get isRemoving(): boolean {
    return this.removing > 0;
  }

  /** Merges all runs into one that has what `sift` keeps. Calling `adopt` then replaces the old runs with it. */
  rewrite(sift: Sift, done: (adopt: () => void) => void): void {
    invariant(!this.isMerging && !this.isRewriting, "runs are rewritten only while no merge reads them");
    const inputs = [...this.runs];
    if (inputs.length === 0) return done(() => {});
    this.isRewriting = true;
    this.merge(inputs, inputs[0]!.level, sift, (run) =>
      done(() => {
        this.replace(inputs, run);
        this.isRewriting = false;
        this.rewrites++;
      }),
    );
  }

  /** Returns false if the visitor stopped the scan. */
  scan(range: StreamRange, visit: PostingVisitor): boolean {
    const erased = this.erasedSeqs(range.stream, range.after);
    return erased ? this.erasedStretches.scan(range, erased, visit) : this.scanAll(range, visit);
  }

  private scanAll(range: StreamRange, visit: PostingVisitor): boolean {
    const sources: PostingSource[] = [...this.runs, ...(this.frozen ? [this.frozen] : []), this.fresh];
    for (const source of range.backward ? sources.reverse() : sources) {
      if (source.lastSeq > range.after && source.firstSeq < range.before && !source.scan(range, visit)) return false;
    }
    return true;
  }

  search(search: Search): Posting[] {
    const found: Posting[] = [];
    if (search.limit > 0)
      this.scan(search, (seq, size, keyHash, book) => found.push({ seq, size, keyHash, book }) < search.limit);
    return found;
  }

  at(stream: string, seq: number): Posting | undefined {
    return this.search({ stream, after: seq - 1, before: seq + 1, backward: false, limit: 1 })[0];
  }

  /** The highest seq of a stream between two seqs, both exclusive, or 0 if there is none. */
  last(stream: string, after: number, before: number = Infinity): number {
    return this.latest(stream, after, before)?.seq ?? 0;
  }

  /** Like `last`, but returns the whole posting. */
  latest(stream: string, after: number, before: number): Posting | undefined {
    const known = this.fresh.last(stream, before) ?? this.frozen?.last(stream, before);
    if (known !== undefined && known.seq <= after) return undefined;
    if (known !== undefined && !this.isErased(stream, known.seq)) return known;
    return this.search({ stream, after, before, backward: true, limit: 1 })[0];
  }

  isErased(stream: string, seq: number): boolean {
    return this.erasedSeqs(stream, seq - 1)?.has(seq) ?? false;
  }

  /** One tenant's streams in the memtables, each with its last seq, which may be erased. */
  endsInMemory(tenant: number): Map<string, number> {
    const ends = new Map(this.frozen?.ends(tenant));
    for (const [stream, last] of this.fresh.ends(tenant)) ends.set(stream, last);
    return ends;
  }

  /** Like `endsInMemory`, for the runs. It starts at the stream `from`, and reads at most `chunks` chunks. */
  endsInRuns(tenant: number, from: string, chunks: number): Map<string, number> {
    const ends = new Map<string, number>();
    for (const view of mergeChunks(this.store, this.runs, from)) {
      const { stream, last } = view.toChunk();
      if (stream < from) continue;
      if (idOfKey(stream, 0) !== tenant) break;
      if (--chunks === 0) return ends.set(stream, this.last(stream, 0));
      ends.set(stream, last);
    }
    return ends;
  }

  /** Writes the memtable as a run. `record` must then store a manifest with these runs, and call `recorded`. */
  flush(record: (runs: RunInfo[], recorded: () => void) => void): void {
    const finish = (): void => {
      const retired = this.retired.splice(0);
      const runs = this.runs.map(({ id, level, firstSeq, lastSeq }) => ({ id, level, firstSeq, lastSeq }));
      record(runs, () => {
        this.removing += retired.length;
        for (const id of retired) this.remove(id);
        this.mergeIfDue();
      });
    };
    invariant(this.frozen === undefined, "one flush runs at a time");
    const frozen = this.fresh;
    if (frozen.records === 0) return finish();
    [this.frozen, this.fresh] = [frozen, new Memtable(this.sparePages)];
    this.writeRun(frozen.chunks(), { level: 0, firstSeq: frozen.firstSeq, lastSeq: frozen.lastSeq }, (run) => {
      this.runs.push(run);
      this.frozen = undefined;
      frozen.retire();
      finish();
    });
  }

  private mergeIfDue(): void {
    for (const level of new Set(this.runs.map((run) => run.level))) {
      const inputs = this.runs.filter((run) => run.level === level).slice(0, MERGE_WIDTH);
      if (inputs.length < MERGE_WIDTH || this.mergingLevels.has(level) || this.isRewriting) continue;
      this.mergingLevels.add(level);
      this.merge(inputs, level + 1, undefined, (run) => {
        this.host.note("debug", "index runs merged", { level });
        this.replace(inputs, run);
        this.mergingLevels.delete(level);
        this.mergeIfDue();
      });
    }
  }

  private merge(inputs: Run[], level: number, sift: Sift | undefined, done: (run: Run) => void): void {
    const firstSeq = Math.min(...inputs.map((run) => run.firstSeq));
    const lastSeq = Math.max(...inputs.map((run) => run.lastSeq));
    this.writeRun(mergeChunks(this.store, inputs), { level, firstSeq, lastSeq }, done, sift);
  }

  private replace(inputs: Run[], run: Run): void {
    this.runs.splice(this.runs.indexOf(inputs[0]!), inputs.length, run);
    this.retired.push(...inputs.map(({ id }) => id));
  }

  private writeRun(chunks: Iterator<ChunkView | undefined>, info: NewRun, done: (run: Run) => void, sift?: Sift): void {
    const id = this.nextRun++;
    const blocks = new BlockWriter(id);
    let seen = this.fresh.runBytes;
    const slice = (): void => {
      const divisor = this.isShared() ? SHARED_DIVISOR : 1;
      const owedBytes = CATCH_UP * Math.max(this.fresh.runBytes - seen, 0);
      const mostBytes = Math.min(SLICE_BYTES + owedBytes, sift ? MOST_PURGE_SLICE_BYTES : MOST_SLICE_BYTES);
      seen = this.fresh.runBytes;
      for (let bytes = 0; bytes < mostBytes;) {
        const next = chunks.next();
        if (next.done) {
          blocks.finish();
          return this.store.write(blocks.writes, () => done(new Run(this.store, { id, ...info }, blocks.filter)));
        }
        const chunk = next.value;
        bytes += chunk === undefined ? SORT_SLICE_BYTES : chunk.size;
        if (chunk === undefined) continue;
        const kept = sift?.(chunk.toChunk());
        if (sift === undefined || kept !== undefined) blocks.add(chunk, kept);
      }
      if (blocks.writes.length >= BLOCKS_A_WRITE / divisor) this.store.write(blocks.writes.splice(0), slice);
      else this.host.later(slice);
    };
    this.host.later(slice);
  }

  private remove(id: number): void {
    const writes: RowWrite[] = [];
    const most = BLOCKS_A_WRITE / (this.isShared() ? SHARED_REMOVAL_DIVISOR : 1);
    this.store.scan(runPrefix(id), runPrefix(id + 1), (key) => writes.push([key, undefined]) < most);
    if (writes.length > 0) this.store.write(writes, () => this.remove(id));
    else this.removing--;
  }

  private firstRunFrom(id: number): number | undefined {
    const row = firstRow(this.store, runPrefix(id), "s");
    return row && idOfKey(row.key, 1);
  }
}
