/** Starts invocations, and waits for their ends. */
import { unlessAborted } from "../../../primitives/abort.ts";
import { type Abortable, WeftlogError } from "../../index.ts";
import {
  checkFields,
  formatTraceparent,
  hasCode,
  inSpan,
  parseTraceparent,
  type TenantRecord,
} from "../../internal.ts";
import { randomId } from "../bookkeeping/ids.ts";
import type { App } from "./core/app.ts";
import { FunctionError } from "./core/failure.ts";
import { findHead, itemOf, requireHead, unknownInvocation } from "./core/lookup.ts";
import { idTag, type InvocationHeader, type StartEntry, type StateEntry, storedIn } from "./core/records.ts";
import { invocationAttributes } from "./core/run-trace.ts";
import { asLogged, checkLabel } from "./core/values.ts";
import { type Status, statusOf } from "./operating/status.ts";

export interface StartOptions extends Abortable {
  /** Starting again with the same id joins the first invocation. Random by default. */
  id?: string | undefined;
  /** The function's `call.book`. By default the book of the app's name. */
  book?: string | undefined;
  /** The trace in which it is to run. By default that of the active span. */
  traceparent?: string | undefined;
}

type StartPlan = StartOptions & { id: string };

const START_FIELDS = ["id", "book", "traceparent", "signal"];

/** Calls `work` with an id, and with the trace that the invocation is to carry. */
export async function tracedStart<Result>(
  app: App,
  verb: string,
  name: string,
  options: StartOptions,
  work: (options: StartPlan) => Promise<Result>,
): Promise<Result> {
  checkFields("options", options, START_FIELDS);
  checkLabel("function", name);
  const { id = randomId() + randomId(), book, signal } = options;
  const given = parseTraceparent(options.traceparent);
  if (given) return work({ id, book, signal, traceparent: formatTraceparent(given) });
  return inSpan(`${verb} ${name}`, invocationAttributes(app, id), (span) =>
    work({ id, book, signal, traceparent: span && formatTraceparent(span.spanContext()) }),
  );
}

export async function startAndWait(app: App, name: string, input: unknown, options: StartPlan): Promise<unknown> {
  const { id, signal } = options;
  // The input is copied now, so the caller may change it during the awaits below.
  const copy = asLogged("input", input);
  signal?.throwIfAborted();
  const watch = app.ends.watch(id);
  try {
    // Before the app's first start there is no book to watch. The result is then looked up, as for a repeated id.
    await unlessAborted(signal, () => watch.ready.catch(() => {}));
    const { created } = await startInvocation(app, name, copy, options);
    const end = created ? await unlessAborted(signal, () => watch.next) : undefined;
    return end === undefined ? await resultOfInvocation(app, id, signal) : resultOf(statusOf(itemOf(end)));
  } finally {
    watch.stop();
  }
}

export async function startInvocation(
  app: App,
  name: string,
  input: unknown,
  { id, book = app.name, traceparent, signal }: StartPlan,
): Promise<{ id: string; created: boolean }> {
  const attempt = async (): Promise<boolean> => {
    const { start, records } = await app.prepare({ id, function: name, book, input, traceparent });
    return appendStart(app, start, records, signal);
  };
  const created = await unlessAborted(signal, attempt).catch((error: unknown) => {
    if (!hasCode(error, "not_found")) throw error;
    app.forgetBooks();
    return unlessAborted(signal, attempt);
  });
  return { id, created };
}

async function appendStart(
  app: App,
  start: StartEntry,
  records: TenantRecord[],
  signal: AbortSignal | undefined,
): Promise<boolean> {
  const { tenant, book } = app;
  const tag = idTag(start.id);
  for (;;) {
    try {
      await tenant.append(records, { unless: [{ book: book.name, tag, after: 0 }], signal });
      return true;
    } catch (error) {
      if (!hasCode(error, "condition_failed")) throw error;
    }
    const first = await book.readPrev({ tag, signal });
    if (first === undefined) continue;
    checkSame(storedIn<StateEntry>(first), start);
    return false;
  }
}

export async function resultOfInvocation(app: App, id: string, signal: AbortSignal | undefined): Promise<unknown> {
  const known = statusOf(await requireHead(app, id, signal));
  const status = known.state === "pending" ? await untilEnded(app, id, signal) : known;
  if (status === undefined) throw unknownInvocation(app, id);
  return resultOf(status);
}

/** Gives `undefined` if the invocation is trimmed before it is seen to end. */
export async function untilEnded(app: App, id: string, signal: AbortSignal | undefined): Promise<Status | undefined> {
  for (;;) {
    signal?.throwIfAborted();
    const watch = app.ends.watch(id);
    try {
      await unlessAborted(signal, () => watch.ready);
      const head = await findHead(app, id, signal);
      if (head === undefined || head.entry.type === "end") return head && statusOf(head);
      const end = await unlessAborted(signal, () => watch.next);
      if (end !== undefined) return statusOf(itemOf(end));
    } finally {
      watch.stop();
    }
  }
}

function checkSame(first: InvocationHeader, repeat: InvocationHeader): void {
  const field = (["function", "book", "digest"] as const).find((name) => first[name] !== repeat[name]);
  if (field === undefined) return;
  const difference = field === "digest" ? "another input" : `the ${field} ${JSON.stringify(first[field])}`;
  const message = `invocation ${JSON.stringify(first.id)} was started with ${difference}; use a new id`;
  throw new WeftlogError("idempotency_mismatch", message, { field: "id" });
}

function resultOf({ result, error }: Status): unknown {
  if (error !== undefined) throw new FunctionError(error);
  return result;
}
