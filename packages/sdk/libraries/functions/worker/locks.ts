/** A lock's state is the last record with its tag. It changes in the same append as its holder's journal. */
import { onAbort, pause } from "../../../../primitives/abort.ts";
import { type Backoff, retryDelayMs } from "../../../../primitives/backoff.ts";
import { isConflict, retryTransient } from "../../bookkeeping/retry.ts";
import { appendUnless } from "../core/lookup.ts";
import { type CallOperation, type LockRecord, lockTag, storedIn } from "../core/records.ts";
import type { InvocationRun } from "./run.ts";

const POLL: Backoff = { backoffMs: 2, maxBackoffMs: 100 };

/** Polls until it gets the lock. The operation's logged value is the time at which the lock expires. */
export async function acquireLock(
  run: InvocationRun,
  operation: CallOperation,
  signal: AbortSignal,
  ttlMs: number,
): Promise<void> {
  const { name } = operation;
  const { lockWaiters } = run.worker;
  if (lockWaiters.isBusy(name)) run.wait(operation, { polls: true });
  const letNextTry = await lockWaiters.acquire(name, signal);
  const forget = onAbort(signal, letNextTry);
  try {
    for (let tries = 1; run.mayPerform(operation); tries++) {
      const { lock, position } = await readLock(run, name);
      const untilMs = Date.now() + ttlMs;
      const next: LockRecord = { type: "lock", name, holder: run.keyOf(operation.n), untilMs };
      // After a retry, this operation may still be the holder, and takes the lock again. If it is the holder because an
      // earlier worker took the lock, the journal already has its result, and the swap writes nothing.
      const isFree = lock === undefined || lock.untilMs <= Date.now() || lock.holder === next.holder;
      if (isFree && (await swap(run, operation, next, position))) return;
      if (tries === 1) run.wait(operation, { polls: true });
      await pause(retryDelayMs(POLL, tries), signal);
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

/** Releases a lock for a function that has ended, and so logs nothing. */
export async function freeLock(run: InvocationRun, name: string, taken: number): Promise<void> {
  const { app, gone: signal } = run.worker;
  for (;;) {
    const { lock, position } = await readLock(run, name, signal);
    if (lock?.holder !== run.keyOf(taken)) return;
    const unless = [{ book: app.book.name, tag: lockTag(name), after: position }];
    if (await appendUnless(app, [app.record({ ...lock, untilMs: 0 })], unless, { overdraft: "drain", signal })) return;
  }
}

async function readLock(
  run: InvocationRun,
  name: string,
  signal: AbortSignal = run.signal,
): Promise<{ lock: LockRecord | undefined; position: number }> {
  const options = { tags: [lockTag(name)], signal };
  const { records, position } = await retryTransient(signal, () => run.worker.app.book.latest(options));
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
