import { type BatchId, headOf, openBody } from "../../../packages/log/batch.ts";
import { type Disk, type Host, TICK_MS } from "../../../packages/log/ports.ts";
import { type Task, type Tasks, wait } from "../../../packages/log/task.ts";
import type { Timing } from "../../../packages/log/timing.ts";
import type { Copies } from "./copies.ts";
import type { Repair } from "./repair.ts";

/** About a terabyte in three days. */
const BYTES_A_TICK = 100 * 1024;
/** Once a file is known to be damaged, the copies that it held are short until they are found. */
const URGENT_BYTES_A_TICK = 4 * 1024 * 1024;
const MOST_SAVED_TICKS = 8;
/** A smaller batch counts as this many bytes, since finding and opening it takes time whatever its size. */
const MIN_BATCH_COST_BYTES = 8 * 1024;
const REST_HEARTBEATS = 300;

export interface ScrubOptions {
  host: Host;
  disk: Disk;
  timing: Timing;
  tasks: Tasks;
  copies: Copies;
  repair: Repair;
}

/** Reads every batch, slowly and for ever, so that damage is mended while other copies are still sound. */
export function* scrub({ host, disk, timing, tasks, copies, repair }: ScrubOptions): Task {
  for (let scrubbedFor = 0; ;) {
    const damages = disk.damages;
    let owedBytes = 0;
    for (const segment of copies.segments()) {
      // Batches written from now on wait for the next pass. Otherwise a pass might never leave a segment that grows.
      const end = copies.progress(segment)[1];
      for (let number = 0; number < Math.min(end, copies.progress(segment)[1]) && disk.damages === damages; number++) {
        const batch = disk.get(segment, number);
        const id = { segment, number };
        if (!isSound(id, batch)) {
          // In a single process a batch counts before its commit, and a read sees it only after.
          yield* wait<void>((done) => disk.whenDurable(done));
          if (number < copies.progress(segment)[1] && !isSound(id, disk.get(segment, number))) repair.mend(id);
        }
        owedBytes += Math.max(batch?.length ?? 0, MIN_BATCH_COST_BYTES);
        const allowance = damages > scrubbedFor ? URGENT_BYTES_A_TICK : BYTES_A_TICK;
        while (owedBytes >= allowance) {
          const sinceMs = host.monotonicMs();
          yield* tasks.sleep(1);
          // An idle process ticks less often.
          const ticks = Math.min(Math.round((host.monotonicMs() - sinceMs) / TICK_MS), MOST_SAVED_TICKS);
          owedBytes -= allowance + Math.max(ticks - 1, 0) * BYTES_A_TICK;
        }
        yield* tasks.until(() => !repair.isBusyMending);
      }
    }
    scrubbedFor = disk.damages === damages ? damages : scrubbedFor;
    const nextMs = host.monotonicMs() + REST_HEARTBEATS * timing.heartbeatMs;
    yield* tasks.until(() => host.monotonicMs() >= nextMs || disk.damages > scrubbedFor);
  }
}

function isSound(id: BatchId, batch: Uint8Array | undefined): boolean {
  const head = headOf(id, batch);
  return head !== undefined && openBody(head, batch!.subarray(head.headBytes)) !== undefined;
}
