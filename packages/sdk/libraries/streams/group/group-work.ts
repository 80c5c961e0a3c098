import { linkedAbort, onAbort, pause } from "../../../../primitives/abort.ts";
import { ChangeNotifier } from "../../../internal.ts";
import type { Assignment, CursorProgress } from "../../membership/assignment.ts";
import type { Control } from "../../membership/control.ts";
import { CrashSearch } from "../consumer/crash-search.ts";
import { feed } from "../consumer/feed.ts";
import { type AttemptRules, GroupAttempts } from "./group-attempts.ts";
import { GroupProgress } from "./group-progress.ts";
import type { Runner, RunnerHost } from "./runner.ts";

/** What differs between `consume`, `consumeBatch` and `deliveries`. */
export interface ConsumeMode<Data> {
  runnerOf(host: RunnerHost, attempts: GroupAttempts<Data>): Runner<Data>;
  /** About how many records are under way at once. */
  inFlight: number;
  /** How many calls of the handler a worker across tenants has under way. */
  concurrency: number;
  /** Whether a record may need later ones in order to finish, as in a buffer that waits until it is full. */
  mayInterlock?: boolean;
  /** If this field is present, even as `undefined`, it overrules the group's `timeoutMs`. */
  timeoutMs?: number | undefined;
}

export interface GroupPlan<Data> extends AttemptRules, Omit<ConsumeMode<Data>, "timeoutMs"> {
  control: Control<Data>;
  /** Aborted when the member is told to stop. */
  stop: AbortSignal;
  commitMs: number;
  /** How often to commit a cursor that has moved only past records which the group does not read. */
  idleCommitMs: number;
  /** How long to wait for running handlers once the assignment has failed or is lost. */
  graceMs: number;
}

/** How far reading may run past the oldest unfinished record. A record that waits keeps its whole page in memory. */
const LOOK_AHEAD_BYTES = 16 * 1024 * 1024;
/** The larger limit with `mayInterlock`. It bounds what a user's buffer can hold. */
const INTERLOCKED_LOOK_AHEAD_BYTES = 256 * 1024 * 1024;
/** The limit for each tenant of a service. */
const VISIT_LOOK_AHEAD_BYTES = 1024 * 1024;
const RECORD_OVERHEAD_BYTES = 256;

/** A group's work on one assignment: it reads pages, gives them to a runner, and commits at intervals. */
export class GroupWork<Data> {
  private readonly assignment: Assignment;
  private readonly plan: GroupPlan<Data>;
  private readonly progress: GroupProgress;
  private readonly runner: Runner<Data>;
  private readonly changes: ChangeNotifier = new ChangeNotifier();
  /** Aborted when no more handlers are to start. */
  private readonly over: AbortController = new AbortController();
  /** Aborted to tell running handlers to give up. */
  private readonly cancel: ReturnType<typeof linkedAbort>;
  private isOver: boolean = false;
  private failure: { error: unknown } | undefined;
  private pages: { cursor: number; bytes: number }[] = [];
  private committed: { finished: number; through: number; atMs: number };

  constructor(assignment: Assignment, plan: GroupPlan<Data>) {
    this.assignment = assignment;
    this.plan = plan;
    this.progress = new GroupProgress(assignment);
    this.cancel = linkedAbort(assignment.lost, plan.stop);
    this.committed = { finished: 0, through: 0, atMs: performance.now() };
    const fail = (error: unknown): void => this.fail(error);
    const commit = (): Promise<boolean> =>
      this.commit().then(
        () => true,
        (error: unknown) => (fail(error), false),
      );
    const host: RunnerHost = {
      mayStart: () => assignment.mayStart(),
      ready: () => assignment.ready(),
      over: this.over.signal,
      isOver: () => this.isOver,
      changed: () => this.changes.notify(),
      commit,
    };
    const { control, inFlight, mayInterlock, retry, deadLetters } = plan;
    const crashSearch = CrashSearch.afterCrash(assignment, {
      control,
      hasDeadLetter: deadLetters !== undefined,
      attempts: retry.attempts,
      inFlight,
      mayInterlock,
      oldest: () => this.runner.oldest,
      commit,
    });
    const { signal } = this.cancel.controller;
    this.runner = plan.runnerOf(host, new GroupAttempts(plan, { assignment, host, signal, crashSearch, fail }));
  }

