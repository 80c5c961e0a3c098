import { descriptorLimit } from "../../../packages/log/disk/descriptors.ts";
import type { DiskSpace } from "../../../packages/log/disk/disk-space.ts";
import { makeDirectory, removeLmdb, syncDirectory } from "../../../packages/log/disk/lmdb.ts";
import type { Write } from "../../../packages/log/journal/format.ts";
import type { DiskFile, FileStore, ReadRange, Space, StoredValue } from "../../../packages/log/ports.ts";
import { microtasksDone } from "../../../packages/log/runtime/running.ts";
import { invariant } from "../../../packages/primitives/invariant.ts";
import { listAt } from "../../../packages/primitives/list-at.ts";
import type { Key } from "./file-keys.ts";
import { pathOf, readFileList, writeFileList } from "./file-list.ts";
import { type Damage, type SeriesExtent, SegmentFile } from "./segment-file.ts";

const PAGE_BYTES = 4096;
const ROW_BYTES = 64;
/** What a commit may need beside its values: copies of the tree's pages, or a new file. */
const COMMIT_BYTES = 64 * 1024;
/** How many files stay mapped. Each takes three descriptors and some memory, and a log may have any number. */
const MAPPED_FILES = Math.min(256, Math.floor(descriptorLimit() / 16));

export interface FileFaults {
  /** Called when a write has failed. Nothing more is written. */
  fail: (error: Error) => void;
  /** Called for a damaged file, whose remains are still served. It may throw, to refuse a start. */
  damaged: (damage: Damage) => void;
}

/** One step of the write queue: puts that share a commit, then perhaps a change to the files, then callbacks. */
interface Step {
  puts: Write[];
  change?: () => Promise<void>;
  waiting: (() => void)[];
}

/**
 * One log's values, in a series of size-capped LMDB files. Writes go to the newest file, one commit at a time; all
 * that arrive during a commit share the next. Where two files have a key, the newer counts.
 */
export class SegmentFiles implements FileStore {
  damages: number = 0;
  /** From then on a write that finds the disk full fails, and does not wait. */
  isClosing: boolean = false;
  private readonly folder: string;
  private readonly diskSpace: DiskSpace;
  private readonly faults: FileFaults;
  /** Oldest first. */
  private readonly all: SegmentFile[] = [];
  private readonly mapped: Set<SegmentFile> = new Set();
  private readonly maxMapped: number;
  /** By series, oldest file first. */
  private readonly extents: Map<number, { file: SegmentFile; extent: SeriesExtent }[]> = new Map();
  /**
   * Small named values, kept beside the batches. Each new file starts with a copy of all, so none needs an old file.
   */
  private readonly notes: Map<string, Uint8Array>;
  private readonly steps: Step[] = [];
  private queuedBytes: number = 0;
  private writing: Promise<void> | undefined;
  private stopped: boolean = false;

  constructor(folder: string, faults: FileFaults, diskSpace: DiskSpace, maxMapped: number = MAPPED_FILES) {
    makeDirectory(folder);
    this.maxMapped = maxMapped;
    this.folder = folder;
    this.diskSpace = diskSpace;
    this.faults = faults;
    this.openFiles();
    // Where the newest file has lost a note, the one before may have an older one.
    const newest = this.all.at(-1)?.notes() ?? [];
    this.notes = new Map([...(this.damages > 0 ? (this.all.at(-2)?.notes() ?? []) : []), ...newest]);
  }

  put(series: number, number: number, value: Uint8Array): void {
    this.openStep().puts.push({ series, number, value });
    this.queuedBytes += value.length;
  }

  get(series: number, number: number): Uint8Array | undefined {
    for (const file of this.filesWith({ series, number })) {
      const value = file.reader.get({ series, number });
      if (value !== undefined) return value;
    }
    return undefined;
  }

  readRanges<Result>(series: number, number: number, use: (read: ReadRange) => Result): Result | undefined {
    for (const file of this.filesWith({ series, number })) {
      const found = file.readRanges({ series, number }, (read) => ({ result: use(read) }));
      if (found !== undefined) return found.result;
    }
    return undefined;
  }

