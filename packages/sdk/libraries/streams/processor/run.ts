import { isObservable } from "rxjs";
import { linkedAbort, onAbort, pause, unlessAborted } from "../../../../primitives/abort.ts";
import { retryDelayMs } from "../../../../primitives/backoff.ts";
import { type Eventually, type LogRecord, partitionOf } from "../../../index.ts";
import { hasCode, isObserved, isPromiseLike, lastOf, processRecord, resultOf } from "../../../internal.ts";
import { type Retry, retryOutages } from "../../bookkeeping/retry.ts";
import { timeLimited } from "../../handlers/time-limit.ts";
import type { Assignment } from "../../membership/assignment.ts";
import type { Control } from "../../membership/control.ts";
import type { Partitions, PartitionState } from "../../membership/partition-state.ts";
import type { StateBooks } from "../../membership/state-books.ts";
import { isSnapshotDue, takeSnapshot } from "../../membership/state-snapshots.ts";
import { CrashError, CrashSearch } from "../consumer/crash-search.ts";
import { copyOf, deadLetterOf, failureHeaders } from "../consumer/dead-letters.ts";
import type { OutputBooks } from "./books.ts";
import { Commits } from "./commits.ts";
import { ORIGIN_HEADER } from "./output.ts";
import { StepTransaction, type TransactionContext } from "./transaction.ts";

/** One step: the handling of a record, or of something that follows from the state, such as a timer. */
export interface StepTask<Result> {
  partition: PartitionState;
  key: string | undefined;
  /** The cursor moves to its seq with the step, so records must come in order. */
  record?: LogRecord | undefined;
  /** For a step with no record: a name that is unique in its partition, for a crash search. */
  name?: () => string;
  handle(transaction: StepTransaction): Eventually<Result>;
  /** Writes what must hold even if the step is given up for a dead letter. */
  otherwise?(transaction: StepTransaction): void;
  /** Called as the step is applied, with no commit between the two. */
  applied?(succeeded: boolean): void;
  /** For a step with no record: the data of its dead letter. */
  describe?: () => unknown;
  /** If set, the step's result is not emitted. */
  quiet?: boolean | undefined;
}

/** A step that has run, and waits to be applied. */
export interface StepOutcome<Result> {
  transaction: StepTransaction;
  succeeded: boolean;
  result: Result | undefined;
}

/** A synchronous step costs no promise. */
type Prepared<Result> = StepOutcome<Result> | Promise<StepOutcome<Result>>;

/** Gives a run its steps, until the assignment's `leaving` is aborted. */
export type StepDriver<Result> = (run: ProcessorRun<Result>) => Promise<void>;

export interface StepRules {
  retry: Retry;
  timeoutMs: number | undefined;
  deadLetter: string | undefined;
  snapshotBytes: number;
}

/** What the runs of one member have in common. */
export interface RunSettings<Result> extends StepRules {
  control: Control;
  outputBooks: OutputBooks;
  stateBooks: StateBooks;
  origin: string | undefined;
  stop: AbortSignal;
  onResult(result: Result): void;
}

/** Thrown in place of starting a step once the assignment is ending, to unwind the driver. */
const LEFT = new Error("the processor left its partitions");

/** A processor's work on one assignment: it runs steps with retries, commits them, and takes snapshots. */
export class ProcessorRun<Result> {
  readonly assignment: Assignment;
  readonly partitions: Partitions;
  readonly settings: RunSettings<Result>;
  private readonly commits: Commits<Result>;
  private readonly crashSearch: CrashSearch | undefined;
  private readonly context: TransactionContext;
  /** Aborted once nothing more can be committed. */
  private readonly halt: AbortController;
  private readonly release: () => void;
  private snapshotting: Promise<void> | undefined;
  /** These copy the two signals' `aborted`, which is too slow to read for each step. */
  private isHalted: boolean = false;
  private isLeaving: boolean = false;

  constructor(settings: RunSettings<Result>, assignment: Assignment, partitions: Partitions) {
    const halt = linkedAbort(assignment.lost);
    const handlers = linkedAbort(settings.stop, halt.controller.signal);
    this.settings = settings;
    this.halt = halt.controller;
    this.release = () => [halt, handlers].forEach(({ release }) => release());
    this.assignment = assignment;
    onAbort(this.halt.signal, () => (this.isHalted = true));
    onAbort(assignment.leaving, () => (this.isLeaving = true));
    this.partitions = partitions;
    const { name: tenant } = settings.control.tenant;
    const ofTenant = assignment.visit && { tenant };
    this.context = { signal: handlers.controller.signal, origin: settings.origin, tenant, ofTenant };
    this.commits = new Commits(assignment, partitions, settings.stateBooks, {
      committed: (results) => {
        for (const result of results) settings.onResult(result);
        this.snapshotIfDue();
      },
      failed: (error) => this.halt.abort(error),
    });
    this.crashSearch = CrashSearch.afterCrash(assignment, {
      control: settings.control,
      hasDeadLetter: settings.deadLetter !== undefined,
      attempts: settings.retry.attempts,
      inFlight: 1,
      oldest: () => this.commits.cursor,
      commit: () => this.commits.commitAll(),
    });
  }

