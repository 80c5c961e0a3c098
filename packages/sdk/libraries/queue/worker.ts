import { isObservable } from "rxjs";
import { onAbort, within } from "../../../primitives/abort.ts";
import { type Backoff, retryDelayMs } from "../../../primitives/backoff.ts";
import { type Abortable, WeftlogError } from "../../index.ts";
import {
  ChangeNotifier,
  checkFields,
  checkInteger,
  invalid,
  isObserved,
  lastOf,
  processing,
  resultOf,
  type Subject,
} from "../../internal.ts";
import { checkDuration } from "../bookkeeping/checks.ts";
import { BEATS_PER_LEASE } from "../bookkeeping/leases.ts";
import { isOutage, isTransient, retryOutages } from "../bookkeeping/retry.ts";
import { isolate, QUARANTINE } from "../handlers/quarantine.ts";
import { type Permit, Semaphore } from "../handlers/semaphore.ts";
import { timeLimited } from "../handlers/time-limit.ts";
import type { Visit } from "../pool/visit.ts";
import type { Firing } from "../schedules/timetable.ts";
import { checkTenantLimits, TENANT_LIMIT_FIELDS, type TenantLimits } from "../service/options.ts";
import { checkSignal, type PopOptions } from "./core/options.ts";
import type { QueueSettings } from "./core/records.ts";
import type { Demand } from "./engine/popper.ts";
import type { Message } from "./message.ts";
import type { QueueJob } from "./suspects.ts";

export interface WorkOptions extends Abortable, TenantLimits {
  /** The most handlers that run at once, in all tenants. 16 by default. */
  concurrency?: number | undefined;
  /** How soon the messages of a dead worker go to others. It is extended for as long as a handler runs. */
  visibilityMs?: number | undefined;
  /** How long a handler may take before its signal is aborted and the attempt fails. No limit by default. */
  timeoutMs?: number | undefined;
  /** The delay after a first failure, which doubles each time. 100 by default. */
  backoffMs?: number | undefined;
  /** The longest such delay. 10,000 by default. */
  maxBackoffMs?: number | undefined;
  /** Across tenants: how long this worker may be silent before its tenants go to others. 10,000 by default. */
  leaseMs?: number | undefined;
  /** Across tenants: what `describe` calls this worker. By default its random id. */
  member?: string | undefined;
}

export interface Attempt {
  /** The name of the tenant whose queue it is. */
  readonly tenant: string;
  readonly id: number;
  readonly key: string | undefined;
  /** Counts the message's deliveries, from 1. */
  readonly attempt: number;
  /** Set if a schedule pushed the message. */
  readonly schedule: Firing | undefined;
  /** Aborted at `timeoutMs`, when the worker loses the message, or when a closing client cannot wait any longer. */
  readonly signal: AbortSignal;
}

/** Returning acknowledges the message, and throwing fails the attempt. An Observable is awaited to its end. */
export type WorkHandler<Data> = (data: Data, attempt: Attempt) => unknown;

export interface Worker {
  /** Resolves once it has closed. Rejects if it cannot go on, as when the queue is deleted. */
  readonly closed: Promise<void>;
  /** Takes no more messages, and waits for the running handlers and their acknowledgements. */
  close(): Promise<void>;
}

export interface JobSource<Data> {
  subject: Subject;
  /** Aborted when the client begins to close. */
  closing: AbortSignal;
  visit: Visit | undefined;
  settings(): Promise<QueueSettings>;
  take(options: PopOptions, demand: Demand): Promise<QueueJob<Data>[]>;
}

type WorkerDemand = Demand & { isMet(): boolean };
type Settle = () => Promise<boolean>;

/** A closing client waits 10 s. Handlers are aborted after this long, which leaves time to release their messages. */
const CLOSING_GRACE_MS = 8000;
/** The longest that a suspect waits for the handlers that were already running. It counts towards its isolation. */
const DRAIN_MS = 2500;
const MAX_AHEAD_MS = 500;
const WORK_FIELDS = ["concurrency", "visibilityMs", "timeoutMs", "backoffMs", "maxBackoffMs", "signal"];
export const DEFAULT_WORK_CONCURRENCY: number = 16;

export function checkWork(handler: unknown, options: WorkOptions, isAcrossTenants: boolean): void {
  if (typeof handler !== "function") throw invalid("handler", "must be a function");
  checkFields("options", options, [
    ...WORK_FIELDS,
    ...TENANT_LIMIT_FIELDS,
    ...(isAcrossTenants ? ["leaseMs", "member"] : []),
  ]);
  checkTenantLimits(options, isAcrossTenants);
  checkInteger("concurrency", options.concurrency, 1);
  checkDuration("visibilityMs", options.visibilityMs, 1);
  checkDuration("timeoutMs", options.timeoutMs, 1);
  checkDuration("backoffMs", options.backoffMs, 0);
  checkDuration("maxBackoffMs", options.maxBackoffMs, 0);
  checkSignal(options.signal);
}

