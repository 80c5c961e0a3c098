import { unlessAborted, within } from "../../../primitives/abort.ts";
import { type Abortable, type LogRecord, type Tenant, WeftlogError } from "../../index.ts";
import { checkFields, hasCode } from "../../internal.ts";
import { checkDuration } from "../bookkeeping/checks.ts";
import { randomId } from "../bookkeeping/ids.ts";
import { App } from "./app.ts";
import type { Handlers } from "./call.ts";
import { type Failure, FunctionError } from "./failure.ts";
import {
  type EndEntry,
  type Handoff,
  idTag,
  type InvocationHeader,
  runTag,
  type StartEntry,
  storedIn,
  type TenantRecord,
  ticketTag,
} from "./records.ts";
import { asLogged, checkLabel } from "./values.ts";
import { type ServeOptions, startWorker, type Worker } from "./worker.ts";

export interface StartOptions extends Abortable {
  /** Starting again with the same id joins the first invocation. Random by default. */
  id?: string | undefined;
  /** The function's `call.book`. By default the book of the app's name. */
  book?: string | undefined;
}

export interface StatusOptions extends Abortable {
  /** How long to wait for a pending invocation to finish. */
  waitMs?: number | undefined;
}

export interface Status {
  id: string;
  function: string;
  book: string;
  state: "pending" | "succeeded" | "failed";
  /** RFC 3339, by the caller's clock. */
  startedAt: string;
  /** RFC 3339, in log time. */
  finishedAt?: string;
  result?: unknown;
  /** Why it failed. While it is pending: how the workers' code differs from its journal, if it does. */
  error?: Failure;
}

const START_FIELDS = ["id", "book", "signal"];

/** A handle on an app, which is a set of named functions. Making the handle sends no request. */
export class Functions {
  readonly name: string;
  private readonly app: App;
  private readonly keepMs: number;

  constructor(tenant: Tenant, name: string, keepMs: number) {
    this.name = name;
    this.app = new App(tenant, name);
    this.keepMs = keepMs;
  }

  /** Runs these functions in this process, until the worker or the client is closed. */
  serve(handlers: Handlers, options: ServeOptions = {}): Promise<Worker> {
    return startWorker(this.app, handlers, options, this.keepMs);
  }

  /** Resolves once the invocation is durable. It runs when a worker serves its function. */
  async start(name: string, input?: unknown, options: StartOptions = {}): Promise<{ id: string; created: boolean }> {
    checkFields("options", options, START_FIELDS);
    const { id = randomId() + randomId(), book = this.name, signal } = options;
    const attempt = async (): Promise<boolean> => {
      const { start, records } = await this.app.prepare({ id, function: name, book, input });
      return this.append(start, records, signal);
    };
    const created = await unlessAborted(signal, attempt).catch((error: unknown) => {
      if (!hasCode(error, "not_found")) throw error;
      this.app.forgetBooks();
      return unlessAborted(signal, attempt);
    });
    return { id, created };
  }

  /** Starts an invocation and waits for its result. The signal stops the waiting, and not the invocation. */
  async invoke<Result = unknown>(name: string, input?: unknown, options: StartOptions = {}): Promise<Result> {
    checkFields("options", options, START_FIELDS);
    const { id = randomId() + randomId(), signal } = options;
    // The input is copied now, so the caller may change it during the awaits below.
    const copy = asLogged("input", input);
    signal?.throwIfAborted();
    const watch = this.app.ends.watch(id);
    try {
      // Before the app's first start there is no book to watch. The result is then looked up, as for a repeated id.
      await unlessAborted(signal, () => watch.ready.catch(() => {}));
      const { created } = await this.start(name, copy, { ...options, id });
      const end = created ? await unlessAborted(signal, () => watch.ended) : undefined;
      return end === undefined ? await this.result(id, { signal }) : resultOf(statusOf(end));
    } finally {
      watch.stop();
    }
  }

