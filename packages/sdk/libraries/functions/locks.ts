/** A lock is the last record of its tag. It is taken and released in the appends of its holder's journal. */
import { onAbort, pause } from "../../../primitives/abort.ts";
import { delayMs, hasCode, outlast, type Retry } from "../bookkeeping/backoff.ts";
import { Slots } from "../handlers/slots.ts";
import { type Lock, lockTag, type Operation, storedIn } from "./records.ts";
import type { Run } from "./run.ts";

const POLL: Retry = { attempts: Infinity, backoffMs: 2, maxBackoffMs: 100 };

export class Locks {
  /** Of one worker's runs that want a lock, only the first in line asks the log. */
  private readonly lines: Map<string, Slots> = new Map();

  /** The logged value is the time at which the lock expires. */
  async acquire(run: Run, operation: Operation, ttlMs: number): Promise<void> {
    const { name } = operation;
    const line = this.lines.get(name) ?? new Slots(1, () => line.free === 1 && this.lines.delete(name));
    this.lines.set(name, line);
    const turn = line.take();
    const forget = onAbort(run.signal, turn.release);
    try {
      if (!turn.isGranted) run.wait(operation, { polls: true });
      await turn.granted;
      for (let tries = 1; run.mayPerform(operation); tries++) {
        const { lock, position } = await readLock(run, name);
        const untilMs = Date.now() + ttlMs;
        const next: Lock = { type: "lock", name, holder: run.keyOf(operation.n), untilMs };
        const isFree = lock === undefined || lock.untilMs <= Date.now();
        if (isFree && (await replace(run, operation, next, position))) return;
        // A worker that was taken over may have got the lock for this very operation.
        if (lock?.holder === next.holder) await run.journal.refresh();
        if (tries === 1) run.wait(operation, { polls: true });
        await pause(delayMs(POLL, tries), run.signal);
      }
    } finally {
      forget();
      turn.release();
    }
  }
}

/** Leaves the lock alone if another has it by now. `taken` is the number of the operation that took it. */
export async function release(run: Run, operation: Operation, taken: number): Promise<void> {
  for (;;) {
    const { lock, position } = await readLock(run, operation.name);
    if (lock?.holder !== run.keyOf(taken)) break;
    if (await replace(run, operation, { ...lock, untilMs: 0 }, position)) return;
  }
  await run.log(operation, {});
}

async function readLock({ place, signal }: Run, name: string): Promise<{ lock: Lock | undefined; position: number }> {
  const { records, position } = await outlast(signal, () => place.app.book.latest({ tags: [lockTag(name)], signal }));
  return { lock: records[0] && storedIn<Lock>(records[0]), position };
}

/** Gives false if the lock has changed since `after`. */
async function replace(run: Run, operation: Operation, lock: Lock, after: number): Promise<boolean> {
  const { app } = run.place;
  const unless = [{ book: app.book.name, tag: lockTag(lock.name), after }];
  try {
    await run.log(operation, { value: lock.untilMs }, { records: [app.record(lock)], unless });
    return true;
  } catch (error) {
    if (hasCode(error, "condition_failed", "trimmed")) return false;
    throw error;
  }
}
