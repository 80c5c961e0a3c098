import { firstEntry } from "../kept-entries.ts";
import { type Disk, type DiskFile, ENTRY_SERIES, type Host, type Stored } from "../ports.ts";
import { type Task, type Tasks, wait } from "../task.ts";
import { Sample } from "./sample.ts";

/** A file is rewritten once this share of it is dead, which keeps a disk under 1.7 times its live data. */
const DEAD_SHARE = 0.4;
/** A file is looked at again after this share of its age, since what has lived long tends to live on. */
const REST_SHARE = 1 / 8;
const MAX_REST_MS = 600_000;
const SPARE_BYTES = 768 * 1024;
const STEP_VALUES = 1024;
/** Where nothing else breaks up the work. */
const LISTED_VALUES = 64;
const STEP_BYTES = 4 * 1024 * 1024;
/** A file of this size is judged by a sample, unless room is short. */
const SAMPLED_BYTES = 8 * 1024 * 1024;
/** Numbers are stored in 48 bits, and a list starts one after this. */
const PAST_ANY_NUMBER = 2 ** 48 - 2;
const COPY_BYTES_PER_SECOND = 128 * 1024 * 1024;

/** What is to become of one stored value. */
export interface CompactionDecision {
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
  judge(segment: number, batches: Stored[]): Task<CompactionDecision[] | undefined>;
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
  /** Of the file as it was at that size. */
  sample?: { bytes: number; of: Sample };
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
    const isRoomy = !this.isUrgent && this.hasSpaceFor({ keptBytes: file.bytes });
    const isSampled = isRoomy && file.bytes >= SAMPLED_BYTES && !file.hasRemoved;
    const found = yield* isSampled ? this.estimate(file) : this.measure(file, false);
    if (found === undefined) return;
    const { isUrgent } = this;
    if (!file.isDamaged && found.deadShare < (isUrgent ? DEAD_SHARE / 4 : DEAD_SHARE))
      this.looks.get(file.id)!.version = version;
    else if (this.hasSpaceFor(found)) yield* this.compact(file, !isUrgent);
  }

  private hasSpaceFor({ keptBytes }: Pick<Measure, "keptBytes">): boolean {
    // A copy that used the last free bytes would block every write behind it, its own unlink too.
    return keptBytes === 0 || this.options.disk.space().freeBytes > 1.25 * keptBytes + SPARE_BYTES;
  }

  private *measure(file: DiskFile, isErasing: boolean): Task<Measure | undefined> {
    let [held, kept, erases] = [0, 0, file.hasRemoved];
    for (const values of this.stepsOf(file)) {
      const fates = yield* this.judge(values[0]!.series, values);
      if (fates === undefined) return undefined;
      held += bytesOf(values);
      kept += fates.reduce((sum, fate) => sum + fate.keptBytes, 0);
      erases ||= isErasing && fates.some((fate) => fate.erases());
      yield* this.options.tasks.breathe();
    }
    // What was removed still takes up its pages, and only the file's size tells how much that is.
    const bytes = file.hasRemoved ? file.bytes : held;
    return { deadShare: bytes === 0 ? Number(!file.isNewest) : 1 - kept / bytes, keptBytes: kept, erases };
  }

  private *estimate(file: DiskFile): Task<Measure | undefined> {
    let [held, kept] = [0, 0];
    for (const picks of (yield* this.sampleOf(file)).steps()) {
      const fates = yield* this.judge(picks[0]!.series, picks);
      if (fates === undefined) return undefined;
      for (const [at, { weight, bytes }] of picks.entries()) {
        held += weight;
        kept += (weight * fates[at]!.keptBytes) / bytes;
      }
    }
    if (held === 0) return yield* this.measure(file, false);
    return { deadShare: 1 - kept / held, keptBytes: kept, erases: false };
  }

  private *sampleOf(file: DiskFile): Task<Sample> {
    const look = this.looks.get(file.id)!;
    if (look.sample?.bytes === file.bytes && !file.isNewest) return look.sample.of;
    const sample = new Sample(file.bytes, () => this.options.host.random());
    const rest = this.options.tasks.pace();
    for (const values of this.stepsOf(file, LISTED_VALUES)) {
      for (const value of values) sample.offer(value);
      yield* rest();
    }
    look.sample = { bytes: file.bytes, of: sample };
    return sample;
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

  /** A file's values in steps, each within one series. It does not chase the end of a file that still grows. */
  private *stepsOf(file: DiskFile, maxValues: number = STEP_VALUES): Generator<Stored[], void> {
    const { disk } = this.options;
    const counts = disk.files().at(-1) === file.id ? disk.counts() : undefined;
    for (let last: Stored | undefined; ;) {
      const values = disk.list(file.id, last, maxValues, STEP_BYTES);
      last = values.at(-1);
      if (last === undefined) return;
      if (counts !== undefined && last.number + 1 >= (counts.get(last.series) ?? 0))
        last = { ...last, number: PAST_ANY_NUMBER };
      yield values;
    }
  }

  /** A fate for each value; `undefined` if they cannot be learnt now. */
  private *judge(series: number, values: Stored[]): Task<CompactionDecision[] | undefined> {
    const current = values.filter(({ isSuperseded }) => !isSuperseded);
    const fates = series === ENTRY_SERIES ? this.judgeEntries(current) : yield* this.options.judge(series, current);
    let next = 0;
    return fates && values.map(({ isSuperseded }) => (isSuperseded ? gone(true) : fates[next++]!));
  }

  private judgeEntries(entries: Stored[]): CompactionDecision[] {
    const { disk } = this.options;
    const first = firstEntry(disk);
    return entries.map((entry) => (entry.number + 1 < first ? gone(false) : unchanged(disk, entry)));
  }
}

function bytesOf(values: Stored[]): number {
  return values.reduce((sum, { bytes }) => sum + bytes, 0);
}

export function gone(erases: boolean): CompactionDecision {
  return { keptBytes: 0, erases: () => erases, copy: () => {} };
}

function unchanged(disk: Disk, { series, number, bytes }: Stored): CompactionDecision {
  const copy = (): void => {
    const value = disk.get(series, number);
    if (value !== undefined) disk.put(series, number, value);
  };
  return { keptBytes: bytes, erases: () => false, copy };
}
