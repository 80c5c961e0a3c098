import type { DiskSpace } from "../../../packages/log/disk/disk-space.ts";
import { SyncedJournalFile } from "../../../packages/log/disk/journal-file.ts";
import { BLOCK_BYTES } from "../../../packages/log/journal/format.ts";
import { JournaledDisk } from "../../../packages/log/journal/journaled-disk.ts";
import type { Disk } from "../../../packages/log/ports.ts";
import { afterMicrotasks } from "../../../packages/log/runtime/running.ts";
import { until } from "../../../packages/log/until.ts";
import type { Damage } from "./segment-file.ts";
import { type FileFaults, SegmentFiles } from "./segment-files.ts";

/**
 * The journal takes commits of up to a 16th of this. Writing a larger one twice costs more than the sync that it saves.
 */
const MAX_RING_BYTES = 2 * 1024 * 1024;
/** What moving the journal's writes to the LMDB files needs, beside their own bytes. */
const FLUSH_ROOM_BYTES = 256 * 1024;

export interface LogFiles extends Disk {
  /** Finishes the writes made so far, and leaves them all in the LMDB files unless the disk is too full for that. */
  close(): Promise<void>;
}

/** Opens the folder of one log: its LMDB files, with the journal in front. */
export function openLogFiles(folder: string, faults: FileFaults, space: DiskSpace): LogFiles {
  let hasFailed = false;
  const fail = (error: Error): void => {
    hasFailed = true;
    file.stop();
    faults.fail(error);
  };
  const file = new SyncedJournalFile(folder, space, fail);
  // `faults.damaged` may throw. Damage that opening finds is reported below, where that also closes the files.
  let found: Damage[] | undefined = [];
  const report = (damage: Damage): void => (found ? void found.push(damage) : faults.damaged(damage));
  const store = new SegmentFiles(folder, { fail, damaged: report }, space);
  const foundAtOpening = found;
  found = undefined;
  // On a small disk the ring is smaller, so that the reserve has room for all that it holds.
  const ringBlocks = Math.ceil(Math.min(MAX_RING_BYTES, space.fileBytes / 2) / BLOCK_BYTES);
  const damaged = (fault: string): void => faults.damaged({ path: file.path, fault, mayHaveLostEnd: true });
  const guarded = (task: () => void) => (): void => {
    try {
      if (!hasFailed) task();
    } catch (cause) {
      fail(new Error(`a write to ${folder} failed: ${(cause as Error).message}`, { cause }));
    }
  };
  const soon = (task: () => void): void => afterMicrotasks(guarded(task));
  const later = (task: () => void): void => void setImmediate(guarded(task));
  let disk: JournaledDisk;
  try {
    for (const damage of foundAtOpening) faults.damaged(damage);
    disk = new JournaledDisk({ store, file, ringBlocks, damaged, soon, later });
  } catch (error) {
    void store.close();
    throw error;
  }
  const close = async (): Promise<void> => {
    let isDone = false;
    file.isClosing = store.isClosing = true;
    if (disk.space().freeBytes > FLUSH_ROOM_BYTES) disk.removeJournal();
    disk.whenDurable(() => (isDone = true));
    await until(() => isDone || hasFailed);
    await Promise.all([file.close(), store.close()]);
  };
  return Object.assign(disk, { close });
}
