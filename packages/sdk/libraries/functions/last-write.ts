import { MAX_TIMER_MS } from "../../internal.ts";
/** The two ways in which a run ends with a write. Each gives false if newer journal records made it obsolete. */
import { randomId } from "../bookkeeping/ids.ts";
import { retryTransient } from "../bookkeeping/retry.ts";
import { type CallOutcome, headerOf } from "./records.ts";
import type { InvocationRun } from "./run.ts";

/** Ends the invocation. A child's result goes to its parent's journal in the same append, so no trim can lose it. */
export async function writeEnd(ending: InvocationRun, outcome: CallOutcome): Promise<boolean> {
  const { journal } = ending;
  const { app, gone } = ending.worker;
  const start = journal.start!;
  const records = [];
  if (start.parent !== undefined) {
    const { id, run, n, function: name } = start.parent;
    records.push(app.record({ type: "result", id, run, n, kind: "invoke", name: start.function, ...outcome }));
    records.push(await retryTransient(gone, () => app.dispatch(name, { id, run, ticket: randomId(), wake: true })));
  }
  const entry = { type: "end" as const, ...headerOf(start), ...outcome };
  return journal.write({ entry, records, isWanted: () => ending.isOurs });
}

/** Suspends the invocation until `wakeAtMs`. With `Infinity`, only the end of a child resumes it. */
export async function writeSuspension(run: InvocationRun, wakeAtMs: number, isWanted: () => boolean): Promise<boolean> {
  const { journal, identity } = run;
  const { app, gone } = run.worker;
  const message = { ...identity, ticket: randomId() };
  const records = [];
  if (wakeAtMs < Infinity) {
    // A sleep that is longer than any timer wakes on the way, and is suspended again.
    const delayMs = Math.min(Math.max(wakeAtMs - Date.now(), 0), MAX_TIMER_MS);
    records.push(await retryTransient(gone, () => app.dispatch(journal.start!.function, message, delayMs)));
  }
  return journal.write({ entry: { type: "suspend", ...message, error: run.operations.divergence }, records, isWanted });
}
