/** The writes that end, suspend or interrupt a run. Each gives false if newer journal records made it obsolete. */
import { MAX_TIMER_MS } from "../../../internal.ts";
import { randomId } from "../../bookkeeping/ids.ts";
import { retryTransient } from "../../bookkeeping/retry.ts";
import { endOf } from "../core/end.ts";
import { CANCELLED } from "../core/failure.ts";
import { type EndOutcome, type Handoff, type OpenCall } from "../core/records.ts";
import { cancelChildren } from "../operating/control.ts";
import { freeLock } from "./locks.ts";
import type { InvocationRun } from "./run.ts";

/** A record names this many of the open operations at most. */
export const MAX_REPORTED_CALLS: number = 32;

/** An invocation that a cancellation has interrupted ends as cancelled, whatever its function did after that. */
export async function writeEnd(ending: InvocationRun, outcome: EndOutcome): Promise<boolean> {
  const { journal, operations } = ending;
  const { app, gone } = ending.worker;
  const { error } = outcome;
  if (operations.log.cancellation === "thrown") {
    const cause = error?.code === CANCELLED.code ? undefined : error;
    outcome = { error: { ...CANCELLED, ...(cause && { cause }) }, isCancelled: true };
    // The function may have ended before a branch that the cancellation cut short could release its lock.
    for (const [name, taken] of operations.log.locks) await retryTransient(gone, () => freeLock(ending, name, taken));
  }
  const { entry, records } = await retryTransient(gone, () => endOf(app, journal.start!, outcome));
  return journal.write({ entry, records, isWanted: () => ending.isOurs });
}

/** Suspends the invocation until `wakeAtMs`. With `Infinity`, only a child's end or a caller resumes it. */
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
  const calls = run.operations.open().slice(0, MAX_REPORTED_CALLS);
  const entry: Handoff = {
    type: "suspend",
    ...message,
    wakeAtMs: wakeAtMs < Infinity ? wakeAtMs : undefined,
    calls,
    // With no open call, the worker closed before its replay reached the journal's end. An earlier mismatch then stands.
    error: run.operations.divergence ?? (calls.length === 0 ? journal.mismatch : undefined),
  };
  return journal.write({ entry, records, isWanted });
}

/** Fails the open operations, for a cancellation. */
export async function writeInterrupt(run: InvocationRun, open: OpenCall[]): Promise<boolean> {
  const { app, gone } = run.worker;
  const { log } = run.operations;
  // The caller cancels the children too, but may have died first.
  await retryTransient(gone, () => cancelChildren(app, log, false, gone));
  const [calls, others] = [open.slice(0, MAX_REPORTED_CALLS), open.slice(MAX_REPORTED_CALLS).map(({ n }) => n)];
  const isWanted = (): boolean => run.isOurs && log.cancellation === "asked";
  return run.journal.write({ entry: { type: "interrupt", ...run.identity, calls, others }, isWanted });
}
