import { readdirSync } from "node:fs";
import { join } from "node:path";
import type { Disk } from "../ports.ts";
import { makeDirectory } from "./lmdb.ts";
import { type Extent, LogFile, type NotePut, type Put } from "./log-file.ts";

const DEFAULT_FILE_BYTES = 128 * 1024 * 1024;
const FILE_NAME = /^\d{8}\.mdb$/;

interface Drop {
  log: number;
  series: number;
  from: number;
}

/** Puts that share a commit, then perhaps a drop, then those who wait for both. */
interface Step {
  puts: (Put | NotePut)[];
  drop?: Drop;
  waiting: (() => void)[];
}

interface FileExtent extends Extent {
  file: LogFile;
}

/**
 * The `Disk`s of one data directory, in a series of size-capped LMDB files. Writes go to the newest file, one commit at
 * a time; all that arrive during a commit share the next. Where two files have a key, the newer counts.
 */
export class LogFiles {
  private readonly folder: string;
  private readonly fileBytes: number;
  private readonly fail: (error: Error) => void;
  private readonly files: LogFile[];
  /** By log and series, oldest file first. */
  private readonly extents: Map<string, FileExtent[]> = new Map();
  private readonly steps: Step[] = [];
  private lastFile: number;
  /** At least how much more the newest file can take. It spares a `stat` for each commit. */
  private roomBytes: number = 0;
  private writing: Promise<void> | undefined;
  private stopped: boolean = false;

  constructor(folder: string, fail: (error: Error) => void, fileBytes: number = DEFAULT_FILE_BYTES) {
    makeDirectory(folder);
    const names = readdirSync(folder)
      .filter((name) => FILE_NAME.test(name))
      .sort();
    this.folder = folder;
    this.fileBytes = fileBytes;
    this.fail = fail;
    this.lastFile = Number.parseInt(names.at(-1) ?? "0", 10);
    this.files = names.map((name) => new LogFile(join(folder, name), fileBytes));
    for (const file of this.files) {
      for (const extent of file.extents()) this.extentsOf(extent.log, extent.series).push({ ...extent, file });
    }
  }

  disk(log: number): Disk {
    return {
      put: (series, number, value) => void this.openStep().puts.push({ log, series, number, value }),
      get: (series, number) => this.get(log, series, number),
      drop: (series, from) => void (this.openStep().drop = { log, series, from }),
      counts: () => this.counts(log),
      putNote: (name, value) => void this.openStep().puts.push({ log, name, value }),
      getNote: (name) => this.files.reduceRight<Uint8Array | undefined>((a, b) => a ?? b.getNote(log, name), undefined),
      whenDurable: (done) => void (this.steps.at(-1) ?? this.openStep()).waiting.push(done),
    };
  }

  /** Finishes the writes made so far. */
  async close(): Promise<void> {
    await this.writing;
    this.stopped = true;
    await Promise.all(this.files.map((file) => file.close()));
  }

  private get(log: number, series: number, number: number): Uint8Array | undefined {
    const extents = this.extents.get(`${log}.${series}`) ?? [];
    for (let index = extents.length - 1; index >= 0; index--) {
      const { first, last, file } = extents[index]!;
      const value = number >= first && number <= last ? file.get(log, series, number) : undefined;
      if (value !== undefined) return value;
    }
    return undefined;
  }

  private counts(log: number): Map<number, number> {
    const counts = new Map<number, number>();
    for (const extents of this.extents.values()) {
      for (const extent of extents.filter((each) => each.log === log).sort((a, b) => a.first - b.first)) {
        const count = counts.get(extent.series) ?? 0;
        counts.set(extent.series, extent.first <= count ? Math.max(count, extent.last + 1) : count);
      }
    }
    return counts;
  }

  private extentsOf(log: number, series: number): FileExtent[] {
    const key = `${log}.${series}`;
    const extents = this.extents.get(key) ?? [];
    if (extents.length === 0) this.extents.set(key, extents);
    return extents;
  }

  private openStep(): Step {
    const last = this.steps.at(-1);
    if (last !== undefined && last.drop === undefined) return last;
    const step: Step = { puts: [], waiting: [] };
    this.steps.push(step);
    if (!this.stopped) this.writing ??= this.writeSteps();
    return step;
  }

  private async writeSteps(): Promise<void> {
    try {
      while (this.steps.length > 0) {
        // One turn lets all that follows from the last commit, such as the next cut, join this one.
        await new Promise(setImmediate);
        const step = this.steps.shift()!;
        if (step.puts.length > 0) await this.put(step.puts);
        if (step.drop !== undefined) await this.drop(step.drop);
        for (const done of step.waiting) done();
      }
    } catch (cause) {
      // After a failed sync nobody knows what the disk holds. Only a restart, which reads it, can tell.
      this.stopped = true;
      this.fail(new Error(`a write to ${this.folder} failed: ${(cause as Error).message}`, { cause }));
    }
    this.writing = undefined;
  }

  private async put(puts: (Put | NotePut)[]): Promise<void> {
    const file = this.fileWithRoom();
    await file.write(puts);
    for (const put of puts) {
      // A value may take a page more than its size, and a commit copies some pages of the tree.
      this.roomBytes -= put.value.length + 32 * 1024;
      if ("name" in put) continue;
      const { log, series, number } = put;
      const extents = this.extentsOf(log, series);
      const extent = extents.at(-1);
      if (extent?.file !== file) extents.push({ log, series, first: number, last: number, file });
      else [extent.first, extent.last] = [Math.min(extent.first, number), Math.max(extent.last, number)];
    }
  }

  /** Newest first, so that a crash part-way leaves an unbroken start. */
  private async drop({ log, series, from }: Drop): Promise<void> {
    const extents = this.extentsOf(log, series);
    for (const extent of extents.filter(({ last }) => last >= from).reverse()) {
      await extent.file.remove({ ...extent, first: Math.max(from, extent.first) });
      extent.last = from - 1;
      if (extent.last < extent.first) extents.splice(extents.indexOf(extent), 1);
    }
    if (extents.length === 0) this.extents.delete(`${log}.${series}`);
  }

  private fileWithRoom(): LogFile {
    const newest = this.files.at(-1);
    if (newest !== undefined && this.roomBytes <= 0) this.roomBytes = this.fileBytes - newest.sizeBytes();
    if (newest !== undefined && this.roomBytes > 0) return newest;
    const file = new LogFile(join(this.folder, `${String(++this.lastFile).padStart(8, "0")}.mdb`), this.fileBytes);
    this.files.push(file);
    return file;
  }
}
