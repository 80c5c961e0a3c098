/** How each kind of operation comes by its result, when the journal has none. */
import { onAbort, pause } from "../../wire/waiting.ts";
import { delayMs, type Retry } from "../bookkeeping/backoff.ts";
import type { Store, Transaction, TransactionBody, TransactionOptions } from "../store/index.ts";
import type { Step } from "./call.ts";
import type { Loan } from "./journal.ts";
import { outlast } from "./outages.ts";
import type { Operation, Result } from "./records.ts";
import { MAX_DELAY_MS, type Run } from "./run.ts";
import { asLogged } from "./values.ts";

export async function runStep(
  run: Run,
  operation: Operation,
  body: (step: Step) => unknown,
  retry: Retry,
): Promise<void> {
  const { signal } = run;
  const key = run.keyOf(operation.n);
  let value: unknown;
  for (let attempt = 1; ; attempt++) {
    try {
      value = await body({ key, attempt, signal });
      break;
    } catch (error) {
      if (attempt >= retry.attempts) throw error;
    }
    await pause(delayMs(retry, attempt), signal);
    // Endless retries must not outlast a take-over.
    await run.journal.refresh();
    if (!run.mayPerform(operation)) return;
  }
  await run.log(operation, { value: asLogged("the step's result", value) });
}

export async function sleepFor(run: Run, operation: Operation, ms: number): Promise<void> {
  await run.write({ type: "begin", ...run.identity, ...operation, untilMs: Math.ceil(Date.now() + ms) });
  const untilMs = run.operations.beginningOf(operation.n)?.untilMs;
  if (untilMs === undefined) return;
  run.wait(operation, { untilMs });
  while (Date.now() < untilMs) await pause(Math.min(untilMs - Date.now(), MAX_DELAY_MS), run.signal);
  await run.log(operation, {});
}

/** The child logs the result. Its end only says when to look. */
export async function invokeChild(
  run: Run,
  operation: Operation,
  child: { input: unknown; book: string },
): Promise<void> {
  const { app } = run.place;
  const { identity, journal, signal } = run;
  const id = run.keyOf(operation.n);
  const watch = app.endings.watch(id);
  const forget = onAbort(signal, () => watch.stop());
  try {
    let mayHaveEnded = run.operations.beginningOf(operation.n) !== undefined;
    if (!mayHaveEnded) {
      const parent = { ...identity, function: journal.start!.function, n: operation.n };
      const { records } = await outlast(signal, () => app.prepare({ id, function: operation.name, ...child, parent }));
      await watch.ready.catch(() => {});
      mayHaveEnded = !(await run.write({ type: "begin", ...identity, ...operation }, { records }));
    }
    run.wait(operation, {});
    // If a watch is lost, the run is suspended in a while, and the child's message wakes it.
    if (mayHaveEnded) await watch.ready.catch(() => {}).then(() => journal.refresh());
    if (run.operations.isOpen(operation.n)) await watch.ended.then(() => journal.refresh());
  } finally {
    forget();
    watch.stop();
  }
}

/** The store makes the append, with the result's record in it, so the journal lends it a turn. */
export async function runTransaction<Value>(
  run: Run,
  operation: Operation,
  store: Store<Value>,
  body: TransactionBody<Value, unknown>,
  options: TransactionOptions,
): Promise<void> {
  const { journal, signal } = run;
  let loan: Loan | undefined;
  let isOver = false;
  const logging = async (tx: Transaction<Value>): Promise<void> => {
    loan?.giveBack();
    const value = asLogged("the transaction's result", await body(tx));
    const entry: Result = { type: "result", ...run.identity, ...operation, value };
    loan = await journal.lend(entry);
    if (isOver) return loan.giveBack();
    if (run.isWanted(entry)) tx.append(loan.record, { unless: [loan.condition] });
    else throw new Error("the transaction is no longer wanted");
  };
  while (run.mayPerform(operation)) {
    try {
      return await store.transaction(logging, { ...options, signal, onCommit: ({ last }) => loan!.committed(last) });
    } catch (error) {
      isOver = signal.aborted;
      loan?.giveBack();
      await journal.recover(error);
    } finally {
      loan?.giveBack();
    }
  }
}