class RunningAttempt implements Attempt {
  readonly tenant: string;
  readonly id: number;
  readonly key: string | undefined;
  readonly attempt: number;
  readonly schedule: Firing | undefined;
  #controller: AbortController | undefined;

  constructor({ id, key, attempt, schedule }: Message<unknown>, { subject }: JobSource<unknown>) {
    this.tenant = subject.tenant;
    this.id = id;
    this.key = key;
    this.attempt = attempt;
    this.schedule = schedule;
  }

  /** Made on demand, since an `AbortController` costs more than all other work on a message. */
  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  abort(reason: unknown): void {
    (this.#controller ??= new AbortController()).abort(reason);
  }
}

export class QueueWorker<Data> implements Worker {
  readonly closed: Promise<void>;
  private readonly source: JobSource<Data>;
  private readonly handler: WorkHandler<Data>;
  private readonly backoff: Backoff;
  private readonly stopping: AbortController = new AbortController();
  private readonly timeoutMs: number | undefined;
  /** The messages to extend: those whose handlers are running, and suspects that wait to run alone. */
  private readonly held: Map<Message<Data>, RunningAttempt> = new Map();
  private handlers: number = 0;
  /** How many messages it has taken whose handlers have not ended, and how many that are not settled. */
  private unhandled: number = 0;
  private unsettled: number = 0;
  private readonly changes: ChangeNotifier = new ChangeNotifier();
  private readonly suspects: Semaphore = new Semaphore(1);
  /** Set while a suspect has the worker to itself. */
  private isolating: Promise<void> | undefined;
  private isInterrupted: boolean = false;
  /** The messages with an extension in flight. They get no second one, or extensions would pile up in an outage. */
  private readonly extending: Set<Message<Data>> = new Set();
  private failure: { error: unknown } | undefined;

  constructor(source: JobSource<Data>, handler: WorkHandler<Data>, options: WorkOptions) {
    const { backoffMs = 100, maxBackoffMs = Math.max(backoffMs, 10_000) } = options;
    this.source = source;
    this.handler = handler;
    this.timeoutMs = options.timeoutMs;
    this.backoff = { backoffMs, maxBackoffMs };
    this.closed = this.run(options).finally(onAbort(options.signal, () => this.stopping.abort(options.signal!.reason)));
  }

  close(): Promise<void> {
    this.stopping.abort();
    return this.closed.catch(() => {});
  }

  private async run({ concurrency = DEFAULT_WORK_CONCURRENCY, visibilityMs }: WorkOptions): Promise<void> {
    const settings = await this.retried(() => this.source.settings());
    if (settings !== undefined) {
      const ms = visibilityMs ?? settings.visibilityMs;
      const beat = setInterval(() => this.extendAll(), ms / BEATS_PER_LEASE);
      let graceTimer: ReturnType<typeof setTimeout> | undefined;
      const interruptLater = (): void => void (graceTimer = setTimeout(() => this.interrupt(), CLOSING_GRACE_MS));
      const forget = onAbort(this.source.closing, interruptLater);
      await this.keepTaking(ms, this.demandOf(concurrency, settings));
      forget();
      clearTimeout(graceTimer);
      clearInterval(beat);
    }
    if (this.failure !== undefined) throw this.failure.error;
  }

  private demandOf(concurrency: number, { maxAttempts }: QueueSettings): WorkerDemand {
    const { visit } = this.source;
    // A crash would use up the only attempt of a message that was claimed ahead.
    const jobsASlot = (): number => (visit === undefined || maxAttempts === 1 ? 1 : visit.seat.jobsASlot);
    // A claim does not wait for the last one's acks, so the two share a round trip.
    const count = (): number => {
      const most = concurrency * jobsASlot();
      return Math.max(Math.min(most - this.unhandled, 2 * most - this.unsettled), 0);
    };
    return { count: () => Math.max(count(), 1), jobsASlot, isMet: () => count() === 0 };
  }

  private async keepTaking(visibilityMs: number, demand: WorkerDemand): Promise<void> {
    const { signal } = this.stopping;
    const options = { waitMs: Infinity, visibilityMs, signal };
    const mayTake = (): boolean => this.isolating === undefined && !demand.isMet();
    for (;;) {
      while (!mayTake() && !signal.aborted) await this.changes.until(mayTake, signal).catch(() => {});
      const jobs = await this.retried(() => this.source.take(options, demand));
      if (!jobs?.length) break;
      const { seat } = this.source.visit ?? {};
      const ahead = Math.ceil(jobs.length / demand.jobsASlot());
      const slots = jobs.map(({ crashes }) => (crashes > 0 || this.isolating ? undefined : seat?.acquire()));
      for (const [at, job] of jobs.entries()) void this.runJob(job, slots[at]);
      if (seat !== undefined) this.limitWait(slots, ahead);
    }
    await this.changes.until(() => this.unsettled === 0);
  }