  async run(): Promise<void> {
    const { assignment, runner } = this;
    assignment.finalProgress = () => this.reached();
    for (const signal of [assignment.leaving, assignment.lost]) onAbort(signal, () => this.end());
    const drained = new AbortController();
    this.keepCommitting(drained.signal).catch((error: unknown) => drained.signal.aborted || this.fail(error));
    this.read().catch((error: unknown) => this.isOver || this.fail(error));
    await Promise.race([this.changes.until(() => this.isOver && runner.isIdle), this.graceTimeout(drained.signal)]);
    drained.abort();
    if (!runner.isIdle) this.cancel.controller.abort();
    this.cancel.release();
    // A member that is stopping does not commit here. Its last commit goes in the append by which it leaves.
    if (this.failure !== undefined) throw this.failure.error;
    if (!(assignment.visit?.ending ?? this.plan.stop).aborted) await this.commit();
  }

  /** Limits the wait for handlers, since one may ignore its signal, or wait in a buffer that will never fill. */
  private async graceTimeout(drained: AbortSignal): Promise<void> {
    const { assignment, plan } = this;
    const isStuck = (): boolean => this.isOver && plan.mayInterlock === true;
    await this.changes.until(() => this.failure !== undefined || assignment.lost.aborted || isStuck(), drained);
    await pause(this.plan.graceMs, drained);
  }

  private end(): void {
    this.isOver = true;
    this.over.abort();
    this.changes.notify();
  }

  private fail(error: unknown): void {
    this.failure ??= { error };
    this.end();
    this.assignment.leave();
    this.cancel.controller.abort();
  }

  private async read(): Promise<void> {
    const { runner, assignment, plan } = this;
    const skipped = "tenant" in plan.control.source ? undefined : plan.deadLetters?.name;
    for await (const { records, cursor } of feed(plan.control, assignment)) {
      if (this.isOver) return;
      const due = this.progress.due(skipped === undefined ? records : records.filter(({ book }) => book !== skipped));
      const bytes = due.reduce((sum, { raw }) => sum + raw.length + RECORD_OVERHEAD_BYTES, 0);
      if (bytes > 0) this.pages.push({ cursor, bytes });
      runner.add(due, cursor);
      this.changes.notify();
      await this.changes.until(() => runner.wantsPage && this.mayReadAhead(), this.over.signal);
    }
  }

  private mayReadAhead(): boolean {
    const { oldest } = this.runner;
    this.pages = this.pages.filter(({ cursor }) => cursor >= oldest);
    const usual = this.assignment.visit ? VISIT_LOOK_AHEAD_BYTES : LOOK_AHEAD_BYTES;
    const most = this.plan.mayInterlock ? INTERLOCKED_LOOK_AHEAD_BYTES : usual;
    return this.pages.reduce((sum, { bytes }) => sum + bytes, 0) < most;
  }

  private reached(): CursorProgress {
    return this.progress.at(this.runner.through, this.runner.unfinished());
  }

  private async commit(): Promise<void> {
    const { finished, through } = this.runner;
    this.committed = { finished, through, atMs: performance.now() };
    const { cursors, notes } = this.reached();
    await this.assignment.commit(cursors, { notes });
  }

  private async keepCommitting(signal: AbortSignal): Promise<void> {
    const { runner, plan } = this;
    const isAtRest = (): boolean =>
      runner.isIdle &&
      runner.wantsPage &&
      runner.finished === this.committed.finished &&
      runner.through <= this.committed.through;
    for (;;) {
      await this.changes.until(() => !isAtRest(), signal);
      await pause(plan.commitMs, signal);
      this.changes.notify();
      const { finished, through, atMs } = this.committed;
      const hasDrifted = runner.through > through && performance.now() - atMs >= plan.idleCommitMs;
      if (runner.finished > finished || hasDrifted) await this.commit();
    }
  }
}
