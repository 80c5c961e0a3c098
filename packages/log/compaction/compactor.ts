import { firstEntry } from "../kept-entries.ts";
import { type Disk, type DiskFile, ENTRY_SERIES, type Host, type StoredValue } from "../ports.ts";
import { type Task, type Tasks, wait } from "../task.ts";
import { FileSample } from "./sample.ts";

/** A file is rewritten once this share of it is dead, which keeps a disk under 1.7 times its live data. */
const DEAD_SHARE = 0.4;
/** A file is checked again after this share of its age, since records that have lived long tend to live on. */
const INTERVAL_SHARE = 1 / 8;
const MAX_INTERVAL_MS = 600_000;
const SPARE_BYTES = 768 * 1024;
const STEP_VALUES = 1024;
/** A smaller step, for sampling, which never waits for the janitor and so would otherwise block requests. */
const LISTED_VALUES = 64;
const STEP_BYTES = 4 * 1024 * 1024;
/** A file of at least this size is judged from a sample, unless disk space is short. */
const SAMPLED_BYTES = 8 * 1024 * 1024;
/** Listing after this number skips the rest of a series. Numbers have 48 bits, and `list` adds one. */
const PAST_ANY_NUMBER = 2 ** 48 - 2;
const COPY_BYTES_PER_SECOND = 128 * 1024 * 1024;

/** What compaction does with one stored value. */
export interface CompactionDecision {
  /** The value's approximate size after compaction. */
  keptBytes: number;
  /** Whether compaction would remove what an erasure past this seq covers. Finding out may take a read. */
  erases(after: number): boolean;
  /** Writes what is kept to the newest file. */
  copy(): void;
}

export interface CompactorOptions {
  host: Host;
  disk: Disk;
  tasks: Tasks;
  /** The shortest time between two checks of a file. */
  intervalMs: number;
  /** Changes whenever more values may have died. */
  version(): number;
  /** The seq of the last erasure asked for. When it rises, every file with data that it covers is rewritten. */
  erasure(): number;
  /** Decides on batches of one segment. `undefined` if that is not possible now. */
  judge(segment: number, batches: StoredValue[]): Task<CompactionDecision[] | undefined>;
}

interface DeadBytes {
  deadShare: number;
  keptBytes: number;
  erases: boolean;
}

interface FileCheck {
  firstSeenMs: number;
  atMs: number;
  version: number;
  bytes: number;
  /** A sample, and the size that the file had when it was taken. */
  sample?: { bytes: number; of: FileSample };
}

/** Frees disk space. LMDB files never shrink, so it copies a file's live values to the newest file and unlinks it. */
export class FileCompactor {
  /** The seq of the last erasure that it has finished. */
  finishedErasure: number;
  private readonly options: CompactorOptions;
  private readonly checks: Map<number, FileCheck> = new Map();
  /** The running erasure, and the first file that it has yet to go through. */
  private erasing: { seq: number; fromFile: number } | undefined;

  constructor(options: CompactorOptions) {
    this.options = options;
    this.finishedErasure = Number(Buffer.from(options.disk.getNote("erased") ?? []).toString());
  }

  /** Whether the disk is full. Compaction is then not paced, and also takes files with less dead data. */
  private get isUrgent(): boolean {
    return this.options.disk.space().roomBytes <= 0;
  }

  /** Changes when files should be checked again: more has died, a file is damaged, or the disk has filled up. */
  private version(): number {
    return 2 * (this.options.version() + this.options.disk.damages) + Number(this.isUrgent);
  }

  /** Call this before writing batches from a server that has finished only this erasure. They may undo later ones. */
  willCopy(erased: number): void {
    const {
      erasing,
      options: { disk },
    } = this;
    if (erasing !== undefined && erased < erasing.seq)
      erasing.fromFile = Math.min(erasing.fromFile, disk.files().at(-1) ?? 0);
    if (erased < this.finishedErasure) this.noteFinished(erased);
  }

  /** Runs for ever. */
  *run(): Task {
    const { disk, tasks, intervalMs } = this.options;
    for (;;) {
      yield* tasks.sleep(intervalMs / 8);
      const erasure = this.options.erasure();
      if (erasure > this.finishedErasure) yield* this.erase(erasure);
      for (const id of disk.files()) {
        if (this.options.erasure() === erasure && this.isDue(id)) yield* this.check(id);
      }
    }
  }