  drop(series: number, from: number): void {
    this.openStep().change = async (): Promise<void> => {
      for (const { file, extent } of this.extents.get(series)?.filter((each) => each.extent.last >= from) ?? []) {
        await this.withRoom(() => file.remove(series, from));
        if (file !== this.all.at(-1)) await file.retire();
        extent.last = from - 1;
        file.extents = file.extents.filter(({ first, last }) => first <= last);
      }
      await this.withRoom(() => this.filesChanged());
    };
  }

  counts(): Map<number, number> {
    const countOf = (all: { extent: SeriesExtent }[]): number =>
      all.reduce((most, { extent }) => Math.max(most, extent.last + 1), 0);
    return new Map([...this.extents].map(([series, all]) => [series, countOf(all)]));
  }

  putNote(name: string, value: Uint8Array): void {
    this.openStep().puts.push({ name, value });
  }

  getNote(name: string): Uint8Array | undefined {
    return this.notes.get(name);
  }

  whenDurable(done: () => void): void {
    (this.steps.at(-1) ?? this.openStep()).waiting.push(done);
  }

  /** The space as it will be once the queued writes are done. */
  space(): Space {
    const { freeBytes, roomBytes } = this.diskSpace.measure();
    return { freeBytes: freeBytes - this.queuedBytes, roomBytes: roomBytes - this.queuedBytes };
  }

  files(): number[] {
    return this.all.map(({ id }) => id);
  }

  describe(id: number): DiskFile {
    const file = this.fileOf(id);
    const { hasRemoved, isSound } = file;
    return { id, bytes: file.sizeBytes(), isNewest: file === this.all.at(-1), hasRemoved, isDamaged: !isSound };
  }

  list(id: number, after: Key | undefined, maxValues: number, maxBytes: number): StoredValue[] {
    const file = this.fileOf(id);
    const values: StoredValue[] = [];
    let total = 0;
    for (const key of file.reader.keys(after && { series: after.series, number: after.number + 1 }, maxValues)) {
      if (total >= maxBytes || key.series !== (values[0] ?? key).series) break;
      const isSuperseded = this.filesWith(key).some((other) => other.id > id && other.reader.bytesOf(key) > 0);
      // Spreading `key` would take over ten times as long.
      values.push({ series: key.series, number: key.number, bytes: file.reader.bytesOf(key), isSuperseded });
      total += values.at(-1)!.bytes;
    }
    return values;
  }

  roll(): void {
    this.openStep().change = (): Promise<void> => this.startFile();
  }

  unlink(id: number): void {
    this.openStep().change = async (): Promise<void> => {
      const file = this.fileOf(id);
      invariant(file !== this.all.at(-1), "the newest file, which has the notes, is never unlinked");
      this.all.splice(this.all.indexOf(file), 1);
      await this.withRoom(() => this.filesChanged());
      this.mapped.delete(file);
      await file.unlink();
      syncDirectory(this.folder);
    };
  }

  /** Finishes the writes made so far. */
  async close(): Promise<void> {
    this.isClosing = true;
    await this.writing;
    this.stopped = true;
    await Promise.all(this.all.map((file) => file.close()));
  }

  private openFiles(): void {
    const { files, fault } = readFileList(this.folder);
    if (fault !== undefined) this.report({ ...fault, mayHaveLostEnd: false });
    for (const { id, extents, isStray } of files) {
      const file = this.fileAt(id, extents ?? []);
      // Nothing in a stray file is needed: its values were copied, or it never had any.
      if (isStray) removeLmdb(file.path);
      else this.all.push(file);
    }
    for (const file of this.all) if (!files.find(({ id }) => id === file.id)!.extents) file.findExtents();
    if (fault !== undefined || files.length === 0) this.filesChanged();
    else this.indexExtents();
  }

  private fileAt(id: number, extents: SeriesExtent[]): SegmentFile {
    return new SegmentFile(id, pathOf(this.folder, id), extents, this.diskSpace.fileBytes, {
      damaged: (file, fault) =>
        this.report({ path: file.path, fault, mayHaveLostEnd: file === this.all.at(-1) && !file.hasAllKeys }),
      mapped: (file) => this.keepMapped(file),
    });
  }

