import { spawnSync } from "node:child_process";
import { existsSync, rmSync, statfsSync, writeFileSync } from "node:fs";
import { constants } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Space } from "../ports.ts";

const POLL_MS = 50;
const MIB = 1024 * 1024;
/** With this much room, a measurement is reused for `AMPLE_MS`. No disk is written fast enough to fill it sooner. */
const AMPLE_BYTES = 4096 * MIB;
const AMPLE_MS = 50;
const MAX_FILE_BYTES = 64 * MIB;
const MAX_BALLAST_BYTES = 8 * MIB;
/** The default watermark, in files. It leaves space for compaction, the index, and the writes in flight. */
const RESERVED_FILES = 4;
/** After a write found no space, `statfs` is distrusted for this long. Then rewriting the ballast tests the disk. */
const DOUBT_MS = 1000;
/** Must be below `DOUBT_MS`, or the ballast would take back the space before the retry could use it. */
const RETRY_MS = DOUBT_MS / 4;
const USUAL_BLOCK_BYTES = 4096;

/** Both follow from the disk's size unless given. */
export interface DiskSizes {
  /** Records are refused while less than this is free. */
  minFreeBytes?: number | undefined;
  /** The size at which a storage file is closed. */
  fileBytes?: number | undefined;
}

/**
 * The free space under a data directory. Records stop at a watermark, so that what frees space can still be written.
 * Since others may fill the same disk, a ballast file holds some of that reserve, and is given up when it is needed.
 */
export class DiskSpace {
  /** The size at which a storage file is closed. Less on a small disk, so that compaction has files to work on. */
  readonly fileBytes: number;
  private readonly directory: string;
  private readonly ballast: string;
  private readonly ballastBytes: number;
  private readonly watermarkBytes: number;
  private readonly blockBytes: number;
  private hasBallast: boolean;
  /** What `statfs` reported as free when a write last found no space, as happens under a user's disk quota. */
  private unusable: { bytes: number; atMs: number } = { bytes: 0, atMs: -Infinity };
  private last: { space: Space; untilMs: number } = { space: { freeBytes: 0, roomBytes: 0 }, untilMs: 0 };

  constructor(directory: string, sizes: DiskSizes = {}) {
    const { blocks, bsize } = statfsSync(directory);
    this.directory = directory;
    this.blockBytes = blockBytesOf(directory, blocks, bsize);
    this.fileBytes =
      sizes.fileBytes ?? Math.max(MIB, Math.min(Math.floor((blocks * this.blockBytes) / 32), MAX_FILE_BYTES));
    this.watermarkBytes = sizes.minFreeBytes ?? RESERVED_FILES * this.fileBytes;
    this.ballast = join(directory, "reserve");
    this.ballastBytes = Math.min(2 * this.fileBytes, MAX_BALLAST_BYTES);
    this.hasBallast = existsSync(this.ballast);
    this.measure();
  }

  measure(): Space {
    const nowMs = performance.now();
    if (nowMs >= this.last.untilMs) {
      const space = this.measureNow();
      this.last = { space, untilMs: space.roomBytes > AMPLE_BYTES ? nowMs + AMPLE_MS : 0 };
    }
    return this.last.space;
  }

  private measureNow(): Space {
    let freeBytes = this.freeBytes();
    const wantsBallast = freeBytes > (this.hasBallast ? this.ballastBytes / 2 : 3 * this.ballastBytes);
    if (wantsBallast !== this.hasBallast) {
      this.setBallast(wantsBallast ? this.ballastBytes : 0);
      freeBytes = this.freeBytes();
    }
    return { freeBytes, roomBytes: freeBytes - this.watermarkBytes };
  }

  /**
   * Runs a write of about so many bytes once there is room. If it fails because the disk is full after all, it runs
   * again when there is room, so it must be safe to repeat. Throws if `isGivenUp` comes first.
   */
  async write<Result>(bytes: number, isGivenUp: () => boolean, work: () => Result | Promise<Result>): Promise<Result> {
    for (;;) {
      // A write that would free space must be tried even while `statfs` is distrusted.
      const hasRoom = this.measure().freeBytes + this.doubtedBytes() >= bytes;
      const startMs = performance.now();
      try {
        if (hasRoom) return await work();
      } catch (error) {
        if (!this.wasFull(startMs, bytes)) throw error;
      }
      if (isGivenUp()) throw new Error("the disk is full");
      await sleep(hasRoom ? RETRY_MS : POLL_MS);
    }
  }

  /** Whether a write failed for lack of space. LMDB gives the same error for a failed sync, so a test write decides. */
  private wasFull(sinceMs: number, bytes: number): boolean {
    if (this.unusable.atMs < sinceMs) this.setBallast(this.ballastBytes + bytes);
    this.setBallast(0);
    return this.unusable.atMs >= sinceMs;
  }

  private freeBytes(): number {
    return this.statedFreeBytes() - this.doubtedBytes();
  }

  private doubtedBytes(): number {
    return performance.now() - this.unusable.atMs < DOUBT_MS ? this.unusable.bytes : 0;
  }

  private statedFreeBytes(): number {
    return statfsSync(this.directory).bavail * this.blockBytes;
  }

  private setBallast(bytes: number): void {
    this.hasBallast = bytes > 0;
    try {
      if (this.hasBallast) return writeFileSync(this.ballast, Buffer.alloc(bytes));
    } catch (error) {
      this.hasBallast = false;
      if (isLackOfRoom(error)) {
        this.unusable = { bytes: this.statedFreeBytes(), atMs: performance.now() };
        this.last.untilMs = 0;
      }
    }
    rmSync(this.ballast, { force: true });
  }
}

export function isLackOfRoom(error: unknown): boolean {
  const { code, errno } = error as NodeJS.ErrnoException;
  // Node gives no `code` for an exceeded disk quota.
  return code === "ENOSPC" || errno === -constants.errno.EDQUOT;
}

/**
 * `statfs` counts in units of `frsize`, which Node does not give. `bsize` is the same on most file systems, but on
 * Docker Desktop's shared folders it is 256 times as much. `df` knows the difference.
 */
function blockBytesOf(directory: string, blocks: number, bsize: number): number {
  if (bsize <= USUAL_BLOCK_BYTES) return bsize;
  const { stdout } = spawnSync("df", ["-Pk", directory], { encoding: "utf8" });
  const totalKib = Number(/ (\d+) +\d+ +-?\d+ +\d+% /.exec(stdout ?? "")?.[1]);
  return totalKib > 0 && blocks > 0 ? 2 ** Math.round(Math.log2((1024 * totalKib) / blocks)) : bsize;
}
