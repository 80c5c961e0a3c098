import { existsSync, rmSync, statfsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Space } from "../ports.ts";

const POLL_MS = 50;
const MIB = 1024 * 1024;
/** No disk is written this fast, so with this much room a reading holds for this long. */
const AMPLE_BYTES = 4096 * MIB;
const AMPLE_MS = 50;
const MAX_FILE_BYTES = 64 * MIB;
const MAX_BALLAST_BYTES = 8 * MIB;
/** Room to copy a file's survivors, for the index, and for what is in flight when the watermark is reached. */
const RESERVED_FILES = 4;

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
  /** Smaller on a small disk, so that reclaim has files to work on before the disk is full. */
  readonly fileBytes: number;
  private readonly directory: string;
  private readonly ballast: string;
  private readonly ballastBytes: number;
  private readonly watermarkBytes: number;
  private hasBallast: boolean;
  private last: { space: Space; untilMs: number } = { space: { freeBytes: 0, roomBytes: 0 }, untilMs: 0 };

  constructor(directory: string, sizes: DiskSizes = {}) {
    const { blocks, bsize } = statfsSync(directory);
    this.directory = directory;
    this.fileBytes = sizes.fileBytes ?? Math.max(MIB, Math.min(Math.floor((blocks * bsize) / 32), MAX_FILE_BYTES));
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
      this.setBallast(wantsBallast);
      freeBytes = this.freeBytes();
    }
    return { freeBytes, roomBytes: freeBytes - this.watermarkBytes };
  }

  /** Throws if `isGivenUp` comes first. */
  async waitFor(bytes: number, isGivenUp: () => boolean): Promise<void> {
    while (this.measure().freeBytes < bytes) {
      if (isGivenUp()) throw new Error("the disk is full");
      await sleep(POLL_MS);
    }
  }

  private freeBytes(): number {
    const { bavail, bsize } = statfsSync(this.directory);
    return bavail * bsize;
  }

  private setBallast(isWanted: boolean): void {
    this.hasBallast = isWanted;
    try {
      if (isWanted) return writeFileSync(this.ballast, Buffer.alloc(this.ballastBytes));
    } catch {
      // Someone else took the space first.
      this.hasBallast = false;
    }
    rmSync(this.ballast, { force: true });
  }
}
