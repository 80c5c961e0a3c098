/** One run of an invocation on one worker: from a message's delivery to the end, a suspension or a takeover. */
import { hasCode, resultOf } from "../../../internal.ts";
import { failureOf } from "../../handlers/failure.ts";
import { inNextTask } from "../../handlers/next-task.ts";
import { isolate, type Isolation, QUARANTINE } from "../../handlers/quarantine.ts";
import type { Permit } from "../../handlers/semaphore.ts";
import type { Message } from "../../queue/index.ts";
import { CANCELLED, FunctionError } from "../core/failure.ts";
import {
  type CallKind,
  type CallOperation,
  type CallOutcome,
  type Dispatch,
  type EndOutcome,
  type InvocationId,
  type JournalEntry,
  operationKey,
  type ResultEntry,
} from "../core/records.ts";
import { RunTrace } from "../core/run-trace.ts";
import { asLogged } from "../core/values.ts";
import { type Effects, Journal } from "./journal.ts";
import { writeEnd, writeInterrupt, writeSuspension } from "./last-write.ts";
import { type Logged, Operations } from "./operations.ts";
import { SlowRun } from "./slow-run.ts";
import { type OperationWait, planFor } from "./waits.ts";
import type { WorkerContext } from "./worker.ts";

/** Carries out an operation that has no logged result. It must log one, or throw the error that is to be logged. */
export type Perform = (operation: CallOperation, signal: AbortSignal) => Promise<unknown>;

export class InvocationRun {
  readonly worker: WorkerContext;
  readonly identity: InvocationId;
  readonly journal: Journal;
  readonly operations: Operations = new Operations();
  /** Resolves when the run stops: with true if its message may be acknowledged, false if another worker needs it. */
  readonly stopped: Promise<boolean>;
  trace: RunTrace | undefined;
  private readonly slow: SlowRun = new SlowRun(this);
  private readonly ticket: string;
  private readonly attempt: number;
  private readonly leaving: AbortController = new AbortController();
  /** For the operations under way. A cancellation aborts it, and the clean-up gets a new one. */
  private calling: AbortController = new AbortController();
  /** The operations that were called while a cancellation was asked. */
  private readonly held: Map<CallOperation, Perform> = new Map();
  private readonly waits: Map<number, OperationWait> = new Map();
  private readonly working: Map<number, CallKind> = new Map();
  private settle!: { resolve(isDone: boolean): void; reject(error: unknown): void };
  private state: "claiming" | "running" | "finishing" | "stopped" = "claiming";
  private permit: Permit | undefined;
  private quarantine: Isolation | undefined;
  private outcome: EndOutcome | undefined;
  private isReviewDue: boolean = false;
  private linger: ReturnType<typeof setTimeout> | undefined;

  constructor(worker: WorkerContext, { data: { id, run, ticket }, attempt }: Message<Dispatch>) {
    this.worker = worker;
    this.identity = { id, run };
    this.ticket = ticket;
    this.attempt = attempt;
    this.permit = worker.permits.acquire();
    this.journal = new Journal(worker.app, run, (entry, seq) => this.saw(entry, seq), worker.gone);
    this.stopped = new Promise((resolve, reject) => (this.settle = { resolve, reject }));
  }

  /** Aborted when this worker's work on the invocation is no longer wanted. */
  get signal(): AbortSignal {
    return this.leaving.signal;
  }

  get isLeaving(): boolean {
    return this.state === "stopped" || this.leaving.signal.aborted;
  }

  /** Whether the function runs, and the record that ends the run is not yet on its way. */
  get isRunning(): boolean {
    return this.state === "running" && this.isOurs && !this.isLeaving;
  }

  get isOurs(): boolean {
    return this.journal.ticket === this.ticket && this.journal.attempt === this.attempt;
  }

  async acquirePermit(): Promise<void> {
    if (!this.isLeaving) await (this.permit ??= this.worker.permits.acquire()).granted;
  }

  async takeQuarantine(crashes: number): Promise<void> {
    this.releasePermits();
    this.quarantine = await isolate([QUARANTINE], crashes, this.signal);
    await this.acquirePermit();
  }

  begin(body: () => unknown): void {
    const isFirst = this.ticket === this.identity.run && this.attempt === 1;
    const trace = (this.trace = RunTrace.start(this.worker.app, this.journal.start!, isFirst));
    this.state = "running";
    this.slow.moved();
    const attempt = async (): Promise<CallOutcome> => ({
      value: asLogged("the function's result", await resultOf(trace ? trace.within(body) : body(), this)),
    });
    const failed = (error: unknown): void =>
      this.conclude({ error: failureOf(error), ...this.operations.retryPointOf(error) });
    if (this.isLeaving) this.review();
    else attempt().then((outcome) => this.conclude(outcome), failed);
  }

