import { linkedAbort, onAbort, unlessAborted, within } from "../../../../primitives/abort.ts";
import { KeyedQueue } from "../../../../primitives/keyed-queue.ts";
import type { Abortable } from "../../../index.ts";
import { checkFields, checkInteger, hasCode, invalid } from "../../../internal.ts";
import { checkFormat } from "../../bookkeeping/books.ts";
import { checkDuration } from "../../bookkeeping/checks.ts";
import { untilClosed } from "../../bookkeeping/closing.ts";
import { BEATS_PER_LEASE, DEFAULT_LEASE_MS, MIN_LEASE_MS, STOP_TIMEOUT_MS } from "../../bookkeeping/leases.ts";
import { isTransient, type Retry, retryOf, type RetryOptions, retryOutages } from "../../bookkeeping/retry.ts";
import { Semaphore } from "../../handlers/semaphore.ts";
import type { Visit } from "../../pool/visit.ts";
import type { Message, Queue } from "../../queue/index.ts";
import { checkTenantLimits, TENANT_LIMIT_FIELDS, type TenantLimits } from "../../service/options.ts";
import type { App } from "../core/app.ts";
import { type Dispatch, FUNCTIONS_FORMAT } from "../core/records.ts";
import { checkLabel } from "../core/values.ts";
import { Call, type Handler, type Handlers } from "./call.ts";
import { claimInvocation, lastCancelFinder } from "./claim.ts";
import { ReplayMismatches } from "./replay-mismatches.ts";
import { InvocationRun } from "./run.ts";
import { keepSweeping } from "./sweep.ts";

export interface ServeOptions extends Abortable, TenantLimits {
  /** How many invocations may be at work at once, in all tenants, not counting those that only wait. 256 by default. */
  concurrency?: number | undefined;
  /** How long this worker may be silent before its invocations go to others. 10,000 by default. */
  leaseMs?: number | undefined;
  /** The default for steps that have no `retry` of their own. */
  retry?: RetryOptions | undefined;
  /** An invocation fails once it has lost this many workers with no progress between. 5 by default. */
  maxCrashes?: number | undefined;
  /** Across tenants: what `describe` calls this worker. By default its random id. */
  member?: string | undefined;
}

export interface Worker {
  /** Hands its invocations to other workers, and resolves once it has stopped. */
  close(): Promise<void>;
  /** Rejects if the worker cannot go on, as when its token is revoked. */
  readonly closed: Promise<void>;
}

/** What the runs of one worker share. */
export interface WorkerContext {
  app: App;
  retry: Retry;
  maxCrashes: number;
  leaseMs: number;
  permits: Pick<Semaphore, "acquire">;
  mismatches: ReplayMismatches;
  /** Keyed by lock name. Of this worker's runs that want a lock, only the first polls the log. */
  lockWaiters: KeyedQueue;
  /** Whether so many runs are in memory that those which only wait should be suspended at once. */
  hasTooManyRuns(): boolean;
  /** No cancellation in the app has a higher seq. */
  lastCancel(): Promise<number>;
  /** Aborted once the worker has stopped for good. */
  gone: AbortSignal;
}

interface Served {
  handler: Handler;
  queue: Queue<Dispatch>;
  pops: number;
}

export const DEFAULT_SERVE_CONCURRENCY: number = 256;
/** A visit keeps at least this many pops open, and more as it has more runs, since each costs memory in each tenant. */
const LEAST_VISIT_POPS = 8;
const MAX_WAITING_RUNS = 10_000;
const SERVE_FIELDS = ["concurrency", "leaseMs", "retry", "maxCrashes", "signal"];
const POP_WAIT_MS = 60_000;
const HANDOVER_TIMEOUT_MS = 3000;

export async function startWorker(
  app: App,
  handlers: Handlers,
  options: ServeOptions,
  keepMs: number,
): Promise<Worker> {
  checkServe(handlers, options, false);
  options.signal?.throwIfAborted();
  app.forgetBooks();
  await Promise.all([app.ensure(app.book.name), app.ensure(app.name)]);
  await Promise.all(Object.keys(handlers).map((name) => app.ensureQueue(name)));
  app.tenant.closing.throwIfAborted();
  const { controller, release } = linkedAbort(options.signal);
  const work = (stop: AbortController): Promise<void> => new FunctionWorker(app, handlers, options, stop).work(keepMs);
  const closed = untilClosed(app.tenant, controller.signal, work).finally(release);
  return { closed, close: () => (controller.abort(), closed.catch(() => {})) };
}

export function checkServe(handlers: Handlers, options: ServeOptions, isAcrossTenants: boolean): void {
  if (typeof handlers !== "object" || handlers === null || Object.keys(handlers).length === 0) {
    throw invalid("handlers", "must be an object of at least one function");
  }
  for (const [name, handler] of Object.entries(handlers)) {
    checkLabel("function", name);
    if (typeof handler !== "function") throw invalid(name, "must be a function");
  }
  checkFields("options", options, [...SERVE_FIELDS, ...TENANT_LIMIT_FIELDS, ...(isAcrossTenants ? ["member"] : [])]);
  checkTenantLimits(options, isAcrossTenants);
  checkInteger("concurrency", options.concurrency, 1);
  checkInteger("maxCrashes", options.maxCrashes, 1);
  checkDuration("leaseMs", options.leaseMs, MIN_LEASE_MS);
  retryOf(options.retry);
}

