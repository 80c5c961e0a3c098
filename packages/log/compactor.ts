import { firstEntry } from "./kept-entries.ts";
import { type Disk, type DiskFile, ENTRY_SERIES, type Host, type Stored } from "./ports.ts";
import { type Task, type Tasks, wait } from "./task.ts";

/** A file is rewritten once this share of it is dead, which keeps a disk under 1.7 times its live data. */
const DEAD_SHARE = 0.4;
/** A file is looked at again after this share of its age, since what has lived long tends to live on. */
const REST_SHARE = 1 / 8;
const MAX_REST_MS = 600_000;
const SPARE_BYTES = 768 * 1024;
const STEP_VALUES = 1024;
const STEP_BYTES = 4 * 1024 * 1024;
/** Judging costs as much for a small value as for a large one, so a full step of small ones is sampled, one in so many. */
const SAMPLE_STRIDE = 16;
const SMALL_BYTES = 16 * 1024;
const COPY_BYTES_PER_SECOND = 128 * 1024 * 1024;

/** What is to become of one stored value. */
export interface Fate {
  /** About how large it would be afterwards. */
  keptBytes: number;
  /** Whether some of what would go is a user's, and not only bookkeeping. It may cost a read. */
  erases(): boolean;
  /** Writes what is kept to the newest file. */
  copy(): void;
}

export interface CompactorOptions {
  host: Host;
  disk: Disk;
  tasks: Tasks;
  /** The shortest rest between two looks at a file. */
  restMs: number;
  /** Changes whenever more may have died. */
  version(): number;
  /** Rises when an operator wants all that is dead erased now. */
  demand(): number;

  /** The fates of batches of one segment; `undefined` if they cannot be learnt now. */
  judge(segment: number, batches: Stored[]): Task<Fate[] | undefined>;
}

interface Measure {
  deadShare: number;
  keptBytes: number;
  erases: boolean;
}

interface Look {
  firstSeenMs: number;
  atMs: number;
  version: number;
  bytes: number;
}

/** Frees disk space. LMDB files never shrink, so it copies a file's survivors to the newest file and unlinks it. */
export class Compactor {
  /** The last demand that it has met. */
  met: number;
  private readonly options: CompactorOptions;
  private readonly looks: Map<number, Look> = new Map();

  constructor(options: CompactorOptions) {
    this.options = options;
    this.met = Number(Buffer.from(options.disk.getNote("erased") ?? []).toString());
  }

  /** Whether room matters more than pace. */
  private get isUrgent(): boolean {
    return this.options.disk.space().roomBytes <= 0;
  }

  /** A file that was not worth rewriting may be so once the disk is full. */
  private version(): number {
    return 2 * (this.options.version() + this.options.disk.damages) + Number(this.isUrgent);
  }

  /** Runs for ever. */
  *run(): Task {
    const { disk, tasks, restMs } = this.options;
    for (;;) {
      yield* tasks.sleep(restMs / 8);
      const demand = this.options.demand();
      if (demand > this.met) yield* this.erase(demand);
      for (const id of disk.files()) {
        if (this.options.demand() === demand && this.isDue(id)) yield* this.look(disk.describe(id));
      }
    }
  }

  private *erase(demand: number): Task {
    const { disk } = this.options;
    yield* wait((done) => disk.whenDurable(done));
    for (const id of disk.files()) {
      const file = disk.describe(id);
      const found = yield* this.measure(file, true);
      if (found === undefined) return;
      if (
        (found.erases || found.deadShare >= DEAD_SHARE) &&
        !(this.hasSpaceFor(found) && (yield* this.compact(file, false)))
      )
        return;
    }
    disk.putNote("erased", Buffer.from(String(demand)));
    yield* wait((done) => disk.whenDurable(done));
    this.met = demand;
  }

  private isDue(id: number): boolean {
    const { host, disk, restMs } = this.options;
    const nowMs = host.monotonicMs();
    const look = this.looks.get(id) ?? { firstSeenMs: nowMs, atMs: nowMs, version: -1, bytes: 0 };
    this.looks.set(id, look);
    const ageRestMs = this.isUrgent ? 0 : Math.min((look.atMs - look.firstSeenMs) * REST_SHARE, MAX_REST_MS);
    if (nowMs - look.atMs < Math.max(restMs, ageRestMs) || look.version === this.version()) return false;
    const file = disk.describe(id);
    // The newest file is left alone while it grows, or its survivors would be copied over and over.
    const isGrowing = file.isNewest && file.bytes !== look.bytes;
    Object.assign(look, { atMs: nowMs, bytes: file.bytes });
    return !isGrowing;
  }

