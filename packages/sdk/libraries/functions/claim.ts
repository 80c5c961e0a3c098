import { retryTransient } from "../bookkeeping/retry.ts";
import type { Message } from "../queue/index.ts";
import { writeEnd } from "./last-write.ts";
import { type Dispatch, storedIn, ticketTag } from "./records.ts";
import type { InvocationRun } from "./run.ts";

/** Reads the journal, and makes this worker the invocation's owner. Gives false if the message is obsolete. */
export async function claimInvocation(run: InvocationRun, message: Message<Dispatch>): Promise<boolean> {
  const { journal, identity, worker } = run;
  const { attempt } = message;
  const { ticket, start, wake } = message.data;
  await run.acquirePermit();
  if (start !== undefined && attempt === 1) {
    // The start was appended with this message, whose id is its seq. So the journal need not be read.
    journal.assume(start, message.id);
    return true;
  }
  if (wake && attempt === 1 && (await isAwake(run))) return false;
  await journal.refresh();
  const isWanted = (): boolean =>
    journal.ticket === ticket ? journal.attempt <= attempt : wake === true && journal.isSuspended;
  if (journal.isOver || !isWanted()) return false;
  const crashed = attempt > 1 && !journal.isSuspended;
  const crashes = journal.crashes + Number(crashed);
  const isSuspect = crashed && crashes >= Math.min(2, worker.maxCrashes - 1) && crashes < worker.maxCrashes;
  if (isSuspect) await run.takeQuarantine(crashes);
  const entry = { type: "resume" as const, ...identity, ticket, attempt, crashed, error: journal.mismatch };
  if (!(await journal.write({ entry, isWanted }))) return false;
  if (journal.crashes < worker.maxCrashes) return true;
  const reason = `${crashes} workers in a row died or stalled in this invocation, with no step logged between`;
  await writeEnd(run, { error: { name: "CrashError", message: reason, code: "too_many_crashes" } });
  return false;
}

/** Whether a parent is running. If so it needs no wake-up, as it cannot suspend with a child's result unread. */
async function isAwake({ identity, worker: { app, gone: signal } }: InvocationRun): Promise<boolean> {
  const last = await retryTransient(signal, () => app.book.readPrev({ tag: ticketTag(identity.run), signal }));
  // A record with headers is a copy that a sweep made, and may stand after a newer record.
  return last === undefined || (last.headers === undefined && storedIn(last).type === "resume");
}
