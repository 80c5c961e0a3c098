import { existsSync } from "node:fs";
import { DiskSpace } from "../../../packages/log/disk/disk-space.ts";
import { decodeEntry } from "../../../packages/log/entry.ts";
import { firstEntry } from "../../../packages/log/kept-entries.ts";
import { type Disk, ENTRY_SERIES } from "../../../packages/log/ports.ts";
import type { RoleOptions } from "../../../packages/log/runtime/cluster-process.ts";
import { Lifetime } from "../../../packages/log/runtime/lifetime.ts";
import { logFolder } from "../../storage/lmdb/file-list.ts";
import { openLogFiles } from "../../storage/lmdb/log-files.ts";
import type { Damage } from "../../storage/lmdb/segment-file.ts";
import { CommandFailure } from "../terminal/failure.ts";
import { type EntryRange, loadMetalogs } from "./load-metalog.ts";

/**
 * Fills empty JetStream streams from a stopped orderer's copy of the metalog, and returns each log's last position.
 * Without `connect` it only checks the copy, once the journal that a crash may have left is replayed.
 */
export async function rebuildMetalog(data: string, connect?: RoleOptions["connect"]): Promise<number[]> {
  if (!existsSync(logFolder(data, 0))) throw new CommandFailure(`${data} is not an orderer's data directory.`);
  const running = await Lifetime.begin(data, "orderer", async (life) => {
    const space = new DiskSpace(life.directory.path);
    const copies: EntryRange[] = [];
    for (let log = 0; existsSync(logFolder(data, log)); log++) {
      const folder = logFolder(data, log);
      copies.push(entriesOf(life.keep(openLogFiles(folder, { fail: life.fail, damaged }, space)), folder));
    }
    if (connect !== undefined) await loadMetalogs(life.keep(await connect(life.fail)), copies);
    return { positions: copies.map(({ last }) => last) };
  });
  await running.close();
  return running.positions;
}

/** Damage before the end is found by `entriesOf`, as an entry that is missing. */
function damaged({ path, fault, mayHaveLostEnd }: Damage): void {
  if (mayHaveLostEnd) throw new CommandFailure(`${path} is damaged (${fault}). Use another orderer's copy.`);
}

function entriesOf(disk: Disk, folder: string): EntryRange {
  const at = (position: number): Uint8Array => disk.get(ENTRY_SERIES, position - 1) ?? new Uint8Array(0);
  const entries = { first: firstEntry(disk), last: disk.counts().get(ENTRY_SERIES) ?? 0, at };
  for (let position = entries.first; position <= entries.last; position++) {
    if (decodeEntry(at(position)) === undefined) {
      throw new CommandFailure(`entry ${position} in ${folder} is missing or damaged. Use another orderer's copy.`);
    }
  }
  return entries;
}
