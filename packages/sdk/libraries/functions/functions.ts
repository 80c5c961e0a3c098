import { unlessAborted, within } from "../../../primitives/abort.ts";
import type { Abortable, Tenant } from "../../index.ts";
import { checkFields, checkInteger, invalid, signalOf } from "../../internal.ts";
import { checkDuration } from "../bookkeeping/checks.ts";
import {
  resultOfInvocation,
  startAndWait,
  startInvocation,
  type StartOptions,
  tracedStart,
  untilEnded,
} from "./calling.ts";
import { App } from "./core/app.ts";
import { findHead, type Head, readJournal, requireHead } from "./core/lookup.ts";
import type { FunctionSchedule, FunctionScheduleOptions } from "./core/schedules.ts";
import { asLogged, checkLabel } from "./core/values.ts";
import { cancelInvocation, sendSignal } from "./operating/control.ts";
import { type CallHistory, historyOf, type InvocationDescription } from "./operating/history.ts";
import {
  checkFilter,
  type InvocationFilter,
  type InvocationPage,
  invocationPage,
  MAX_LISTED_INVOCATIONS,
} from "./operating/listing.ts";
import { retryInvocation } from "./operating/retry.ts";
import { explainedStatuses, type Status, statusOf } from "./operating/status.ts";
import { stuckPage } from "./operating/stuck.ts";
import type { Handlers } from "./worker/call.ts";
import type { InputAnd, ResultOf, ServedFunctions, UndeclaredName } from "./worker/served.ts";
import { type ServeOptions, startWorker, type Worker } from "./worker/worker.ts";

export interface StatusOptions extends Abortable {
  /** How long to wait for a pending invocation to finish. */
  waitMs?: number | undefined;
  /** Leaves out what a pending invocation is waiting for, which takes further reads. */
  brief?: boolean | undefined;
}

export interface ListInvocationsOptions extends InvocationFilter, Abortable {
  /** The most statuses to give. */
  limit?: number | undefined;
}

export interface CancelOptions extends Abortable {
  /** Ends the invocation and its children at once, with no clean-up. */
  force?: boolean | undefined;
}

export interface RetryInvocationOptions extends Abortable {
  /** After a `RetryError`: makes the calls that may be ones which have finished. */
  force?: boolean | undefined;
}

export interface SignalOptions extends Abortable {
  /** The invocation ignores a later signal of the same name with the same key. */
  idempotencyKey?: string | undefined;
}

/** A handle on an app, which is a set of named functions. `Served` is the type of the object that holds them. */
export class Functions<Served extends ServedFunctions<Served> = Handlers> {
  readonly name: string;
  private readonly app: App;
  private readonly keepMs: number;

  constructor(tenant: Tenant, name: string, keepMs: number) {
    this.name = name;
    this.app = new App(tenant, name);
    this.keepMs = keepMs;
  }

  /** Runs these functions in this process, until the worker or the client is closed. */
  serve(handlers: Partial<Served>, options: ServeOptions = {}): Promise<Worker> {
    return startWorker(this.app, handlers as Handlers, options, this.keepMs);
  }

  /** Resolves once the invocation is durable. It runs when a worker serves its function. */
  start<Name extends keyof Served & string>(
    name: Name,
    ...rest: InputAnd<Served[Name], StartOptions>
  ): Promise<{ id: string; created: boolean }>;
  async start(name: string, input?: unknown, options: StartOptions = {}): Promise<{ id: string; created: boolean }> {
    return tracedStart(this.app, "start", name, options, (full) => startInvocation(this.app, name, input, full));
  }

  /** Starts an invocation and waits for its result. The signal stops the waiting, and not the invocation. */
  invoke<Result = unknown>(name: UndeclaredName<Served>, input?: unknown, options?: StartOptions): Promise<Result>;
  invoke<Name extends keyof Served & string>(
    name: Name,
    ...rest: InputAnd<Served[Name], StartOptions>
  ): Promise<ResultOf<Served[Name]>>;
  async invoke(name: string, input?: unknown, options: StartOptions = {}): Promise<unknown> {
    return tracedStart(this.app, "invoke", name, options, (full) => startAndWait(this.app, name, input, full));
  }

  /** Gives `undefined` for an id that was never started, or has been trimmed. */
  async status(id: string, options: StatusOptions = {}): Promise<Status | undefined> {
    checkFields("options", options, ["waitMs", "brief", "signal"]);
    checkDuration("waitMs", options.waitMs, 0);
    const { waitMs = 0, signal } = options;
    let head = await findHead(this.app, id, signal);
    if (head !== undefined && head.entry.type !== "end" && waitMs > 0) {
      const waiting = new AbortController();
      const finished = unlessAborted(signal, () => untilEnded(this.app, id, waiting.signal));
      const status = await within(waitMs, finished, null).finally(() => waiting.abort());
      if (status !== null) return status;
      head = await findHead(this.app, id, signal);
    }
    return head && (options.brief ? statusOf(head) : (await explainedStatuses(this.app, [head], signal))[0]);
  }