  private *erase(erasure: number): Task {
    const { disk } = this.options;
    const erasing = (this.erasing = { seq: erasure, fromFile: 0 });
    while (erasing.fromFile < Infinity) {
      const { fromFile } = erasing;
      erasing.fromFile = Infinity;
      yield* this.flush();
      for (const id of disk.files()) if (id >= fromFile && !(yield* this.eraseIn(disk.describe(id)))) return;
      disk.removeJournal();
      yield* wait((done) => disk.whenDurable(done));
    }
    this.noteFinished(erasure);
  }

  /** Returns false if that is not possible now. */
  private *eraseIn(file: DiskFile): Task<boolean> {
    const found = yield* this.measure(file, true);
    if (found === undefined) return false;
    // Values that were dropped while the file was measured were never listed, and are still in its pages.
    const isWorthIt = found.erases || this.options.disk.describe(file.id).hasRemoved || found.deadShare >= DEAD_SHARE;
    return !isWorthIt || (this.hasSpaceFor(found) && (yield* this.compact(file)));
  }

  /** A crash may lose the note, and all later writes with it. The note before it is then still true of the disk. */
  private noteFinished(erasure: number): void {
    this.finishedErasure = erasure;
    this.options.disk.putNote("erased", Buffer.from(String(erasure)));
  }

  private isDue(id: number): boolean {
    const { host, disk, intervalMs } = this.options;
    const nowMs = host.monotonicMs();
    const check = this.checks.get(id) ?? { firstSeenMs: nowMs, atMs: nowMs, version: -1, bytes: 0 };
    this.checks.set(id, check);
    const ageIntervalMs = this.isUrgent
      ? 0
      : Math.min((check.atMs - check.firstSeenMs) * INTERVAL_SHARE, MAX_INTERVAL_MS);
    if (nowMs - check.atMs < Math.max(intervalMs, ageIntervalMs) || check.version === this.version()) return false;
    const file = disk.describe(id);
    // The newest file is left alone while it grows, or its live values would be copied over and over.
    const isGrowing = file.isNewest && file.bytes !== check.bytes;
    Object.assign(check, { atMs: nowMs, bytes: file.bytes });
    return !isGrowing;
  }

  /** Values that are only in the journal are not listed, and so would not be judged. */
  private *flush(): Task {
    const { disk } = this.options;
    disk.flush();
    yield* wait((done) => disk.whenDurable(done));
  }

  private *check(id: number): Task {
    const { disk } = this.options;
    const version = this.version();
    if (disk.files().at(-1) === id) yield* this.flush();
    const file = disk.describe(id);
    const hasSpace = !this.isUrgent && this.hasSpaceFor({ keptBytes: file.bytes });
    const isSampled = hasSpace && file.bytes >= SAMPLED_BYTES && !file.hasRemoved;
    const found = yield* isSampled ? this.estimate(file) : this.measure(file, false);
    if (found === undefined) return;
    if (!file.isDamaged && found.deadShare < (this.isUrgent ? DEAD_SHARE / 4 : DEAD_SHARE))
      this.checks.get(file.id)!.version = version;
    else if (this.hasSpaceFor(found)) yield* this.compact(file);
  }

  private hasSpaceFor({ keptBytes }: Pick<DeadBytes, "keptBytes">): boolean {
    // A copy that used the last free bytes would block every write behind it, its own unlink too.
    return keptBytes === 0 || this.options.disk.space().freeBytes > 1.25 * keptBytes + SPARE_BYTES;
  }

  private *measure(file: DiskFile, isErasing: boolean): Task<DeadBytes | undefined> {
    let [held, kept, erases] = [0, 0, false];
    for (const values of this.stepsOf(file)) {
      const decisions = yield* this.judge(values[0]!.series, values);
      if (decisions === undefined) return undefined;
      held += values.reduce((sum, { bytes }) => sum + bytes, 0);
      kept += decisions.reduce((sum, decision) => sum + decision.keptBytes, 0);
      erases ||= isErasing && decisions.some((decision) => decision.erases(this.finishedErasure));
      yield* this.options.tasks.yieldToIo();
    }
    // Dropped values still take up their pages, and only the file's size tells how much that is.
    const bytes = file.hasRemoved ? file.bytes : held;
    return { deadShare: bytes === 0 ? Number(!file.isNewest) : 1 - kept / bytes, keptBytes: kept, erases };
  }

