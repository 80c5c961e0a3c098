/** Carries out each kind of operation, when the journal has no result for it yet. */
import { linkedAbort, pause, unlessAborted } from "../../../../primitives/abort.ts";
import { retryDelayMs } from "../../../../primitives/backoff.ts";
import { hasCode, MAX_TIMER_MS } from "../../../internal.ts";
import { OUTAGE_PAUSE_MS, type Retry, retryTransient } from "../../bookkeeping/retry.ts";
import type { Store, Transaction, TransactionBody, TransactionOptions } from "../../store/index.ts";
import { requireHead } from "../core/lookup.ts";
import { type CallOperation, type CallOutcome, stateOf } from "../core/records.ts";
import { asLogged } from "../core/values.ts";
import { appendRetry } from "../operating/retry.ts";
import type { Step } from "./call.ts";
import type { Reservation } from "./journal.ts";
import type { InvocationRun } from "./run.ts";

/** Thrown to abandon a transaction. It must never be logged as the transaction's outcome. */
const UNWANTED = new Error("the transaction is no longer wanted");

export async function runStep(
  run: InvocationRun,
  operation: CallOperation,
  signal: AbortSignal,
  body: (step: Step) => unknown,
  retry: Retry,
): Promise<void> {
  const key = run.keyOf(operation.n);
  let value: unknown;
  for (let attempt = 1; ; attempt++) {
    try {
      value = await body({ key, attempt, signal });
      break;
    } catch (error) {
      const isMisuse = hasCode(error, "invalid") && error.details.field === "call";
      if (attempt >= retry.attempts || isMisuse) throw error;
      run.failedTry(operation, error);
    }
    await pause(retryDelayMs(retry, attempt), signal);
    // Stop retrying if another worker has taken the invocation over, since the retries may be endless.
    await run.journal.refresh();
    if (!run.mayPerform(operation)) return;
  }
  await run.log(operation, { value: asLogged("the step ran, but its result", value) });
}

/** Waits for `ms`, which may be `Infinity`, and then logs `outcome`. A signal can give a `waitFor` its result first. */
export async function waitOut(
  run: InvocationRun,
  operation: CallOperation,
  signal: AbortSignal,
  ms: number,
  outcome: CallOutcome,
): Promise<void> {
  const endMs = ms < Infinity ? Math.ceil(Date.now() + ms) : undefined;
  await run.write({ type: "begin", ...run.identity, ...operation, untilMs: endMs });
  const beginning = run.operations.beginningOf(operation.n);
  if (beginning === undefined) return;
  const { untilMs } = beginning;
  if (untilMs === undefined) return run.wait(operation, {});
  const { controller, release } = linkedAbort(signal);
  run.wait(operation, { untilMs, timer: controller });
  try {
    while (Date.now() < untilMs) await pause(Math.min(untilMs - Date.now(), MAX_TIMER_MS), controller.signal);
  } finally {
    release();
  }
  await run.log(operation, outcome);
}

/** Starts a child and waits. The child logs the result in this journal, and its end record says when to read it. */
export async function invokeChild(
  run: InvocationRun,
  operation: CallOperation,
  signal: AbortSignal,
  child: { input: unknown; book: string },
): Promise<void> {
  const { app } = run.worker;
  const { identity, journal } = run;
  const id = run.keyOf(operation.n);
  const parent = { ...identity, function: journal.start!.function, n: operation.n };
  const start = async (): Promise<boolean> => {
    const { records } = await retryTransient(signal, () =>
      app.prepare({ id, function: operation.name, ...child, parent, traceparent: run.trace?.traceparentOf(operation) }),
    );
    return run.write({ type: "begin", ...identity, ...operation }, { records });
  };
  while (run.mayPerform(operation)) {
    const watch = app.ends.watch(id);
    try {
      await watch.ready.catch(() => pause(OUTAGE_PAUSE_MS, signal));
      const isNew = run.operations.beginningOf(operation.n) === undefined && (await start());
      if (!isNew && journal.retriedAt > 0) await retryChild(run, operation, signal);
      if (!isNew) await journal.refresh();
      if (!run.mayPerform(operation)) return;
      run.wait(operation, { lingers: true });
      await unlessAborted(signal, () => watch.next);
      await journal.refresh();
    } finally {
      watch.stop();
    }
  }
}

/** A child that ended before its parent was retried logs no other result, unless it is retried too. */
async function retryChild(run: InvocationRun, operation: CallOperation, signal: AbortSignal): Promise<void> {
  const { app } = run.worker;
  const outcome = await retryTransient(signal, async () => {
    for (;;) {
      const head = await requireHead(app, run.keyOf(operation.n), signal);
      const { entry } = head;
      if (entry.type !== "end" || head.seq > run.journal.retriedAt) return undefined;
      if (stateOf(entry) !== "failed") return { value: entry.value, error: entry.error };
      if (await appendRetry(app, head, run.operations.isForced, signal)) return undefined;
    }
  });
  if (outcome !== undefined) await run.log(operation, outcome);
}

/** The result's record goes in the store's own commit, so the journal is reserved from the body's end until then. */
export async function runTransaction<Value>(
  run: InvocationRun,
  operation: CallOperation,
  signal: AbortSignal,
  store: Store<Value>,
  body: TransactionBody<Value, unknown>,
  options: TransactionOptions,
): Promise<void> {
  const { journal } = run;
  let reservation: Reservation | undefined;
  let isOver = false;
  const logging = async (tx: Transaction<Value>): Promise<void> => {
    reservation?.release();
    const value = asLogged("the transaction's result", await body(tx));
    const entry = run.resultOf(operation, { value });
    reservation = await journal.reserve(entry);
    if (isOver) return reservation.release();
    if (run.isWanted(entry)) tx.append(reservation.record, { unless: [reservation.condition] });
    else throw UNWANTED;
  };
  while (run.mayPerform(operation)) {
    try {
      return await store.transaction(logging, {
        ...options,
        signal,
        onCommit: ({ last }) => reservation!.committed(last),
      });
    } catch (error) {
      isOver = signal.aborted;
      reservation?.release();
      if (error !== UNWANTED) await journal.recover(error);
    } finally {
      reservation?.release();
    }
  }
}