  /** Gives an operation's logged result. If the journal has none, `perform` is called first. */
  operate(kind: CallKind, name: string, perform: Perform): Promise<Logged> {
    if (this.isLeaving || this.outcome !== undefined) return new Promise(() => {});
    const called = this.operations.call(kind, name);
    if (called === undefined) {
      this.conclude({ error: this.operations.ambiguity });
      return new Promise(() => {});
    }
    const { operation, logged } = called;
    if (this.operations.log.isHeld(kind)) this.held.set(operation, perform);
    else this.start(operation, perform);
    this.slow.moved();
    this.review();
    return logged;
  }

  /** Marks an operation as only waiting. It then needs no permit, and does not keep the run from being suspended. */
  wait({ n }: CallOperation, wait: OperationWait): void {
    this.working.delete(n);
    if (this.operations.isOpen(n)) this.waits.set(n, wait);
    this.review();
  }

  /** Logs a result with its effects, unless the operation already has a result. */
  log(operation: CallOperation, outcome: CallOutcome, effects?: Effects): Promise<boolean> {
    return this.write(this.resultOf(operation, outcome), effects);
  }

  resultOf(operation: CallOperation, outcome: CallOutcome): ResultEntry {
    return { type: "result", ...this.identity, ...operation, ...outcome, ...this.operations.reportOf(operation.n) };
  }

  /** Call when a try has failed, and another is to follow. */
  failedTry(operation: CallOperation, error: unknown): void {
    this.operations.failedTry(operation.n, error);
    this.trace?.failedTry(operation, error);
    this.slow.tried();
  }

  write(entry: JournalEntry & CallOperation, effects?: Effects): Promise<boolean> {
    return this.journal.write({ entry, ...effects, isWanted: () => this.isWanted(entry) });
  }

  isWanted({ type, n, kind }: JournalEntry & CallOperation): boolean {
    const { operations, journal } = this;
    if (this.state === "stopped" || journal.isOver || operations.divergence !== undefined) return false;
    if (journal.isSuspended || operations.log.isHeld(kind)) return false;
    return operations.isOpen(n) && (type === "result" || !operations.beginningOf(n));
  }

  /** Whether to start the operation. After a takeover a run may still log what it had begun, but starts nothing. */
  mayPerform(operation: CallOperation): boolean {
    return this.isOurs && !this.isLeaving && this.isWanted({ type: "result", ...this.identity, ...operation });
  }

  keyOf(n: number): string {
    return operationKey(this.identity.run, n);
  }

  /** Starts nothing more, and hands the invocation over once its running operations end, or with `atOnce`, now. */
  leave(atOnce: boolean): void {
    this.abort(new Error("the worker is closing"));
    this.releasePermits();
    if (atOnce) this.working.clear();
    this.review();
  }

  stop(isDone: boolean): void {
    this.state = "stopped";
    clearTimeout(this.linger);
    this.slow.stop();
    this.trace?.end();
    this.trace = undefined;
    this.releasePermits();
    // An abort is costly, so it is skipped in the usual case, where nothing is left to listen for it.
    const isFinished = this.isOurs && this.outcome !== undefined && this.waits.size + this.working.size === 0;
    if (!isFinished || this.slow.isFollowing) this.abort();
    this.settle.resolve(isDone);
  }

  fail(error: unknown): void {
    if (this.state !== "stopped") this.settle.reject(error);
    this.stop(false);
  }

  private conclude(outcome: EndOutcome): void {
    if (!this.isLeaving) this.outcome ??= outcome;
    this.review();
  }

  private abort(reason?: Error): void {
    this.leaving.abort(reason);
    this.calling.abort(this.leaving.signal.reason);
  }

  private start(operation: CallOperation, perform: Perform): void {
    if (this.operations.isOpen(operation.n)) this.work(operation, perform).catch((error: unknown) => this.fail(error));
  }

  private async work(operation: CallOperation, perform: Perform): Promise<void> {
    this.working.set(operation.n, operation.kind);
    try {
      if (!this.permit?.isGranted) await this.acquirePermit();
      if (!this.mayPerform(operation)) return;
      const { signal } = this.calling;
      await (this.trace ? this.trace.perform(operation, () => perform(operation, signal)) : perform(operation, signal));
    } catch (error) {
      if (!this.isLeaving) await this.log(operation, { error: failureOf(error) });
    } finally {
      this.working.delete(operation.n);
      this.review();
    }
  }

