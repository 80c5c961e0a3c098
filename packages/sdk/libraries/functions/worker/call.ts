import { handled } from "../../../../primitives/abort.ts";
import type { Book, Eventually, NewRecord, Tenant } from "../../../index.ts";
import { checkFields, invalid, resultOf } from "../../../internal.ts";
import { checkDuration } from "../../bookkeeping/checks.ts";
import { retryOf, type RetryOptions, retryTransient } from "../../bookkeeping/retry.ts";
import { AsyncScope } from "../../handlers/async-scope.ts";
import { timeLimited } from "../../handlers/time-limit.ts";
import type { Queue } from "../../queue/index.ts";
import type { Firing } from "../../schedules/timetable.ts";
import type { Store, TransactionBody, TransactionOptions } from "../../store/index.ts";
import type { CallKind } from "../core/records.ts";
import { asLogged, checkLabel } from "../core/values.ts";
import { acquireLock, releaseLock } from "./locks.ts";
import { invokeChild, runStep, runTransaction, waitOut } from "./perform.ts";
import type { InvocationRun, Perform } from "./run.ts";
import type { InputAnd, ResultOf, ServedFunctions, UndeclaredName } from "./served.ts";

// oxlint-disable-next-line typescript/no-explicit-any -- a handler says for itself what input it takes, and what it may invoke
export type Handler<Input = any, Result = unknown> = (input: Input, call: Call<any>) => Eventually<Result>;
export type Handlers = Readonly<Record<string, Handler>>;

type LockBody<Result> = (lock: HeldLock) => Eventually<Result>;
type ChildOptions = { book?: string | undefined };
type BookRecord = NewRecord & { book?: string | undefined };

export interface Step {
  /** An idempotency key for outside services: unique to this step, and the same on every try and every worker. */
  key: string;
  /** Counts the tries on this worker, from 1. */
  attempt: number;
  /** Aborted when the invocation is cancelled, or this worker gives it up. */
  signal: AbortSignal;
}

export interface HeldLock {
  /** A fencing token: it rises with each holder, so a service can refuse a holder whose lock has expired. */
  token: number;
  /** Aborted when the lock expires. */
  signal: AbortSignal;
}

/** While the body of a step or a transaction runs, this holds the `mark` of the `Call` that started it. */
const bodies = new AsyncScope<symbol>();

/** An invocation, as its function sees it. What is done through it is logged, and not done again on a replay. */
export class Call<Served extends ServedFunctions<Served> = Handlers> {
  readonly id: string;
  /** The name of the tenant whose invocation it is. */
  readonly tenant: string;
  /** The invocation's book. Reads through it see all that the caller had read or written. */
  readonly book: Book;
  private readonly run: InvocationRun;
  private readonly mark: symbol = Symbol();

  constructor(run: InvocationRun) {
    this.id = run.identity.id;
    this.tenant = run.worker.app.tenant.name;
    this.book = run.worker.app.tenant.book(run.journal.start!.book);
    this.run = run;
  }

  /** Set if a schedule started the invocation. */
  get schedule(): Firing | undefined {
    return this.run.journal.start!.schedule;
  }

  /** Aborted when this worker gives the invocation up. */
  get signal(): AbortSignal {
    return this.run.signal;
  }

  /** Runs the body with retries, and logs its result or error. A side effect in the body may happen more than once. */
  step<Result>(
    name: string,
    body: (step: Step) => Eventually<Result>,
    options: { retry?: RetryOptions | undefined; timeoutMs?: number | undefined } = {},
  ): Promise<Result> {
    checkLabel("name", name);
    checkBody(body);
    checkFields("options", options, ["retry", "timeoutMs"]);
    const { timeoutMs } = options;
    checkDuration("timeoutMs", timeoutMs, 1);
    const retry = options.retry === undefined ? this.run.worker.retry : retryOf(options.retry);
    const limited = (step: Step): Eventually<Result> =>
      timeoutMs === undefined ? body(step) : timeLimited(timeoutMs, step.signal, (signal) => body({ ...step, signal }));
    return this.operate("step", name, (operation, signal) =>
      runStep(this.run, operation, signal, this.guarded(limited), retry),
    );
  }

  /** Invokes another function of the same app exactly once, and gives its result. */
  invoke<Result = unknown>(name: UndeclaredName<Served>, input?: unknown, options?: ChildOptions): Promise<Result>;
  invoke<Name extends keyof Served & string>(
    name: Name,
    ...rest: InputAnd<Served[Name], ChildOptions>
  ): Promise<ResultOf<Served[Name]>>;
  invoke(name: string, input?: unknown, options: ChildOptions = {}): Promise<unknown> {
    checkLabel("function", name);
    checkFields("options", options, ["book"]);
    const child = { input: asLogged("input", input), book: options.book ?? this.book.name };
    return this.operate("invoke", name, (operation, signal) => invokeChild(this.run, operation, signal, child));
  }

