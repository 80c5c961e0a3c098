import { retryTransient } from "../../bookkeeping/retry.ts";
import { inNextTask } from "../../handlers/next-task.ts";
import type { Message } from "../../queue/index.ts";
import type { App } from "../core/app.ts";
import { CANCELLED } from "../core/failure.ts";
import { itemOf } from "../core/lookup.ts";
import { CANCEL_TAG, type Dispatch, storedIn, ticketTag } from "../core/records.ts";
import { writeEnd } from "./last-write.ts";
import type { InvocationRun } from "./run.ts";

/** Reads the journal, and makes this worker the invocation's owner. Gives false if the message is obsolete. */
export async function claimInvocation(run: InvocationRun, message: Message<Dispatch>): Promise<boolean> {
  const { journal, identity, worker } = run;
  const { attempt } = message;
  const { ticket, start, wake } = message.data;
  await run.acquirePermit();
  if (start !== undefined && attempt === 1 && (await worker.lastCancel()) < message.id) {
    // The start was appended with this message, whose id is its seq. So the journal need not be read.
    journal.assume(start, message.id);
    return true;
  }
  if (wake && attempt === 1 && (await isAwake(run))) return false;
  await journal.refresh();
  const isWanted = (): boolean =>
    journal.ticket === ticket ? journal.attempt <= attempt : wake === true && journal.isSuspended;
  if (journal.isOver || !isWanted()) return false;
  const { cancellation } = run.operations.log;
  if (cancellation === "asked" && ticket === identity.run && attempt === 1) {
    // No worker has begun it, so there is nothing to clean up.
    await writeEnd(run, { error: CANCELLED, isCancelled: true });
    return false;
  }
  const crashed = attempt > 1 && !journal.isSuspended;
  const crashes = journal.crashes + Number(crashed);
  const isSuspect = crashed && crashes >= Math.min(2, worker.maxCrashes - 1) && crashes < worker.maxCrashes;
  if (isSuspect) await run.takeQuarantine(crashes);
  for (;;) {
    // A resume record carries any replay mismatch forward, so that the status and a cancel still see it. If another
    // run logs a mismatch before this append lands, the record would erase it, so it is built again.
    const { mismatch } = journal;
    const entry = { type: "resume" as const, ...identity, ticket, attempt, crashed, error: mismatch };
    if (await journal.write({ entry, isWanted: () => isWanted() && journal.mismatch === mismatch })) break;
    if (journal.isOver || !isWanted()) return false;
  }
  if (journal.crashes < worker.maxCrashes) return true;
  const reason = `${crashes} workers in a row died or stalled in this invocation, with no step logged between`;
  await writeEnd(run, { error: { name: "CrashError", message: reason, code: "too_many_crashes" } });
  return false;
}

/** Whether the invocation is running. If so it needs no wake-up, as it cannot suspend with a record unread. */
async function isAwake({ identity, worker: { app, gone: signal } }: InvocationRun): Promise<boolean> {
  const last = await retryTransient(signal, () => app.book.readPrev({ tag: ticketTag(identity.run), signal }));
  return last === undefined || (!itemOf(last).isCopy && ["resume", "progress"].includes(storedIn(last).type));
}

/**
 * Gives a function that finds a seq which no cancellation in the app is above, even a trimmed one. A worker asks before
 * it begins an invocation whose journal it has not read. Invocations that it claimed together share one request.
 */
export function lastCancelFinder({ book }: App, signal: AbortSignal): () => Promise<number> {
  let next: Promise<number> | undefined;
  const find = async (): Promise<number> => {
    await new Promise<void>(inNextTask);
    next = undefined;
    const { records, floor } = await retryTransient(signal, () => book.latest({ tags: [CANCEL_TAG], signal }));
    return Math.max(records[0]?.seq ?? 0, floor);
  };
  return () => (next ??= find());
}