  /** Records that a file is mapped. Over the limit, it releases the read-only file that was mapped longest ago. */
  private keepMapped(file: SegmentFile): void {
    this.mapped.delete(file);
    if (this.mapped.add(file).size <= this.maxMapped) return;
    for (const other of this.mapped) {
      if (other.isOpenForWriting || other === file) continue;
      this.mapped.delete(other);
      return other.release();
    }
  }

  private report(damage: Damage): void {
    this.damages++;
    this.faults.damaged(damage);
  }

  private fileOf(id: number): SegmentFile {
    return this.all.find((file) => file.id === id)!;
  }

  /** The files that may have the key, newest first. */
  private filesWith({ series, number }: Key): SegmentFile[] {
    const within = this.extents.get(series)?.filter(({ extent }) => number >= extent.first && number <= extent.last);
    return within?.map(({ file }) => file).reverse() ?? [];
  }

  private filesChanged(): void {
    const newest = this.all.at(-1);
    const listed = this.all.map((file) => ({ id: file.id, extents: file === newest ? undefined : file.extents }));
    writeFileList(this.folder, listed);
    this.indexExtents();
  }

  private indexExtents(): void {
    this.extents.clear();
    for (const file of this.all)
      for (const extent of file.extents) listAt(this.extents, extent.series).push({ file, extent });
  }

  private openStep(): Step {
    const last = this.steps.at(-1);
    if (last !== undefined && last.change === undefined) return last;
    const step: Step = { puts: [], waiting: [] };
    this.steps.push(step);
    if (!this.stopped) this.writing ??= this.writeSteps();
    return step;
  }

  private async writeSteps(): Promise<void> {
    try {
      while (this.steps.length > 0) {
        // Let the writes that follow from the last commit, such as the next cut, join this one. A step with no commit
        // must yield to I/O here, since nothing else in it would.
        await microtasksDone();
        if (this.steps[0]!.puts.length === 0) await new Promise(setImmediate);
        await this.perform(this.steps.shift()!);
      }
    } catch (cause) {
      // After a failed sync nobody knows what the disk holds. Only a restart, which reads it, can tell.
      this.stopped = true;
      this.faults.fail(new Error(`a write to ${this.folder} failed: ${(cause as Error).message}`, { cause }));
    }
    this.writing = undefined;
  }

  private async perform({ puts, change, waiting }: Step): Promise<void> {
    if (puts.length > 0 && !this.all.at(-1)?.hasRoom) await this.startFile();
    if (puts.length > 0) await this.write(this.all.at(-1)!, puts);
    if (change !== undefined) await change();
    for (const done of waiting) done();
  }

  private withRoom(work: () => void | Promise<void>, bytes: number = COMMIT_BYTES): Promise<void> {
    return this.diskSpace.write(bytes, () => this.isClosing, work);
  }

  private async write(file: SegmentFile, puts: Write[]): Promise<void> {
    const bytes = puts.reduce((sum, { value }) => sum + roomFor(value), COMMIT_BYTES);
    await this.withRoom(() => file.write(puts), bytes);
    for (const put of puts) {
      if ("name" in put) this.notes.set(put.name, put.value);
      else this.extend(file, put);
    }
  }

  private extend(file: SegmentFile, { series, number, value }: Key & Write): void {
    this.queuedBytes -= value.length;
    const last = this.extents.get(series)?.at(-1);
    if (last?.file === file) {
      [last.extent.first, last.extent.last] = [Math.min(last.extent.first, number), Math.max(last.extent.last, number)];
    } else {
      const extent = { series, first: number, last: number };
      file.extents.push(extent);
      listAt(this.extents, series).push({ file, extent });
    }
  }

  private async startFile(): Promise<void> {
    const file = this.fileAt((this.all.at(-1)?.id ?? 0) + 1, []);
    await this.withRoom(() => file.create());
    await this.withRoom(() => file.write([...this.notes].map(([name, value]) => ({ name, value }))));
    await this.all.at(-1)?.retire();
    this.all.push(file);
    await this.withRoom(() => this.filesChanged());
  }
}

/** A large value is rounded up to whole pages. Small ones share pages, which may be half empty. */
function roomFor({ length }: Uint8Array): number {
  return length + Math.min(length + ROW_BYTES, PAGE_BYTES);
}
