import { checkFields } from "../../wire/checks.ts";
import { invalid } from "../../wire/errors.ts";
import { pause, unlessAborted } from "../../wire/waiting.ts";
import { delayMs, type Retry } from "../bookkeeping/backoff.ts";
import type { Abortable, Appended } from "../index.ts";
import { Attempt } from "./attempt.ts";
import type { Shelf } from "./shelf.ts";
import { Transaction } from "./transaction.ts";

export interface TransactionOptions extends Abortable {
  /** `"serializable"` by default: conflicts with writes to what it read. `"snapshot"`: to what it wrote. */
  isolation?: "serializable" | "snapshot" | undefined;
  /** Makes a write an error. A body that only reads appends nothing either way. */
  readOnly?: boolean | undefined;
  /** Told of the commit's append, if there is one. */
  onCommit?: ((appended: Appended) => void) | undefined;
}

export type TransactionBody<Value, Result> = (tx: Transaction<Value>) => Result | PromiseLike<Result>;

/** `undefined` where the body must run again. */
type Outcome<Result> = { result: Result } | undefined;

const CONFLICT: Retry = { attempts: Infinity, backoffMs: 2, maxBackoffMs: 200 };

/** Runs the body until it commits, throws, or is stopped. */
export async function transact<Value, Result>(
  shelf: Shelf,
  body: TransactionBody<Value, Result>,
  options: TransactionOptions,
): Promise<Result> {
  checkArguments(body, options);
  const { signal } = options;
  let attempt = new Attempt(options, []);
  let outcome = await run(shelf, attempt, body, signal);
  for (let conflicts = 1; outcome === undefined; conflicts++) {
    const { asked, changed } = attempt.reads;
    const next = (attempt = new Attempt(options, [...asked.values()]));
    const retry = async (): Promise<Outcome<Result>> => {
      if (conflicts > 1) await pause(Math.random() * delayMs(CONFLICT, conflicts - 1), signal);
      return run(shelf, next, body, signal);
    };
    outcome = await (changed === undefined ? retry() : shelf.turns.take(changed.id, signal, retry));
  }
  return outcome.result;
}

async function run<Value, Result>(
  shelf: Shelf,
  attempt: Attempt,
  body: TransactionBody<Value, Result>,
  signal: AbortSignal | undefined,
): Promise<Outcome<Result>> {
  let result!: Result;
  try {
    result = await unlessAborted(signal, async () => body(new Transaction(attempt, shelf)));
  } catch (error) {
    if (!attempt.reads.isLost) throw error;
  } finally {
    attempt.end();
  }
  return !attempt.reads.isLost && (await attempt.commit(shelf.book.tenant)) ? { result } : undefined;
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