  /** Resolves once every step that was applied is committed. Those before a failed step are committed too. */
  async drive(drive: StepDriver<Result>): Promise<void> {
    const work = async (): Promise<void> => {
      this.snapshotIfDue();
      try {
        await drive(this);
      } catch (error) {
        if (error !== LEFT && !(this.settings.stop.aborted && error === this.settings.stop.reason)) throw error;
      } finally {
        this.assignment.leave();
        await this.commits.finish();
        await this.snapshotting;
      }
    };
    try {
      await unlessAborted(this.halt.signal, work);
    } finally {
      this.commits.stop(LEFT);
      this.halt.abort(LEFT);
      this.assignment.leave();
      this.release();
    }
  }

  /** Loads the state of the records' partitions, or with none, of every partition. */
  async load(records?: readonly LogRecord[]): Promise<void> {
    const { partitions, assignment } = this;
    const missing = [...partitions.values()].filter(({ isLoaded }) => !isLoaded);
    if (missing.length === 0) return;
    const wanted = records && new Set(records.map((record) => partitionOf(record, assignment.of)));
    if (missing.every(({ index }) => wanted?.has(index) === false)) return;
    // One read loads all the small ones.
    const states = missing.filter(({ index, base }) => wanted?.has(index) !== false || base!.isSmall);
    await retryOutages(assignment.leaving, () => this.settings.stateBooks.load(states, assignment.leaving)).catch(
      (error: unknown) => {
        throw assignment.leaving.aborted ? LEFT : error;
      },
    );
    this.snapshotIfDue();
  }

  /** Runs a step and applies it. If this gives a promise, await it before the next step. */
  step(task: StepTask<Result>): void | Promise<void> {
    const outcome = this.prepare(task);
    if (outcome instanceof Promise) return outcome.then((settled) => this.apply(task, settled));
    return this.apply(task, outcome);
  }

  /** As `step` for each item in turn, with no promise for a step but its handler's. */
  async stepEach<Item>(items: readonly Item[], taskOf: (item: Item) => StepTask<Result>): Promise<void> {
    for (let at = 0; at < items.length; at++) {
      for (let wait = this.waitBeforeStep(); wait !== undefined; wait = this.waitBeforeStep()) await wait;
      const task = taskOf(items[at]!);
      const transaction = new StepTransaction(this.context, task.partition, task.key);
      let outcome: Prepared<Result>;
      try {
        let result: unknown = this.handle(task, transaction);
        if (isPromiseLike(result)) result = await result;
        if (isObservable(result)) result = await lastOf(result, transaction.signal);
        outcome = this.succeed(task, 0, transaction, result as Result);
      } catch (error) {
        outcome = this.fail(task, 0, transaction, error);
      }
      this.apply(task, outcome instanceof Promise ? await outcome : outcome);
    }
  }

  /** Runs a step with its retries, but does not apply it. No other step may be using its keys. */
  prepare(task: StepTask<Result>, failures: number = 0): Prepared<Result> {
    const wait = this.waitBeforeStep();
    if (wait !== undefined) return wait.then(() => this.prepare(task, failures));
    const transaction = new StepTransaction(this.context, task.partition, task.key);
    try {
      const result = resultOf(this.handle(task, transaction), transaction);
      if (!(result instanceof Promise)) return this.succeed(task, failures, transaction, result);
      return result.then(
        (value) => this.succeed(task, failures, transaction, value),
        (error: unknown) => this.fail(task, failures, transaction, error),
      );
    } catch (error) {
      return this.fail(task, failures, transaction, error);
    }
  }

  apply(task: StepTask<Result>, { transaction, succeeded, result }: StepOutcome<Result>): void {
    if (this.isHalted) throw LEFT;
    this.commits.add(transaction);
    if (task.record !== undefined) this.commits.advance(task.record.seq);
    if (succeeded && task.quiet !== true) this.commits.addResult(result as Result);
    task.applied?.(succeeded);
  }

  /** Notes that every partition has handled all up to `cursor`. With `isDue`, that alone is reason to commit. */
  advance(cursor: number, isDue: boolean = false): void {
    this.commits.advance(cursor);
    if (isDue) this.commits.want();
  }

  /** Commits the steps so far without waiting for more. */
  flush(): void {
    this.commits.flush();
  }