  /** Gives `undefined` for an id that was never started, or has been trimmed. */
  async status(id: string, options: StatusOptions = {}): Promise<Status | undefined> {
    checkFields("options", options, ["waitMs", "signal"]);
    checkDuration("waitMs", options.waitMs, 0);
    const { waitMs = 0, signal } = options;
    const status = await this.lookUp(id, signal, true);
    if (status?.state !== "pending" || waitMs === 0) return status;
    const waiting = new AbortController();
    const finished = unlessAborted(signal, () => this.finished(id, waiting.signal));
    return within(waitMs, finished, status).finally(() => waiting.abort());
  }

  /** Waits for an invocation to finish. Gives its result, or throws its `FunctionError`. */
  async result<Result = unknown>(id: string, options: Abortable = {}): Promise<Result> {
    checkFields("options", options, ["signal"]);
    const known = await this.lookUp(id, options.signal);
    const status = known?.state === "pending" ? await this.finished(id, options.signal) : known;
    if (status !== undefined) return resultOf(status);
    const message = `app ${JSON.stringify(this.name)} has no invocation ${JSON.stringify(id)}`;
    throw new WeftlogError("not_found", `${message}: it was never started, or has been trimmed`);
  }

  private async append(start: StartEntry, records: TenantRecord[], signal: AbortSignal | undefined): Promise<boolean> {
    const { tenant, book } = this.app;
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
      checkSame(storedIn<StartEntry | EndEntry>(first), start);
      return false;
    }
  }

  private async lookUp(id: string, signal?: AbortSignal, explains: boolean = false): Promise<Status | undefined> {
    checkLabel("id", id);
    try {
      const record = await this.app.book.readPrev({ tag: idTag(id), linearizable: true, signal });
      if (record === undefined) return undefined;
      const status = statusOf(record);
      const error = explains && status.state === "pending" && (await this.mismatchOf(storedIn(record), signal));
      return error ? { ...status, error } : status;
    } catch (error) {
      if (hasCode(error, "not_found") && error.details.book !== undefined) return undefined;
      throw error;
    }
  }

  /** The pending invocation's replay mismatch, if any. A later journal record shows that newer code got past it. */
  private async mismatchOf({ run }: StartEntry, signal: AbortSignal | undefined): Promise<Failure | undefined> {
    const { book } = this.app;
    const record = await book.readPrev({ tag: ticketTag(run), signal });
    const error = record && storedIn<Handoff>(record).error;
    if (record === undefined || error === undefined) return undefined;
    const next = await book.readNext({ tag: runTag(run), after: record.seq, onTrimmed: "skip", signal });
    const hasGoneOn = next !== undefined && !next.tags.includes(ticketTag(run));
    return hasGoneOn ? undefined : error;
  }

  private async finished(id: string, signal: AbortSignal | undefined): Promise<Status | undefined> {
    for (;;) {
      signal?.throwIfAborted();
      const watch = this.app.ends.watch(id);
      try {
        await unlessAborted(signal, () => watch.ready);
        const status = await this.lookUp(id, signal);
        if (status?.state !== "pending") return status;
        const end = await unlessAborted(signal, () => watch.ended);
        if (end !== undefined) return statusOf(end);
      } finally {
        watch.stop();
      }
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

function statusOf(record: LogRecord): Status {
  const entry = storedIn<StartEntry | EndEntry>(record);
  const about = { id: entry.id, function: entry.function, book: entry.book, startedAt: entry.startedAt };
  if (entry.type === "start") return { ...about, state: "pending" };
  const { value: result, error } = entry;
  if (error !== undefined) return { ...about, state: "failed", finishedAt: record.time, error };
  return { ...about, state: "succeeded", finishedAt: record.time, ...(result !== undefined && { result }) };
}

// oxlint-disable-next-line typescript/no-unnecessary-type-parameters
function resultOf<Result>({ result, error }: Status): Result {
  if (error !== undefined) throw new FunctionError(error);
  return result as Result;
}