  private saw(entry: JournalEntry, seq: number): void {
    const { log } = this.operations;
    const before = log.cancellation;
    const decided = this.operations.saw(entry, seq);
    for (const { n } of decided) {
      if (entry.type === "signal") this.waits.get(n)?.timer?.abort();
      this.waits.delete(n);
    }
    if (this.state === "claiming") return;
    this.trace?.saw(entry, decided);
    if (decided.length > 0) this.quarantine?.end();
    if (entry.type !== "progress") this.slow.moved();
    if (entry.type === "end" && entry.isCancelled) this.dropCalls();
    if (before === "none" && log.cancellation === "asked") this.dropCalls();
    if (entry.type === "interrupt") this.held.forEach((perform, operation) => this.start(operation, perform));
    this.review();
  }

  /** Stops the operations under way, whose results can no longer be logged. A step may hang, so none is waited for. */
  private dropCalls(): void {
    const { calling } = this;
    if (!this.isLeaving) this.calling = new AbortController();
    calling.abort(new FunctionError(CANCELLED));
    for (const [n, kind] of this.working) if (kind === "step") this.working.delete(n);
  }

  /** Schedules `decide` in a later task, by when the function has run as far as its results so far allow. */
  private review(): void {
    if (this.isReviewDue || this.state !== "running") return;
    this.isReviewDue = true;
    inNextTask(() => {
      this.isReviewDue = false;
      if (this.state === "running") this.decide();
    });
  }

  private decide(): void {
    const { operations, journal } = this;
    clearTimeout(this.linger);
    if (this.outcome !== undefined) operations.checkEnd();
    const { outcome } = this;
    const isDecided = outcome !== undefined || operations.divergence !== undefined;
    if (!isDecided && !this.isLeaving && operations.canDeliver) return this.deliver();
    // Wait for running operations. An ended function does not wait for a step, which may have hung and lost a race.
    for (const kind of this.working.values()) if (!isDecided || kind !== "step") return;
    if (journal.isOver || !this.isOurs) return this.stop(journal.isOver);
    if (operations.divergence !== undefined) return this.finish(() => this.setAside());
    if (outcome !== undefined) return this.finish(() => this.end(outcome));
    if (this.isLeaving) return this.finish(() => this.suspend(0));
    if (operations.log.cancellation === "asked") return this.interrupt();
    if (this.waits.size > 0) this.idle();
  }

  /** Makes the open operations throw. If there is none, the next one will. */
  private interrupt(): void {
    const { operations } = this;
    const calls = operations.open().filter(({ kind }) => operations.log.isHeld(kind));
    if (calls.length > 0) this.finish(() => writeInterrupt(this, calls).then(() => false));
  }

  private deliver(): void {
    if (!this.permit?.isGranted) return void this.acquirePermit().then(() => this.review());
    this.operations.deliver();
    this.review();
  }

  private idle(): void {
    this.releasePermits();
    const plan = planFor([...this.waits.values()], Date.now(), this.worker.hasTooManyRuns());
    if (plan === undefined) return;
    const suspend = (): void => this.finish(() => this.suspend(plan.wakeAtMs));
    if (plan.lingerMs === 0) suspend();
    else this.linger = setTimeout(suspend, plan.lingerMs);
  }

  /** Tries to end or suspend the invocation. If the write has become obsolete, the run decides again. */
  private finish(write: () => Promise<boolean>): void {
    this.state = "finishing";
    write().then(
      (isWritten) => {
        if (isWritten) return this.stop(true);
        if (this.state === "finishing") this.state = "running";
        this.review();
      },
      (error: unknown) => this.fail(error),
    );
  }

  /** If the log refuses the result, as when it is nested too deep, the invocation fails, rather than each worker. */
  private end(outcome: EndOutcome): Promise<boolean> {
    return writeEnd(this, outcome).catch((error: unknown) => {
      if (outcome.value === undefined || !hasCode(error, "invalid", "too_large")) throw error;
      return writeEnd(this, { error: failureOf(error) });
    });
  }

  /** After a replay mismatch, suspends the invocation so that a worker with other code can try it. */
  private setAside(): Promise<boolean> {
    const { journal } = this;
    const { app, mismatches } = this.worker;
    // A caller ends a mismatched invocation itself, unless a worker is replaying it and so might clean up.
    // This replay did not fit either, so the ending falls to this worker.
    if (journal.isCancelledInMismatch) return writeEnd(this, { error: CANCELLED, isCancelled: true });
    mismatches.add(app, this.identity, this.operations.divergence!);
    return writeSuspension(
      this,
      Date.now() + mismatches.passMs(0),
      () => this.isOurs && !journal.isCancelledInMismatch,
    );
  }

  private suspend(wakeAtMs: number): Promise<boolean> {
    const { operations } = this;
    const isIdle = (): boolean =>
      this.working.size === 0 && !operations.canDeliver && operations.log.cancellation !== "asked";
    return writeSuspension(this, wakeAtMs, () => this.isOurs && (wakeAtMs === 0 || isIdle()));
  }

  private releasePermits(): void {
    this.permit?.release();
    this.quarantine?.end();
    this.permit = undefined;
  }
}
