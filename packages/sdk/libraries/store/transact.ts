import { pause, unlessAborted } from "../../../primitives/abort.ts";
import { type Backoff, retryDelayMs } from "../../../primitives/backoff.ts";
import { type Abortable, type Appended, type Eventually, WeftlogError } from "../../index.ts";
import { checkFields, inSpan, invalid, resultOf, tracedCaller } from "../../internal.ts";
import { TransactionAttempt } from "./attempt.ts";
import { ownWrites, writeNameOf } from "./own-writes.ts";
import type { KeyRef } from "./read-view.ts";
import type { StoreBook } from "./store-book.ts";
import { Transaction } from "./transaction.ts";

export interface TransactionOptions extends Abortable {
  /** `"serializable"`, the default, conflicts with writes to keys that it read. `"snapshot"`, to keys that it wrote. */
  isolation?: "serializable" | "snapshot" | undefined;
  /** Makes a write an error. A body that only reads appends nothing either way. */
  readOnly?: boolean | undefined;
  /** Called with the result of the commit's append, if the transaction wrote anything. */
  onCommit?: ((appended: Appended) => void) | undefined;
}

export type TransactionBody<Value, Result> = (tx: Transaction<Value>) => Eventually<Result>;

/** `undefined` where the body must run again. */
type Outcome<Result> = { result: Result } | undefined;

const CONFLICT: Backoff = { backoffMs: 2, maxBackoffMs: 200 };
/** Tracking a body's own writes slows every promise in the process, so it begins after this many conflicts. */
const WATCH_AFTER_CONFLICTS = 4;
/** One conflict with itself is forgiven, since the write may be a lazy initialisation that is not repeated. */
const MOST_OWN_CONFLICTS = 2;
const WARN_AFTER_CONFLICTS = 100;
/** A retry holds up the next one for this long at most, since its body may be slow, or wait for that very one. */
const MAX_HOLD_MS = 250;

/** Runs the body until it commits, throws, or is stopped. */
export async function transact<Value, Result>(
  storeBook: StoreBook,
  body: TransactionBody<Value, Result>,
  options: TransactionOptions,
): Promise<Result> {
  checkArguments(body, options);
  const { signal } = options;
  const call = async (tx: Transaction<Value>): Promise<Result> => resultOf(body(tx), options);
  let attempt = new TransactionAttempt(options, []);
  let outcome = await traced(attempt, 1, () => run(storeBook, attempt, call, signal));
  for (let conflicts = 1, ownConflicts = 0; outcome === undefined; conflicts++) {
    const { asked, changed } = attempt.reads;
    if (conflicts === WARN_AFTER_CONFLICTS && changed !== undefined) storeBook.book.tenant.warn(starved(changed));
    const next = (attempt = new TransactionAttempt(options, [...asked.values()]));
    const own = conflicts < WATCH_AFTER_CONFLICTS ? undefined : new Set<string>();
    const retry = async (): Promise<Outcome<Result>> => {
      if (conflicts > 1) await pause(Math.random() * retryDelayMs(CONFLICT, conflicts - 1), signal);
      const watched: typeof call = own ? (tx) => ownWrites.run(own, () => call(tx)) : call;
      return traced(next, conflicts + 1, () => run(storeBook, next, watched, signal));
    };
    outcome = await (changed === undefined ? retry() : queued(storeBook.retries.acquire(changed.id, signal), retry));
    const lostOn = next.reads.changed;
    ownConflicts = lostOn !== undefined && own?.has(writeNameOf(lostOn)) ? ownConflicts + 1 : 0;
    if (ownConflicts === MOST_OWN_CONFLICTS) throw selfConflict(lostOn!);
  }
  return outcome.result;
}

/** Gives an attempt a span that says how it ended. */
function traced<Result>(
  attempt: TransactionAttempt,
  number: number,
  work: () => Promise<Outcome<Result>>,
): Promise<Outcome<Result>> {
  if (tracedCaller() === undefined) return work();
  return inSpan("attempt", { "weftlog.attempt": number }, async (span) => {
    const outcome = await work();
    const { changed } = attempt.reads;
    span?.setAttributes({
      "weftlog.outcome": outcome === undefined ? "conflict" : "committed",
      "weftlog.conflict.store": changed?.storeBook.name,
      "weftlog.conflict.key": changed?.key,
    });
    return outcome;
  });
}

async function queued<Result>(acquiring: Promise<() => void>, retry: () => Promise<Result>): Promise<Result> {
  const release = await acquiring;
  const timer = setTimeout(release, MAX_HOLD_MS);
  return retry().finally(() => (clearTimeout(timer), release()));
}

function selfConflict({ storeBook, key }: KeyRef): WeftlogError {
  const message =
    `the transaction can never commit: its own body writes the key ${JSON.stringify(key)} of ${storeBook.title} ` +
    "outside it, each time that it runs. Pass tx to the code that writes the key, or call that after the transaction";
  return new WeftlogError("invalid", message, { field: "body", book: storeBook.book.name, tag: key });
}

function starved({ storeBook, key }: KeyRef): WeftlogError {
  const message =
    `a transaction has lost ${WARN_AFTER_CONFLICTS} conflicts, the last on the key ${JSON.stringify(key)} of ` +
    `${storeBook.title}, and goes on trying. Shorten its body, and check that it does not cause that write itself`;
  return new WeftlogError("condition_failed", message, { book: storeBook.book.name, tag: key });
}

async function run<Value, Result>(
  storeBook: StoreBook,
  attempt: TransactionAttempt,
  body: (tx: Transaction<Value>) => Promise<Result>,
  signal: AbortSignal | undefined,
): Promise<Outcome<Result>> {
  let result!: Result;
  try {
    result = await unlessAborted(signal, () => body(new Transaction(attempt, storeBook)));
  } catch (error) {
    if (!attempt.reads.isLost) throw error;
  } finally {
    attempt.end();
  }
  return !attempt.reads.isLost && (await attempt.commit(storeBook.book.tenant)) ? { result } : undefined;
}

function checkArguments(body: unknown, options: TransactionOptions): void {
  if (typeof body !== "function") throw invalid("body", "must be a function: transaction(body, options)");
  checkFields("options", options, ["isolation", "readOnly", "onCommit", "signal"]);
  const { isolation = "serializable", readOnly = false, onCommit } = options;
  if (!["serializable", "snapshot"].includes(isolation))
    throw invalid("isolation", 'must be "serializable" or "snapshot"');
  if (typeof readOnly !== "boolean") throw invalid("readOnly", "must be true or false");
  if (onCommit !== undefined && typeof onCommit !== "function") throw invalid("onCommit", "must be a function");
}
