/** A lock's state is the last record with its tag. It changes in the same append as its holder's journal. */
import { onAbort, pause } from "../../../primitives/abort.ts";
import { type Backoff, retryDelayMs } from "../../../primitives/backoff.ts";
import { isConflict, retryTransient } from "../bookkeeping/retry.ts";
import { type CallOperation, type LockRecord, lockTag, storedIn } from "./records.ts";
import type { InvocationRun } from "./run.ts";

const POLL: Backoff = { backoffMs: 2, maxBackoffMs: 100 };

/** Polls until it gets the lock. The operation's logged value is the time at which the lock expires. */
export async function acquireLock(run: InvocationRun, operation: CallOperation, ttlMs: number): Promise<void> {
  const { name } = operation;
  const { lockWaiters } = run.worker;
  if (lockWaiters.isBusy(name)) run.wait(operation, { polls: true });
  const letNextTry = await lockWaiters.acquire(name, run.signal);
  const forget = onAbort(run.signal, letNextTry);
  try {
    for (let tries = 1; run.mayPerform(operation); tries++) {
      const { lock, position } = await readLock(run, name);
      const untilMs = Date.now() + ttlMs;
      const next: LockRecord = { type: "lock", name, holder: run.keyOf(operation.n), untilMs };
      const isFree = lock === undefined || lock.untilMs <= Date.now();
      if (isFree && (await swap(run, operation, next, position))) return;
      // The invocation's previous worker may have got the lock for this operation. Then the journal has the result.
      if (lock?.holder === next.holder) await run.journal.refresh();
      if (tries === 1) run.wait(operation, { polls: true });
      await pause(retryDelayMs(POLL, tries), run.signal);
    }
  } finally {
    forget();
    letNextTry();
  }
}

/** Releases the lock, unless another holder has it by now. `taken` is the number of the operation that took it. */
export async function releaseLock(run: InvocationRun, operation: CallOperation, taken: number): Promise<void> {
  for (;;) {
    const { lock, position } = await readLock(run, operation.name);
    if (lock?.holder !== run.keyOf(taken)) break;
    if (await swap(run, operation, { ...lock, untilMs: 0 }, position)) return;
  }
  await run.log(operation, {});
}

async function readLock(run: InvocationRun, name: string): Promise<{ lock: LockRecord | undefined; position: number }> {
  const options = { tags: [lockTag(name)], signal: run.signal };
  const { records, position } = await retryTransient(run.signal, () => run.worker.app.book.latest(options));
  return { lock: records[0] && storedIn<LockRecord>(records[0]), position };
}

/** A compare-and-set that also logs the operation's result. Gives false if the lock has changed since `after`. */
async function swap(run: InvocationRun, operation: CallOperation, lock: LockRecord, after: number): Promise<boolean> {
  const { app } = run.worker;
  const unless = [{ book: app.book.name, tag: lockTag(lock.name), after }];
  try {
    await run.log(operation, { value: lock.untilMs }, { records: [app.record(lock)], unless });
    return true;
  } catch (error) {
    if (isConflict(error)) return false;
    throw error;
  }
}
