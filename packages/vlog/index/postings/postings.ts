import type { Host } from "../../../log/ports.ts";
import { idOfKey } from "../store/keys.ts";
import type { IndexStore, Write } from "../store/store.ts";
import { BlockWriter, type Chunk, runPrefix } from "./block.ts";
import { BloomFilter } from "./bloom-filter.ts";
import { Memtable } from "./memtable.ts";
import type { Posting, PostingSource, Search, Stretch, Visitor } from "./posting.ts";
import { mergeChunks, Run, type RunInfo } from "./run.ts";

/** This many runs of one level become one of the next. */
const MERGE_WIDTH = 8;
/** Background work gives way to requests after this many bytes of postings. */
const SLICE_BYTES = 64 * 1024;
const BLOCKS_A_WRITE = 1024;
/** Both are this many times smaller while several tenants are active. */
const SHARED_DIVISOR = 16;
/** But a slice grows with what was appended since the last, or a flood would outrun its own purge. */
const BYTES_A_NEW_POSTING = 12;
/** Smaller than the other, so that removing old runs keeps ahead of writing new ones. */
const SHARED_REMOVAL_DIVISOR = 8;

type Sift = (chunk: Chunk) => Chunk | undefined;

/**
 * Finds each stream's seqs. New postings gather in memory and are written as a sorted run; runs cover consecutive
 * stretches of the log and are merged in the background. So every write is sequential, however many streams there are.
 */
export class Postings {
  private readonly sparePages: Float64Array[] = [];
  fresh: Memtable = new Memtable(this.sparePages);
  /** How often dead postings were taken out. A search that spans one may have missed some. */
  rewrites: number = 0;
  isShared: () => boolean = () => false;
  private frozen: Memtable | undefined;
  /** Oldest first. */
  private readonly runs: Run[];
  private readonly host: Host;
  private readonly store: IndexStore;
  private nextRun: number;
  private readonly mergingLevels: Set<number> = new Set();
  /** Runs that a merge replaced. The stored manifest may still name them. */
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

  /** Merges all runs into one, with what `sift` leaves of them. Not while merging. `done` gets the way to put it to use. */
  rewrite(sift: Sift, done: (adopt: () => void) => void): void {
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

  /** Says whether it reached the end of the stretch. */
  scan(stretch: Stretch, visit: Visitor): boolean {
    const sources: PostingSource[] = [...this.runs, ...(this.frozen ? [this.frozen] : []), this.fresh];
    for (const source of stretch.backward ? sources.reverse() : sources) {
      if (source.lastSeq > stretch.after && source.firstSeq < stretch.before && !source.scan(stretch, visit))
        return false;
    }
    return true;
  }

  search(search: Search): Posting[] {
    const found: Posting[] = [];
    if (search.limit > 0)
      this.scan(search, (seq, size, keyHash, book) => found.push({ seq, size, keyHash, book }) < search.limit);
    return found;
  }

  /** The highest seq of a stream between two seqs, which are left out; 0 if there is none. */
  last(stream: string, after: number, before: number = Infinity): number {
    return this.latest(stream, after, before)?.seq ?? 0;
  }

  /** The same, as a posting. */
  latest(stream: string, after: number, before: number): Posting | undefined {
    const known = this.fresh.last(stream, before) ?? this.frozen?.last(stream, before);
    if (known !== undefined) return known.seq > after ? known : undefined;
    return this.search({ stream, after, before, backward: true, limit: 1 })[0];
  }

  /** The streams that start with `prefix` and have postings in no run yet, each with its last seq. */
  endsInMemory(prefix: string): Map<string, number> {
    const ends = new Map(this.frozen?.ends(prefix));
    for (const [stream, last] of this.fresh.ends(prefix)) ends.set(stream, last);
    return ends;
  }

  /** The same for those that are in runs: in order from `from` on, as far as so many chunks reach. */
  endsInRuns(prefix: string, from: string, chunks: number): Map<string, number> {
    const ends = new Map<string, number>();
    for (const { stream, last } of mergeChunks(this.runs, from)) {
      if (stream < from) continue;
      if (!stream.startsWith(prefix)) break;
      if (--chunks === 0) return ends.set(stream, this.last(stream, 0));
      ends.set(stream, last);
    }
    return ends;
  }

  /**
   * Writes the postings so far as a run. `record` then gets the list of runs for a manifest, and calls back once that
   * is durable.
   */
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
    this.writeRun(
      mergeChunks(inputs),
      {
        level,
        firstSeq: Math.min(...inputs.map((run) => run.firstSeq)),
        lastSeq: Math.max(...inputs.map((run) => run.lastSeq)),
      },
      done,
      sift,
    );
  }

  private replace(inputs: Run[], run: Run): void {
    this.runs.splice(this.runs.indexOf(inputs[0]!), inputs.length, run);
    this.retired.push(...inputs.map(({ id }) => id));
  }

  private writeRun(chunks: Iterator<Chunk>, info: Omit<RunInfo, "id">, done: (run: Run) => void, sift?: Sift): void {
    const id = this.nextRun++;
    const blocks = new BlockWriter(id);
    const filter = new BloomFilter();
    let seen = this.fresh.postings;
    const slice = (): void => {
      const divisor = this.isShared() ? SHARED_DIVISOR : 1;
      const owedBytes = BYTES_A_NEW_POSTING * Math.max(this.fresh.postings - seen, 0);
      const mostBytes = Math.min(SLICE_BYTES / divisor + owedBytes, SLICE_BYTES);
      seen = this.fresh.postings;
      for (let bytes = 0; bytes < mostBytes;) {
        const next = chunks.next();
        if (next.done) {
          blocks.finish();
          filter.endPart();
          return this.store.write(blocks.writes, () => done(new Run(this.store, { id, ...info }, filter)));
        }
        const chunk = sift === undefined ? next.value : sift(next.value);
        if (chunk !== undefined) {
          blocks.add(chunk);
          filter.add(chunk.stream);
        }
        bytes += next.value.stream.length + next.value.postings.length;
      }
      if (blocks.writes.length >= BLOCKS_A_WRITE / divisor) this.store.write(blocks.writes.splice(0), slice);
      else this.host.later(slice);
    };
    this.host.later(slice);
  }

  private remove(id: number): void {
    const writes: Write[] = [];
    const most = BLOCKS_A_WRITE / (this.isShared() ? SHARED_REMOVAL_DIVISOR : 1);
    this.store.scan(runPrefix(id), runPrefix(id + 1), (key) => writes.push([key, undefined]) < most);
    if (writes.length > 0) this.store.write(writes, () => this.remove(id));
    else this.removing--;
  }

  private firstRunFrom(id: number): number | undefined {
    let found: number | undefined;
    this.store.scan(runPrefix(id), "s", (key) => {
      found = idOfKey(key, 1);
      return false;
    });
    return found;
  }
}
