/** Starts a log's journal and first file with 0 to 7 pages free, makes room once a write has failed, and prints what it reads back. */
import { rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { openLogFiles } from "../../apps/storage/lmdb/log-files.ts";
import { DiskSpace } from "../../packages/log/disk/disk-space.ts";
import { until } from "../../testbed/until.ts";
import { range } from "../client/records.ts";

const disk = process.argv[2];
const [folder, filler] = [join(disk, "log"), join(disk, "filler")];
const fail = (fault) => {
  throw new Error("the log failed", { cause: fault });
};
const read = [];
for (const pages of range(8)) {
  const space = new DiskSpace(disk, { fileBytes: 65_536 });
  const files = openLogFiles(folder, { fail, damaged: fail }, space);
  try {
    writeFileSync(filler, Buffer.alloc(2 ** 20));
  } catch {
    truncateSync(filler, statSync(filler).size - 4096 * pages);
  }
  files.put(1, 0, Buffer.of(pages));
  await new Promise(setImmediate);
  files.put(1, 1, Buffer.alloc(200_000, pages));
  const durable = new Promise((resolve) => files.whenDurable(resolve));
  await until("the disk to be found full", () => space.measure().roomBytes < 0);
  rmSync(filler);
  await durable;
  read.push([files.get(1, 0)[0], files.get(1, 1)[0]]);
  await files.close();
  rmSync(folder, { recursive: true });
}
console.log(JSON.stringify(read));
