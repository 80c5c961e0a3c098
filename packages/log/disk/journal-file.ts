import { closeSync, constants, existsSync, fdatasync, fdatasyncSync, openSync, readFileSync, write } from "node:fs";
import { open, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { blankJournal } from "../journal/format.ts";
import type { JournalFile } from "../ports.ts";
import { until } from "../until.ts";
import { type DiskSpace, isLackOfRoom } from "./disk-space.ts";

/**
 * On Linux a write with O_DSYNC is as durable as one followed by `fdatasync`, and takes one trip to the thread pool
 * instead of two. On macOS it leaves the data in the drive's cache, which Node's `fdatasync` flushes. Windows lacks it.
 */
const WRITES_SYNC = process.platform === "linux";

export function journalPath(folder: string): string {
  return join(folder, "journal");
}

/** The journal of the log in a folder. */
export class SyncedJournalFile implements JournalFile {
  readonly path: string;
  /** From then on a write that finds the disk full fails, and does not wait. */
  isClosing: boolean = false;
  private readonly diskSpace: DiskSpace;
  private readonly fail: (error: Error) => void;
  private descriptor: number | undefined;
  private isBusy: boolean = false;
  private isStopped: boolean = false;

  constructor(folder: string, diskSpace: DiskSpace, fail: (error: Error) => void) {
    this.path = journalPath(folder);
    this.diskSpace = diskSpace;
    this.fail = fail;
  }

  read(): Buffer | undefined {
    if (!existsSync(this.path)) return undefined;
    const descriptor = openSync(this.path, "r+");
    try {
      // If the last run was killed during a write, that write may be only in the system's cache.
      fdatasyncSync(descriptor);
      return readFileSync(descriptor);
    } finally {
      closeSync(descriptor);
    }
  }

  create(bytes: number, done: (isMade: boolean) => void): void {
    this.run(() => this.fill(bytes), done);
  }

  write(offset: number, bytes: Uint8Array, done: () => void): void {
    if (this.isStopped) return;
    this.isBusy = true;
    this.writeDurably(offset, bytes, (error) => {
      if (error === null) return this.report(done);
      if (!isLackOfRoom(error)) return this.failed(error);
      // A file system that copies on write needs room even to overwrite.
      const again = promisify(this.writeDurably.bind(this, offset, bytes));
      this.report(() => this.run(() => this.diskSpace.write(bytes.length, () => this.isClosing, again), done));
    });
  }

  remove(done: () => void): void {
    this.run(() => this.unlink(), done);
  }

  /** Nothing more is started, and an operation that is under way never reports. */
  stop(): void {
    this.isStopped = true;
  }

  async close(): Promise<void> {
    this.stop();
    await until(() => !this.isBusy);
    this.release();
  }

  private run<Result>(work: () => Promise<Result>, done: (result: Result) => void): void {
    if (this.isStopped) return;
    this.isBusy = true;
    work().then(
      (result) => this.report(() => done(result)),
      (cause) => this.failed(cause),
    );
  }

  private report(done: () => void): void {
    this.isBusy = false;
    try {
      if (!this.isStopped) done();
    } catch (cause) {
      this.failed(cause);
    }
  }

  /** After a failed sync nobody knows what the disk holds. Only a restart, which reads it, can tell. */
  private failed(cause: unknown): void {
    this.isBusy = false;
    this.fail(new Error(`a write to ${this.path} failed: ${(cause as Error).message}`, { cause }));
  }

  private writeDurably(offset: number, bytes: Uint8Array, done: (error: Error | null) => void): void {
    write(this.descriptor!, bytes, 0, bytes.length, offset, (error, written) => {
      if (error !== null) done(error);
      else if (written < bytes.length) this.writeDurably(offset + written, bytes.subarray(written), done);
      else if (WRITES_SYNC) done(null);
      else fdatasync(this.descriptor!, done);
    });
  }

  /** Writes every sector out. In a sparse or merely allocated file, each sync would also have to commit metadata. */
  private async fill(bytes: number): Promise<boolean> {
    try {
      await writeFile(this.path, blankJournal(bytes), { mode: 0o600, flush: true });
    } catch (error) {
      if (!isLackOfRoom(error)) throw error;
      await this.unlink();
      return false;
    }
    await this.syncFolder();
    this.descriptor = openSync(this.path, constants.O_WRONLY | (WRITES_SYNC ? constants.O_DSYNC : 0));
    return true;
  }

  private async unlink(): Promise<void> {
    this.release();
    await rm(this.path, { force: true });
    await this.syncFolder();
  }

  private release(): void {
    if (this.descriptor !== undefined) closeSync(this.descriptor);
    this.descriptor = undefined;
  }

  private async syncFolder(): Promise<void> {
    if (process.platform === "win32") return;
    const folder = await open(dirname(this.path), "r");
    await folder.sync().finally(() => folder.close());
  }
}