/** Pops messages and runs their invocations. An invocation's lease is the visibility timeout of its message. */
export class FunctionWorker {
  private readonly worker: WorkerContext;
  private readonly served: Served[];
  private readonly leaseMs: number;
  private readonly visit: Visit | undefined;
  /** How many pops to keep open on each queue. */
  private readonly wantedPops: () => number;
  private readonly stop: AbortController;
  private readonly gone: AbortController = new AbortController();
  private readonly runs: Map<InvocationRun, { message: Message<Dispatch>; isNew: boolean }> = new Map();
  private readonly tasks: Set<Promise<void>> = new Set();
  private appBook: Promise<void> | undefined;
  private failure: { error: unknown } | undefined;

  /** A service passes its own `mismatches`, which outlast a visit. */
  constructor(
    app: App,
    handlers: Handlers,
    options: ServeOptions,
    stop: AbortController,
    mismatches: ReplayMismatches = new ReplayMismatches(),
  ) {
    const { concurrency = DEFAULT_SERVE_CONCURRENCY, leaseMs = DEFAULT_LEASE_MS, maxCrashes = 5 } = options;
    const { visit } = app;
    const permits = new Semaphore(concurrency, () => this.fill());
    this.leaseMs = leaseMs;
    this.stop = stop;
    this.visit = visit;
    // A visit's queue claims only what the pool has slots for, however many pops are open.
    this.wantedPops = () => (visit ? Math.min(concurrency, LEAST_VISIT_POPS + 2 * this.runs.size) : permits.free);
    this.served = Object.entries(handlers).map(([name, handler]) => ({
      handler,
      queue: app.openQueue(name, visit),
      pops: 0,
    }));
    this.worker = {
      app,
      retry: retryOf(options.retry),
      maxCrashes,
      leaseMs,
      permits: visit?.seat ?? permits,
      mismatches,
      lockWaiters: new KeyedQueue(),
      hasTooManyRuns: () => this.runs.size > concurrency + MAX_WAITING_RUNS,
      lastCancel: lastCancelFinder(app, this.gone.signal),
      gone: this.gone.signal,
    };
  }

  async work(keepMs: number): Promise<void> {
    const beats = setInterval(() => this.extendLeases(), this.leaseMs / BEATS_PER_LEASE);
    this.track(keepSweeping(this.worker.app, keepMs, this.stop.signal, this.visit !== undefined));
    this.fill();
    await new Promise<void>((resolve) => onAbort(this.stop.signal, resolve));
    this.visit?.end();
    // A visit that only gives way takes no more invocations, and lets those that it has run on.
    if (this.visit && !this.failure)
      await unlessAborted(this.visit.stop, () => Promise.all(this.tasks)).catch(() => {});
    for (const run of this.runs.keys()) run.leave(false);
    await within(STOP_TIMEOUT_MS, Promise.all(this.tasks));
    for (const run of this.runs.keys()) run.leave(true);
    await within(HANDOVER_TIMEOUT_MS, Promise.all(this.tasks));
    clearInterval(beats);
    this.gone.abort();
    for (const run of this.runs.keys()) run.stop(false);
    await Promise.allSettled(this.served.map(({ queue }) => queue.close()));
    if (this.failure !== undefined) throw this.failure.error;
  }

  /** Keeps as many pops open on each function's queue as there are free permits, since any may have work next. */
  private fill(): void {
    if (this.stop.signal.aborted) return;
    for (const served of this.served) while (served.pops < this.wantedPops()) this.track(this.take(served));
  }

  private async take(served: Served): Promise<void> {
    const { signal } = this.stop;
    const options = { waitMs: this.visit ? Infinity : POP_WAIT_MS, visibilityMs: this.leaseMs, signal };
    served.pops++;
    const message = await retryOutages(
      signal,
      () => served.queue.pop(options),
      (error) => this.worker.app.mayWait(error),
    );
    served.pops--;
    if (message === undefined) return this.fill();
    checkFormat(served.queue.name, message.data?.format, FUNCTIONS_FORMAT);
    const { mismatches } = this.worker;
    if (mismatches.has(message.data)) {
      this.fill();
      await message.nack({ delayMs: mismatches.passMs(message.attempt) });
      return;
    }
    const run = new InvocationRun(this.worker, message);
    this.runs.set(run, { message, isNew: true });
    if ((this.visit?.stop ?? signal).aborted) run.leave(false);
    if (this.visit) this.fill();
    const claimed = this.visit
      ? this.ensureAppBook().then(() => claimInvocation(run, message))
      : claimInvocation(run, message);
    claimed.then(
      (isOurs) => (isOurs ? run.begin(() => served.handler(run.journal.start!.input, new Call(run))) : run.stop(true)),
      (error: unknown) => run.fail(error),
    );
    // If the ack is lost, the message is delivered again and found to be obsolete.
    if (await run.stopped.finally(() => this.runs.delete(run))) await message.ack();
  }

  /** A function need not use `call.book`, so a tenant is served even if its token or quota does not allow that book. */
  private ensureAppBook(): Promise<void> {
    const { app, gone } = this.worker;
    return (this.appBook ??= retryOutages(gone, () => app.ensure(app.name)).catch((error: unknown) => {
      if (!hasCode(error, "forbidden", "quota_exceeded")) throw error;
    }));
  }

  /** A run is skipped at its first beat. Most end before the second, and so never need an extension. */
  private extendLeases(): void {
    for (const held of this.runs.values()) {
      if (!held.isNew) this.track(held.message.extend(this.leaseMs));
      held.isNew = false;
    }
  }

  private track(work: Promise<unknown>): void {
    const settle = (): void => void this.tasks.delete(task);
    const task: Promise<void> = work.then(settle, (error: unknown) => {
      settle();
      if (this.stop.signal.aborted || isTransient(error)) return;
      this.failure = { error };
      this.visit?.fail(error);
      this.stop.abort();
    });
    this.tasks.add(task);
  }
}