  isOwnOutput(record: LogRecord): boolean {
    const { origin } = this.context;
    return origin !== undefined && record.headers?.[ORIGIN_HEADER] === origin;
  }

  /** What to wait for, if no step may start now. */
  private waitBeforeStep(): Promise<void> | undefined {
    if (this.isLeaving) throw LEFT;
    if (this.commits.isBehind) return this.commits.caughtUp();
    return this.assignment.mayStart() ? undefined : this.assignment.ready();
  }

  private handle(task: StepTask<Result>, transaction: StepTransaction): Eventually<Result> {
    const { assignment } = this;
    const isSearching = this.crashSearch?.isNeeded === true;
    if (!isSearching && assignment.visit === undefined) return this.observed(task, transaction);
    const handler = (): Result | Promise<Result> => resultOf(this.observed(task, transaction), transaction);
    if (!isSearching) return assignment.inSlot(handler);
    const work = (): Result | Promise<Result> => assignment.inSlot(handler);
    return this.crashSearch.run(task.partition.index, task.name?.() ?? `seq ${task.record!.seq}`, work);
  }

  private observed(task: StepTask<Result>, transaction: StepTransaction): Eventually<Result> {
    if (task.record === undefined || !isObserved()) return this.limited(task, transaction);
    const { tenant, name } = this.settings.control;
    return processRecord(task.record, tenant.name, name, () => resultOf(this.limited(task, transaction), transaction));
  }

  private limited(task: StepTask<Result>, transaction: StepTransaction): Eventually<Result> {
    const { timeoutMs } = this.settings;
    if (timeoutMs === undefined) return task.handle(transaction);
    return timeLimited(timeoutMs, transaction.signal, (signal) => task.handle(Object.assign(transaction, { signal })));
  }

  private succeed(
    task: StepTask<Result>,
    failures: number,
    transaction: StepTransaction,
    result: Result,
  ): Prepared<Result> {
    transaction.end();
    const outcome = { transaction, succeeded: true, result };
    const making = this.settings.outputBooks.ensure(transaction.outputs);
    if (making === undefined) return outcome;
    return making.then(
      () => outcome,
      (error: unknown) => this.fail(task, failures, transaction, error),
    );
  }

  private async fail(
    task: StepTask<Result>,
    earlier: number,
    failed: StepTransaction,
    error: unknown,
  ): Promise<StepOutcome<Result>> {
    failed.end();
    let failures = earlier + 1;
    const { control, retry, deadLetter, outputBooks } = this.settings;
    // A handler may have failed only because it was told to stop. The next owner tries again.
    if (this.assignment.leaving.aborted) throw LEFT;
    if (error instanceof CrashError) failures = error.attempts;
    else if (failures < retry.attempts) {
      await pause(retryDelayMs(retry, failures), this.assignment.leaving).catch(() => {});
      return this.prepare(task, failures);
    }
    if (deadLetter === undefined) throw error;
    const transaction = new StepTransaction(this.context, task.partition, task.key);
    task.otherwise?.(transaction);
    emitDeadLetter(transaction, task, { book: deadLetter, name: control.name, error, failures });
    await outputBooks.ensure(transaction.outputs);
    if (error instanceof CrashError) error.release();
    return { transaction, succeeded: false, result: undefined };
  }

  /** Takes one snapshot at a time, for the due partition with the most changes. */
  private snapshotIfDue(): void {
    if (this.snapshotting !== undefined || this.assignment.leaving.aborted) return;
    let chosen: PartitionState | undefined;
    for (const partition of this.partitions.values()) {
      if (!isSnapshotDue(partition, this.settings.snapshotBytes)) continue;
      if (partition.changedBytes > (chosen?.changedBytes ?? 0)) chosen = partition;
    }
    if (chosen === undefined) return;
    this.snapshotting = takeSnapshot(chosen, () => this.commits.commitAll(), this.assignment.leaving).then(
      () => {
        this.snapshotting = undefined;
        this.snapshotIfDue();
      },
      (error: unknown) => this.halt.abort(error),
    );
  }
}

function emitDeadLetter<Result>(
  transaction: StepTransaction,
  { record, key, describe }: StepTask<Result>,
  { book, name, error, failures }: { book: string; name: string; error: unknown; failures: number },
): void {
  const headers = failureHeaders(name, error, failures);
  try {
    const letter = record ? deadLetterOf(record, name, error, failures) : { key, headers, data: describe?.() ?? null };
    transaction.emit({ ...letter, book });
  } catch (refusal) {
    // The record's own headers leave no space for those that give the cause, so it goes without them.
    if (record === undefined || !hasCode(refusal, "too_large")) throw refusal;
    transaction.emit({ ...copyOf(record), book });
  }
}
