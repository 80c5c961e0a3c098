import { describe, expect } from "vitest";
import { openLogFiles } from "../../apps/storage/lmdb/log-files.ts";
import { DiskSpace } from "../../packages/log/disk/disk-space.ts";
import { defer } from "../../testbed/cleanup.ts";
import { Random } from "../../testbed/random.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { Clock } from "../verification/simulation/clock.ts";
import { MemoryDisk } from "../verification/simulation/memory-disk.ts";
import type { Process } from "../verification/simulation/process.ts";
import { WriteQueue } from "../verification/simulation/write-queue.ts";
import { diskConformance } from "./disk.ts";

describe("LMDB files with a journal", () => {
  diskConformance((fileBytes) => {
    const folder = scratchDir();
    const fail = (fault: unknown) => expect.unreachable(String(fault));
    const open = () => openLogFiles(folder, { fail, damaged: fail }, new DiskSpace(folder, { fileBytes }));
    let disk = open();
    defer(() => disk.close());
    return { disk, reopen: () => disk.close().then(() => (disk = open())) };
  });
});

describe("the simulator's disk", () => {
  diskConformance((fileBytes) => {
    const [clock, memory] = [new Clock(), new MemoryDisk(fileBytes)];
    const timer = setInterval(() => clock.runFor(100), 1);
    defer(() => clearInterval(timer));
    const process = { run: (task) => task(), after: (delayMs, task) => clock.after(delayMs, task) } as Process;
    const newQueue = () => new WriteQueue(clock, new Random(1), 1);
    const open = () => memory.open(process, newQueue(), newQueue());
    return { disk: open(), reopen: async () => open() };
  });
});
