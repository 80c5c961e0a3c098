import { DiskSpace } from "../../../packages/log/disk/disk-space.ts";
import { decodeEntry } from "../../../packages/log/entry.ts";
import { type Disk, ENTRY_SERIES } from "../../../packages/log/ports.ts";
import type { RoleOptions } from "../../../packages/log/runtime/cluster-process.ts";
import type { Logger } from "../../../packages/log/runtime/driver.ts";
import type { Lifetime } from "../../../packages/log/runtime/lifetime.ts";
import { observeDisk } from "../../../packages/log/runtime/metrics.ts";
import { logFolder } from "./file-list.ts";
import { type LogFiles, openLogFiles } from "./log-files.ts";
import type { Damage } from "./segment-file.ts";

/** A smaller file is not worth closing. Frequent restarts would otherwise leave many tiny files. */
const WORTH_A_FILE_BYTES = 128 * 1024;
const ADVICE = "so it is not known which records were acknowledged. Check with `weftlog verify`, and restore a backup.";

/** Opens a log's files in a cluster. Damage is logged and not fatal, since other servers have copies. */
export function openFiles(life: Lifetime, log: number, space: DiskSpace, logger: Logger | undefined): LogFiles {
  const damaged = ({ path, fault }: Damage): void => logger?.error({ log, path, fault }, "a file is damaged");
  return openLogFiles(logFolder(life.directory.path, log), { fail: life.fail, damaged }, space);
}

/** Opens each log's files when its role starts, and closes them after all that was started later has stopped. */
export function disks(life: Lifetime, options: RoleOptions): (log: number) => Disk {
  const space = new DiskSpace(life.directory.path, options);
  observeDisk(options.metrics, space);
  const opened: LogFiles[] = [];
  life.onClose(() => Promise.all(opened.map((files) => files.close())));
  return (log) => (opened[log] = openFiles(life, log, space, options.logger));
}

/**
 * Opens a single process's files. They have the only copy of the metalog, so damage to its end is fatal: going on would
 * lose records silently, and give out their seqs again.
 */
export function openOnlyFiles(life: Lifetime, space: DiskSpace, logger: Logger): LogFiles {
  const folder = logFolder(life.directory.path, 0);
  let isOpen = false;
  const damaged = ({ path, fault, mayHaveLostEnd }: Damage): void => {
    if (!mayHaveLostEnd) return logger.error({ path, fault }, "a file is damaged");
    const error = new Error(`${path} is damaged (${fault}), ${ADVICE}`);
    // Going on with the start would replay the journal and remove it, and the next start would find nothing wrong.
    if (!isOpen) throw error;
    life.fail(error);
  };
  const files = life.keep(openLogFiles(folder, { fail: life.fail, damaged }, space));
  isOpen = true;
  const entries = files.counts().get(ENTRY_SERIES) ?? 0;
  const isSound = (number: number): boolean =>
    decodeEntry(files.get(ENTRY_SERIES, number) ?? new Uint8Array(0)) !== undefined;
  if (entries > 0 && !(isSound(entries - 1) && (entries === 1 || files.get(ENTRY_SERIES, entries - 2) !== undefined))) {
    throw new Error(`the last metalog entry in ${folder} is damaged, ${ADVICE}`);
  }
  return files;
}

/**
 * Copies the metalog's end, from the entry before `position` on, into a new file. The next start needs only that file,
 * so if a file of records is damaged while the server is stopped, only those records are lost.
 */
export async function setEndApart(files: LogFiles, position: number): Promise<void> {
  files.flush();
  await durable(files);
  const newest = files.files().at(-1);
  if (newest === undefined || files.describe(newest).bytes < WORTH_A_FILE_BYTES) return;
  files.roll();
  for (let number = Math.max(position - 2, 0); number < (files.counts().get(ENTRY_SERIES) ?? 0); number++) {
    const entry = files.get(ENTRY_SERIES, number);
    if (entry !== undefined) files.put(ENTRY_SERIES, number, entry);
  }
}

export function durable(disk: Disk): Promise<void> {
  return new Promise((done) => disk.whenDurable(done));
}