  /**
   * Ends the wait for slots when the worker stops, which gives their jobs back. Those from `ahead` on were claimed to
   * follow others in a slot, and also go back if those turn out to be slow.
   */
  private limitWait(slots: (Permit | undefined)[], ahead: number): void {
    const last = slots.findLast((slot) => slot !== undefined);
    if (last === undefined || last.isGranted) return;
    const cancel = (from: number): void => slots.slice(from).forEach((slot) => slot?.isGranted || slot?.release());
    const timer = setTimeout(() => cancel(ahead), MAX_AHEAD_MS);
    const forget = onAbort(this.stopping.signal, () => cancel(0));
    void Promise.all([last.granted, slots[ahead - 1]?.granted]).then(() => (clearTimeout(timer), forget()));
  }

  private async runJob(job: QueueJob<Data>, slot: Permit | undefined): Promise<void> {
    const { message, crashes } = job;
    let outcome: Settle | undefined;
    this.unhandled++;
    this.unsettled++;
    if (crashes > 0) await this.tryAlone(job);
    else if (this.isolating !== undefined) outcome = () => message.release();
    else outcome = await this.handle(message, new RunningAttempt(message, this.source), slot);
    this.unhandled--;
    this.changes.notify();
    if (outcome !== undefined) await this.settle(outcome);
    this.unsettled--;
    this.changes.notify();
  }

  /** Runs a suspect while this worker starts nothing else. */
  private async tryAlone(job: QueueJob<Data>): Promise<void> {
    const { message } = job;
    const { signal } = this.stopping;
    const attempt = new RunningAttempt(message, this.source);
    this.held.set(message, attempt);
    const semaphores = job.crashes > 1 || job.isLast ? [this.suspects, QUARANTINE] : [this.suspects];
    const isolation = await isolate(semaphores, job.isLast ? Infinity : job.crashes, signal);
    const trial: Promise<void> = isolation.ended.then(() => {
      if (this.isolating === trial) this.isolating = undefined;
      this.changes.notify();
    });
    this.isolating = trial;
    const drained = this.changes.until(() => this.handlers === 0);
    await within(DRAIN_MS, drained);
    // The slot comes first, since the attempt counts from its start.
    const slot = this.source.visit?.seat.acquire();
    if (slot !== undefined) await slot.granted.finally(onAbort(signal, () => slot.isGranted || slot.release()));
    const isStarted = await this.retried(() => job.start());
    if (!isStarted) slot?.release();
    await this.settle(isStarted ? await this.handle(message, attempt, slot) : () => message.release());
    this.held.delete(message);
    isolation.end();
  }

  private async handle(message: Message<Data>, attempt: RunningAttempt, slot: Permit | undefined): Promise<Settle> {
    this.held.set(message, attempt);
    this.handlers++;
    const { id: seq, traceparent } = message;
    try {
      if (slot?.isGranted === false) await slot.granted;
      if (slot?.isGranted === false) return () => message.release();
      const returned = await (isObserved()
        ? processing(this.source.subject, { seq, traceparent }, () => resultOf(this.call(message, attempt), attempt))
        : this.call(message, attempt));
      if (isObservable(returned)) await lastOf(returned, attempt.signal);
      return () => message.ack();
    } catch (error) {
      // The handler was told to stop, so its error is no fault of the message.
      if (this.isInterrupted) return () => message.release();
      return () => message.nack({ delayMs: retryDelayMs(this.backoff, message.attempt), error: error ?? "it failed" });
    } finally {
      slot?.release();
      this.held.delete(message);
      if (--this.handlers === 0) this.changes.notify();
    }
  }

  private call({ data }: Message<Data>, running: RunningAttempt): unknown {
    if (this.timeoutMs === undefined) return this.handler(data, running);
    const { tenant, id, key, attempt, schedule } = running;
    return timeLimited(this.timeoutMs, running.signal, (signal) =>
      this.handler(data, { tenant, id, key, attempt, schedule, signal }),
    );
  }

  private settle(outcome: Settle): Promise<unknown> {
    return outcome().catch(() => this.retried(outcome));
  }

  private interrupt(): void {
    this.isInterrupted = true;
    for (const attempt of this.held.values()) attempt.abort(this.source.closing.reason);
  }

  private extendAll(): void {
    for (const [message, attempt] of this.held) {
      if (this.extending.has(message)) continue;
      this.extending.add(message);
      void message
        .extend()
        .then((isHeld) => {
          if (isHeld || !this.held.has(message)) return;
          const reason = `message ${message.id} outlived its visibility, and was taken`;
          attempt.abort(new WeftlogError("condition_failed", reason));
        })
        .catch(() => {})
        .finally(() => this.extending.delete(message));
    }
  }

  /** Retries transient errors. Any other error stops the worker, and once it stops this gives `undefined`. */
  private retried<Value>(attempt: () => Promise<Value>): Promise<Value | undefined> {
    // A service sets a tenant aside that is at its quota, so that someone can see it.
    return retryOutages(this.stopping.signal, attempt, this.source.visit ? isOutage : isTransient).catch(
      (error: unknown) => {
        if (!this.stopping.signal.aborted) this.failure = { error };
        this.stopping.abort();
        if (this.failure !== undefined) this.source.visit?.fail(this.failure.error);
        return undefined;
      },
    );
  }
}
