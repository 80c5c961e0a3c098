import { onAbort, pause } from "../../../primitives/abort.ts";
import { type Backoff, retryDelayMs } from "../../../primitives/backoff.ts";
/** A lock is the last record of its tag. It is taken and released in the appends of its holder's journal. */
import { isConflict, outlast } from "../bookkeeping/backoff.ts";
import { type Lock, lockTag, type Operation, storedIn } from "./records.ts";
import type { Run } from "./run.ts";

const POLL: Backoff = { backoffMs: 2, maxBackoffMs: 100 };

/** The logged value is the time at which the lock expires. */
export async function acquire(run: Run, operation: Operation, ttlMs: number): Promise<void> {
  const { name } = operation;
  const { lockWaiters } = run.place;
  if (lockWaiters.isBusy(name)) run.wait(operation, { polls: true });
  const letNextTry = await lockWaiters.acquire(name, run.signal);
  const forget = onAbort(run.signal, letNextTry);
  try {
    for (let tries = 1; run.mayPerform(operation); tries++) {
      const { lock, position } = await readLock(run, name);
      const untilMs = Date.now() + ttlMs;
      const next: Lock = { type: "lock", name, holder: run.keyOf(operation.n), untilMs };
      const isFree = lock === undefined || lock.untilMs <= Date.now();
      if (isFree && (await replace(run, operation, next, position))) return;
      // A worker that was taken over may have got the lock for this very operation.
      if (lock?.holder === next.holder) await run.journal.refresh();
      if (tries === 1) run.wait(operation, { polls: true });
      await pause(retryDelayMs(POLL, tries), run.signal);
    }
  } finally {
    forget();
    letNextTry();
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
    if (isConflict(error)) return false;
    throw error;
  }
}