  /** Waits for an invocation to finish. Gives its result, or throws its `FunctionError`. */
  async result<Result = unknown>(id: string, options: Abortable = {}): Promise<Result> {
    return (await resultOfInvocation(this.app, id, signalOf(options))) as Result;
  }

  /** The invocations that are kept, newest first, by their last start, retry or end. */
  async *list(options: ListInvocationsOptions = {}): AsyncGenerator<Status, void> {
    checkFields("options", options, ["state", "function", "stuck", "limit", "signal"]);
    checkInteger("limit", options.limit, 1);
    const { limit = Infinity, ...rest } = options;
    let [left, after]: [number, string?] = [limit];
    do {
      const page = await this.page({ ...rest, after, limit: Math.min(left, MAX_LISTED_INVOCATIONS) });
      yield* page.invocations;
      left -= page.invocations.length;
      after = page.next;
    } while (after !== undefined && left > 0);
  }

  /** One page of `list`, of up to 256. */
  async page(options: ListInvocationsOptions & { after?: string | undefined } = {}): Promise<InvocationPage> {
    checkFields("options", options, ["state", "function", "stuck", "after", "limit", "signal"]);
    checkInteger("limit", options.limit, 1);
    checkFilter(options);
    const { after, limit = MAX_LISTED_INVOCATIONS, signal } = options;
    const pageOf = options.stuck ? stuckPage : invocationPage;
    return pageOf(this.app, options, { after, limit: Math.min(limit, MAX_LISTED_INVOCATIONS), signal });
  }

  /** The invocation's calls, in the order in which its function made them. */
  async history(id: string, options: Abortable = {}): Promise<CallHistory[]> {
    const signal = signalOf(options);
    return (await this.historyOf(await requireHead(this.app, id, signal), signal)).calls;
  }

  /** The status with the input, the history, and the signals that are kept for later. */
  async describe(id: string, options: Abortable = {}): Promise<InvocationDescription> {
    const signal = signalOf(options);
    const head = await requireHead(this.app, id, signal);
    const [status] = await explainedStatuses(this.app, [head], signal);
    return { ...status!, ...(await this.historyOf(head, signal)) };
  }

  /**
   * Makes the call under way throw, in the invocation and in its children. It resolves once that is durable, and the
   * function may then still be cleaning up. An invocation that has ended stays as it is.
   */
  async cancel(id: string, options: CancelOptions = {}): Promise<Status> {
    const [force, signal] = [forceOf(options), options.signal];
    const head = await requireHead(this.app, id, signal);
    if (head.entry.type !== "end") await cancelInvocation(this.app, head, force, signal);
    return (await this.status(id, { signal })) ?? statusOf(head);
  }

  /** Makes a failed invocation go on from the call that failed. Earlier results stand. */
  async retry(id: string, options: RetryInvocationOptions = {}): Promise<void> {
    await retryInvocation(this.app, id, forceOf(options), options.signal);
  }

  /** Gives a value to the invocation's `waitFor` of this name. It is kept until one takes it. */
  async signal(id: string, name: string, value?: unknown, options: SignalOptions = {}): Promise<void> {
    checkFields("options", options, ["idempotencyKey", "signal"]);
    const { idempotencyKey: key, signal } = options;
    checkLabel("name", name);
    if (key !== undefined) checkLabel("idempotencyKey", key);
    await sendSignal(this.app, id, { name, value: asLogged("value", value), key }, signal);
  }

  /** Starts a function at each time of a cron pattern. It replaces the schedule of that name, unless that is the same. */
  schedule(
    name: string,
    options: FunctionScheduleOptions & { function: keyof Served },
  ): Promise<FunctionSchedule & { created: boolean }> {
    return this.app.schedules.set(name, options);
  }

  /** Removes a schedule, and resolves with whether there was one. Invocations that it has started go on. */
  unschedule(name: string, options: Abortable = {}): Promise<boolean> {
    return this.app.schedules.all.remove(name, options);
  }

  /** By name. */
  schedules(options: Abortable = {}): Promise<FunctionSchedule[]> {
    return this.app.schedules.all.list(options);
  }

  private async historyOf({ entry }: Head, signal: AbortSignal | undefined): Promise<ReturnType<typeof historyOf>> {
    return historyOf((await readJournal(this.app, entry.run, 0, signal)).entries);
  }
}

function forceOf(options: CancelOptions): boolean {
  checkFields("options", options, ["force", "signal"]);
  const { force = false } = options;
  if (typeof force !== "boolean") throw invalid("force", "must be true or false");
  return force;
}