  private *look(file: DiskFile): Task {
    const version = this.version();
    const found = yield* this.measure(file, false);
    if (found === undefined) return;
    const { isUrgent } = this;
    if (!file.isDamaged && found.deadShare < (isUrgent ? DEAD_SHARE / 4 : DEAD_SHARE))
      this.looks.get(file.id)!.version = version;
    else if (this.hasSpaceFor(found)) yield* this.compact(file, !isUrgent);
  }

  private hasSpaceFor({ keptBytes }: Measure): boolean {
    // A copy that used the last free bytes would block every write behind it, its own unlink too.
    return keptBytes === 0 || this.options.disk.space().freeBytes > 1.25 * keptBytes + SPARE_BYTES;
  }

  private *measure(file: DiskFile, isErasing: boolean): Task<Measure | undefined> {
    let [held, kept, erases] = [0, 0, file.hasRemoved];
    for (const values of this.stepsOf(file)) {
      const isSampled = !isErasing && values.length === STEP_VALUES && !this.isUrgent;
      const weightOf = ({ bytes }: Stored): number => (isSampled && bytes < SMALL_BYTES ? SAMPLE_STRIDE : 1);
      const chosen = isSampled ? values.filter((value) => this.options.host.random() * weightOf(value) < 1) : values;
      const fates = yield* this.judge(values[0]!.series, chosen);
      if (fates === undefined) return undefined;
      for (const [at, value] of chosen.entries()) {
        held += weightOf(value) * value.bytes;
        kept += weightOf(value) * fates[at]!.keptBytes;
      }
      erases ||= isErasing && fates.some((fate) => fate.erases());
      yield* this.options.tasks.breathe();
    }
    // What was removed still takes up its pages, and only the file's size tells how much that is.
    const bytes = file.hasRemoved ? file.bytes : held;
    return { deadShare: bytes === 0 ? Number(!file.isNewest) : 1 - kept / bytes, keptBytes: kept, erases };
  }

  /** A crash part-way leaves some values twice, which is harmless: the newer counts, and the older is dead. */
  private *compact(file: DiskFile, isPaced: boolean): Task<boolean> {
    const { host, disk, tasks } = this.options;
    if (disk.files().at(-1) === file.id) disk.roll();
    yield* wait((done) => disk.whenDurable(done));
    let unsyncedBytes = 0;
    for (const values of this.stepsOf(file)) {
      const fates = yield* this.judge(values[0]!.series, values);
      if (fates === undefined) return false;
      for (const fate of fates) fate.copy();
      unsyncedBytes += fates.reduce((sum, fate) => sum + fate.keptBytes, 0);
      // Waiting for a commit at every step would leave reclaim slower than a busy log's appends.
      if (unsyncedBytes < STEP_BYTES) {
        yield* tasks.breathe();
        continue;
      }
      yield* wait((done) => disk.whenDurable(done));
      if (isPaced) yield* tasks.sleep((1000 * unsyncedBytes) / COPY_BYTES_PER_SECOND);
      unsyncedBytes = 0;
    }
    disk.unlink(file.id);
    yield* wait((done) => disk.whenDurable(done));
    this.looks.delete(file.id);
    host.note("debug", "file reclaimed", { file: file.id });
    return true;
  }

  /** A file's values in steps, each within one series. */
  private *stepsOf(file: DiskFile): Generator<Stored[], void> {
    for (let last: Stored | undefined; ;) {
      const values = this.options.disk.list(file.id, last, STEP_VALUES, STEP_BYTES);
      last = values.at(-1);
      if (last === undefined) return;
      yield values;
    }
  }

  /** A fate for each value; `undefined` if they cannot be learnt now. */
  private *judge(series: number, values: Stored[]): Task<Fate[] | undefined> {
    const current = values.filter(({ isSuperseded }) => !isSuperseded);
    const fates = series === ENTRY_SERIES ? this.judgeEntries(current) : yield* this.options.judge(series, current);
    let next = 0;
    return fates && values.map(({ isSuperseded }) => (isSuperseded ? gone(true) : fates[next++]!));
  }

  private judgeEntries(entries: Stored[]): Fate[] {
    const { disk } = this.options;
    const first = firstEntry(disk);
    return entries.map((entry) => (entry.number + 1 < first ? gone(false) : unchanged(disk, entry)));
  }
}

export function gone(erases: boolean): Fate {
  return { keptBytes: 0, erases: () => erases, copy: () => {} };
}

function unchanged(disk: Disk, { series, number, bytes }: Stored): Fate {
  const copy = (): void => {
    const value = disk.get(series, number);
    if (value !== undefined) disk.put(series, number, value);
  };
  return { keptBytes: bytes, erases: () => false, copy };
}
