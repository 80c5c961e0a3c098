import { type BatchId, verifyBatch } from "../../../packages/log/batch.ts";
import { TICK_MS } from "../../../packages/log/ports.ts";
import { type Task, type Tasks, wait } from "../../../packages/log/task.ts";
import type { StorageContext } from "./copies.ts";
import type { Repair } from "./repair.ts";

/** About a terabyte in three days. */
const BYTES_PER_TICK = 100 * 1024;
/** The rate after a file is found damaged: its batches have a copy too few until the scrub has found them. */
const URGENT_BYTES_PER_TICK = 4 * 1024 * 1024;
const MOST_SAVED_TICKS = 8;
/** A smaller batch counts as this many bytes, since finding and opening it takes time whatever its size. */
const MIN_BATCH_COST_BYTES = 8 * 1024;
const PAUSE_HEARTBEATS = 300;

/** Verifies every batch, slowly and for ever, so that damage is repaired while other copies are still intact. */
export function* scrub({ host, disk, timing, copies }: StorageContext, tasks: Tasks, repair: Repair): Task {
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
          // In a single process a batch is counted before its commit, and cannot be read until after it.
          yield* wait<void>((done) => disk.whenDurable(done));
          if (number < copies.progress(segment)[1] && !isSound(id, disk.get(segment, number)))
            repair.replaceDamaged(id);
        }
        owedBytes += Math.max(batch?.length ?? 0, MIN_BATCH_COST_BYTES);
        const allowance = damages > scrubbedFor ? URGENT_BYTES_PER_TICK : BYTES_PER_TICK;
        while (owedBytes >= allowance) {
          const sinceMs = host.monotonicMs();
          yield* tasks.sleep(1);
          // An idle process ticks less often, so one sleep may stand for several ticks.
          const ticks = Math.min(Math.round((host.monotonicMs() - sinceMs) / TICK_MS), MOST_SAVED_TICKS);
          owedBytes -= allowance + Math.max(ticks - 1, 0) * BYTES_PER_TICK;
        }
        yield* tasks.until(() => !repair.isBusyReplacing);
      }
    }
    scrubbedFor = disk.damages === damages ? damages : scrubbedFor;
    const nextMs = host.monotonicMs() + PAUSE_HEARTBEATS * timing.heartbeatMs;
    yield* tasks.until(() => host.monotonicMs() >= nextMs || disk.damages > scrubbedFor);
  }
}

function isSound(id: BatchId, batch: Uint8Array | undefined): boolean {
  return batch !== undefined && verifyBatch(batch, id) !== undefined;
}