  private *estimate(file: DiskFile): Task<DeadBytes | undefined> {
    let [held, kept] = [0, 0];
    for (const picks of (yield* this.sampleOf(file)).steps()) {
      const decisions = yield* this.judge(picks[0]!.series, picks);
      if (decisions === undefined) return undefined;
      for (const [at, { weight, bytes }] of picks.entries()) {
        held += weight;
        kept += (weight * decisions[at]!.keptBytes) / bytes;
      }
    }
    if (held === 0) return yield* this.measure(file, false);
    return { deadShare: 1 - kept / held, keptBytes: kept, erases: false };
  }

  private *sampleOf(file: DiskFile): Task<FileSample> {
    const check = this.checks.get(file.id)!;
    if (check.sample?.bytes === file.bytes && !file.isNewest) return check.sample.of;
    const sample = new FileSample(file.bytes, () => this.options.host.random());
    const pause = this.options.tasks.pace();
    for (const values of this.stepsOf(file, LISTED_VALUES)) {
      for (const value of values) sample.offer(value);
      yield* pause();
    }
    check.sample = { bytes: file.bytes, of: sample };
    return sample;
  }

  /** Rewrites a file. A crash part-way leaves some values in two files, which is harmless, since the newer counts. */
  private *compact(file: DiskFile): Task<boolean> {
    const { host, disk, tasks } = this.options;
    if (disk.files().at(-1) === file.id) disk.roll();
    yield* wait((done) => disk.whenDurable(done));
    let unsyncedBytes = 0;
    for (const values of this.stepsOf(file)) {
      const decisions = yield* this.judge(values[0]!.series, values);
      if (decisions === undefined) return false;
      for (const decision of decisions) decision.copy();
      unsyncedBytes += decisions.reduce((sum, decision) => sum + decision.keptBytes, 0);
      // Waiting for a commit at every step would leave reclaim slower than a busy log's appends.
      if (unsyncedBytes < STEP_BYTES) {
        yield* tasks.yieldToIo();
        continue;
      }
      yield* wait((done) => disk.whenDurable(done));
      if (!this.isUrgent) yield* tasks.sleep((1000 * unsyncedBytes) / COPY_BYTES_PER_SECOND);
      unsyncedBytes = 0;
    }
    disk.unlink(file.id);
    yield* wait((done) => disk.whenDurable(done));
    this.checks.delete(file.id);
    host.note("debug", "file reclaimed", { file: file.id });
    return true;
  }

  /** Lists a file's values in steps, each within one series. It does not keep following a file that still grows. */
  private *stepsOf(file: DiskFile, maxValues: number = STEP_VALUES): Generator<StoredValue[], void> {
    const { disk } = this.options;
    const counts = disk.files().at(-1) === file.id ? disk.counts() : undefined;
    for (let last: StoredValue | undefined; ;) {
      const values = disk.list(file.id, last, maxValues, STEP_BYTES);
      last = values.at(-1);
      if (last === undefined) return;
      if (counts !== undefined && last.number + 1 >= (counts.get(last.series) ?? 0))
        last = { ...last, number: PAST_ANY_NUMBER };
      yield values;
    }
  }

  /** A decision for each value. `undefined` if that is not possible now. */
  private *judge(series: number, values: StoredValue[]): Task<CompactionDecision[] | undefined> {
    const current = values.filter(({ isSuperseded }) => !isSuperseded);
    const decisions = series === ENTRY_SERIES ? this.judgeEntries(current) : yield* this.options.judge(series, current);
    let next = 0;
    return decisions && values.map(({ isSuperseded }) => (isSuperseded ? gone(true) : decisions[next++]!));
  }

  private judgeEntries(entries: StoredValue[]): CompactionDecision[] {
    const { disk } = this.options;
    const first = firstEntry(disk);
    return entries.map((entry) => (entry.number + 1 < first ? gone(false) : unchanged(disk, entry)));
  }
}

/** The decision for a value of which nothing is kept. */
export function gone(erases: boolean): CompactionDecision {
  return { keptBytes: 0, erases: () => erases, copy: () => {} };
}

function unchanged(disk: Disk, { series, number, bytes }: StoredValue): CompactionDecision {
  const copy = (): void => {
    const value = disk.get(series, number);
    if (value !== undefined) disk.put(series, number, value);
  };
  return { keptBytes: bytes, erases: () => false, copy };
}
