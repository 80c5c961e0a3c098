import { linkedAbort, onAbort, pause } from "../../wire/waiting.ts";
import { delayMs, hasCode, persist, type Retry } from "../bookkeeping/backoff.ts";
import { Changes } from "../bookkeeping/changes.ts";
import type { Book, Handler, LogRecord } from "../index.ts";
import { observed } from "../telemetry/handlers.ts";
import type { Control } from "./control.ts";
import { copyOf, deadLetterOf } from "./dead-letters.ts";
import { feed } from "./feed.ts";
import { GroupProgress } from "./group-progress.ts";
import { Lanes } from "./lanes.ts";
import type { Progress, Share } from "./share.ts";
import { decoded } from "./undecodable.ts";

export interface Consumption<Data, Result> {
  control: Control<Data>;
  handler: Handler<Data, Result>;
  emit(result: Result): void;
  /** Aborted when the member is told to go. */
  stop: AbortSignal;
  concurrency: number;
  commitMs: number;
  /** How often a cursor is committed that moves only because nothing matches. */
  idleCommitMs: number;
  /** How long handlers are waited for once the share has failed or is lost. */
  patienceMs: number;
  retry: Retry;
  deadLetters: Book | undefined;
}

/** How far reading may run past the oldest unfinished record. A record that waits keeps its whole page in memory. */
const LOOK_AHEAD_BYTES = 16 * 1024 * 1024;
const RECORD_OVERHEAD_BYTES = 256;

/** A group's work on one share. */
export class GroupWork<Data, Result> {
  private readonly share: Share;
  private readonly plan: Consumption<Data, Result>;
  private readonly handler: Handler<Data, Result>;
  private readonly progress: GroupProgress;
  private readonly lanes: Lanes<Data>;
  private readonly changes: Changes = new Changes();
  /** Aborted when no more handlers are to start. */
  private readonly over: AbortController = new AbortController();
  /** Aborted when those that run are to give up. */
  private readonly cancel: ReturnType<typeof linkedAbort>;
  private isOver: boolean = false;
  private failure: { error: unknown } | undefined;
  private pages: { cursor: number; bytes: number }[] = [];

  constructor(share: Share, plan: Consumption<Data, Result>) {
    this.share = share;
    this.plan = plan;
    this.progress = new GroupProgress(share);
    this.cancel = linkedAbort(share.lost, plan.stop);
    const handler = (this.handler = observed(plan.handler, plan.control.tenant.name, plan.control.name));
    const { signal } = this.cancel.controller;
    this.lanes = new Lanes(plan.concurrency, {
      mayStart: () => share.mayStart(),
      ready: () => share.ready(),
      isOver: () => this.isOver,
      handle: (record) => handler(decoded(record), signal),
      handled: (result) => plan.emit(result as Result),
      recover: (record, error) => this.recover(record, error),
      changed: () => this.changes.notify(),
    });
  }

  async run(): Promise<void> {
    const { share, lanes } = this;
    share.onParting(() => this.reached());
    for (const signal of [share.leaving, share.lost]) onAbort(signal, () => this.end());
    const drained = new AbortController();
    this.keepCommitting(drained.signal).catch((error: unknown) => drained.signal.aborted || this.fail(error));
    this.read().catch((error: unknown) => this.isOver || this.fail(error));
    await Promise.race([this.changes.until(() => this.isOver && lanes.isIdle), this.outstay(drained.signal)]);
    drained.abort();
    this.cancel.release();
    // A member that is going commits as it leaves, in the same append.
    if (this.failure !== undefined) throw this.failure.error;
    if (!this.plan.stop.aborted) await this.commit();
  }

  /** A handler that ignores its signal must not hold back a failure, or the partitions of the member's next share. */
  private async outstay(drained: AbortSignal): Promise<void> {
    await this.changes.until(() => this.failure !== undefined || this.share.lost.aborted, drained);
    await pause(this.plan.patienceMs, drained);
  }

  private end(): void {
    this.isOver = true;
    this.over.abort();
    this.changes.notify();
  }

  private fail(error: unknown): void {
    this.failure ??= { error };
    this.end();
    this.cancel.controller.abort();
  }

  private async read(): Promise<void> {
    const { lanes, share, plan } = this;
    const skipped = "tenant" in plan.control.source ? undefined : plan.deadLetters?.name;
    for await (const { records, cursor } of feed(plan.control, share)) {
      if (this.isOver) return;
      const due = this.progress.due(skipped === undefined ? records : records.filter(({ book }) => book !== skipped));
      const bytes = due.reduce((sum, { raw }) => sum + raw.length + RECORD_OVERHEAD_BYTES, 0);
      if (bytes > 0) this.pages.push({ cursor, bytes });
      lanes.add(due, cursor);
      await this.changes.until(() => lanes.wantsPage && this.hasRoom(), this.over.signal);
    }
  }

  private hasRoom(): boolean {
    const { oldest } = this.lanes;
    this.pages = this.pages.filter(({ cursor }) => cursor >= oldest);
    return this.pages.reduce((sum, { bytes }) => sum + bytes, 0) < LOOK_AHEAD_BYTES;
  }

  private reached(): Progress {
    return this.progress.at(this.lanes.through, this.lanes.unfinished());
  }

  private async commit(): Promise<void> {
    const { cursors, notes } = this.reached();
    await this.share.commit(cursors, { notes });
  }

  private async keepCommitting(signal: AbortSignal): Promise<void> {
    const { lanes, plan } = this;
    let last = { finished: 0, through: 0, atMs: performance.now() };
    for (;;) {
      await pause(plan.commitMs, signal);
      this.changes.notify();
      const now = { finished: lanes.finished, through: lanes.through, atMs: performance.now() };
      const hasDrifted = now.through > last.through && now.atMs - last.atMs >= plan.idleCommitMs;
      if (now.finished === last.finished && !hasDrifted) continue;
      last = now;
      await this.commit();
    }
  }

  /** Gives false where the record is left to the next share, or ends the member. */
  private async recover(record: LogRecord<Data>, firstError: unknown): Promise<boolean> {
    const { share, plan } = this;
    const { signal } = this.cancel.controller;
    let error = firstError;
    for (let attempts = 1; !signal.aborted; attempts++) {
      if (attempts >= plan.retry.attempts) return this.giveUp(record, error, attempts);
      await pause(delayMs(plan.retry, attempts), this.over.signal).catch(() => {});
      while (!share.mayStart() && !this.isOver) await share.ready();
      if (this.isOver) break;
      try {
        plan.emit(await this.handler(decoded(record), signal));
        return true;
      } catch (next) {
        error = next;
      }
    }
    return false;
  }

  /** The letter is durable before the record counts as finished, so a crash can repeat it but not lose it. */
  private async giveUp(record: LogRecord<Data>, error: unknown, attempts: number): Promise<boolean> {
    const { deadLetters, control } = this.plan;
    const signal = this.share.lost;
    try {
      if (deadLetters === undefined) throw error;
      await persist(signal, () =>
        deadLetters
          .append(deadLetterOf(record, control.name, error, attempts), { signal })
          .catch((refusal: unknown) => {
            // The record's own headers leave no room for the cause.
            if (!hasCode(refusal, "too_large")) throw refusal;
            return deadLetters.append(copyOf(record), { signal });
          }),
      );
      return true;
    } catch (cause) {
      this.fail(cause);
      return false;
    }
  }
}
