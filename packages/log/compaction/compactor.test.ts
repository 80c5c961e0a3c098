import { expect, test } from "vitest";
import { openLogFiles } from "../../../apps/storage/lmdb/log-files.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { ManualHost } from "../../../testbed/manual-host.ts";
import { scratchDir } from "../../../testbed/scratch.ts";
import { until } from "../../../testbed/until.ts";
import { DiskSpace } from "../disk/disk-space.ts";
import { Tasks } from "../task.ts";
import { FileCompactor } from "./compactor.ts";

test.each([0, 2 ** 31, 2 ** 40])(
  "an erasure judges each value of the newest file once, from number %d",
  async (first) => {
    const folder = scratchDir();
    const fail = (fault: unknown) => expect.unreachable(JSON.stringify(fault));
    const disk = openLogFiles(folder, { fail, damaged: fail }, new DiskSpace(folder));
    defer(() => disk.close());
    const keys = [1, 2].flatMap((series) => [0, 1, 2].map((nth) => [series, first + nth] as const));
    for (const [series, number] of keys) disk.put(series, number, Buffer.of(1));

    const host = Object.assign(new ManualHost(), { soon: setImmediate, later: setImmediate });
    const tasks = new Tasks(host);
    const judged: number[][] = [];
    const compactor = new FileCompactor({
      host,
      disk,
      tasks,
      intervalMs: 8,
      version: () => 0,
      erasure: () => 1,
      *judge(_segment, batches) {
        judged.push(...batches.map(({ series, number }) => [series, number]));
        yield* tasks.yieldToIo();
        return batches.map(({ bytes }) => ({ keptBytes: bytes, erases: () => false, copy: () => {} }));
      },
    });
    tasks.run(compactor.run());
    await new Promise((resolve) => setImmediate(resolve));
    host.monotonic++;
    tasks.tick();
    await until("the erasure", () => compactor.finishedErasure === 1 || judged.length > keys.length);
    expect(judged).toEqual(keys);
  },
);