  /** Runs a store transaction that commits exactly once, and logs what the body returns or throws. */
  transaction<Value, Result>(
    store: Store<Value>,
    body: TransactionBody<Value, Result>,
    options: Pick<TransactionOptions, "isolation"> = {},
  ): Promise<Result> {
    this.checkTenant("store", store?.tenant);
    checkBody(body);
    checkFields("options", options, ["isolation"]);
    return this.operate("transaction", store.name, (operation, signal) => {
      return runTransaction(this.run, operation, signal, store, this.guarded(body), options);
    });
  }

  /** Pushes a job to a queue exactly once. */
  push<Job>(
    queue: Queue<Job>,
    job: Job,
    options: { key?: string | undefined; delayMs?: number | undefined } = {},
  ): Promise<void> {
    this.checkTenant("queue", queue?.tenant);
    checkFields("options", options, ["key", "delayMs"]);
    return this.operate("push", queue.name, async (operation, signal) => {
      const record = await retryTransient(signal, () => queue.prepare(job, options));
      return this.run.log(operation, {}, { records: [record] });
    });
  }

  /** Appends exactly once, to `call.book` unless a record names another book. */
  append(records: BookRecord | readonly BookRecord[]): Promise<void> {
    const named = [records].flat().map((record) => ({ ...record, book: record?.book ?? this.book.name }));
    return this.operate("append", "", (operation) => this.run.log(operation, {}, { records: named }));
  }

  /** Sleeps durably. The time to wake is logged, so a replay waits only for what is left. */
  sleep(ms: number): Promise<void> {
    if (!Number.isFinite(ms)) throw invalid("ms", "must be a finite number");
    return this.operate("sleep", "", (operation, signal) => waitOut(this.run, operation, signal, ms, {}));
  }

  /** Gives the value of the oldest signal of this name that no other `waitFor` has taken, and waits if there is none. */
  waitFor<Value = unknown>(name: string, options: { timeoutMs?: number | undefined } = {}): Promise<Value> {
    checkLabel("name", name);
    checkFields("options", options, ["timeoutMs"]);
    const { timeoutMs = Infinity } = options;
    if (typeof timeoutMs !== "number" || !(timeoutMs >= 0))
      throw invalid("timeoutMs", "must be a number of at least 0");
    const message = `no signal ${JSON.stringify(name)} came within ${timeoutMs} ms`;
    const error = { name: "TimeoutError", message, code: "timeout" };
    return this.operate("waitFor", name, (operation, signal) =>
      waitOut(this.run, operation, signal, timeoutMs, { error }),
    );
  }

  /** Runs the body while no other invocation of the app holds the lock, or until `ttlMs` has passed. */
  lock<Result>(
    name: string,
    options: { ttlMs: number },
    body: (lock: HeldLock) => Eventually<Result>,
  ): Promise<Result> {
    checkLabel("name", name);
    checkFields("options", options, ["ttlMs"]);
    checkDuration("ttlMs", options.ttlMs ?? 0, 1);
    checkBody(body);
    this.checkOutsideBody();
    return handled(this.locked(name, options.ttlMs, body));
  }

  private async locked<Result>(name: string, ttlMs: number, body: LockBody<Result>): Promise<Result> {
    const { run } = this;
    const held = await run.operate("lock", name, (operation, signal) => acquireLock(run, operation, signal, ttlMs));
    const leftMs = Math.min((held.value as number) - Date.now(), ttlMs);
    const expiry = leftMs > 0 ? AbortSignal.timeout(leftMs) : AbortSignal.abort();
    try {
      return await resultOf(body({ token: held.seq, signal: expiry }), this);
    } finally {
      await run.operate("unlock", name, (operation) => releaseLock(run, operation, held.n));
    }
  }

  private operate<Result>(kind: CallKind, name: string, perform: Perform): Promise<Result> {
    this.checkOutsideBody();
    return handled(this.run.operate(kind, name, perform).then(({ value }) => value as Result));
  }

  private guarded<Argument, Result>(
    body: (argument: Argument) => Eventually<Result>,
  ): (argument: Argument) => Promise<Result> {
    return (argument) => bodies.run(this.mark, () => resultOf(body(argument), this));
  }

  private checkOutsideBody(): void {
    if (bodies.value !== this.mark) return;
    throw invalid("call", "was used inside a step or transaction, which a replay skips; move it out");
  }

  private checkTenant(field: string, tenant: Tenant | undefined): void {
    const own = this.book.tenant;
    if (tenant?.name === own.name) return;
    throw invalid(field, `must be a ${field} of tenant ${JSON.stringify(own.name)}`);
  }
}

function checkBody(body: unknown): void {
  if (typeof body !== "function") throw invalid("body", "must be a function");
}
