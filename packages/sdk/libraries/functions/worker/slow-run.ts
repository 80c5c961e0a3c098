/**
 * What a run does once it has been in memory for a while. It follows the signals and cancellations that callers add to
 * its journal, and logs what it is waiting for, so that its status can say. A quick run needs neither: it meets such
 * records when they refuse its next append.
 */
import { handled, pause, unlessAborted } from "../../../../primitives/abort.ts";
import { OUTAGE_PAUSE_MS } from "../../bookkeeping/retry.ts";
import type { ProgressEntry } from "../core/records.ts";
import { MAX_REPORTED_CALLS } from "./last-write.ts";
import type { InvocationRun } from "./run.ts";

const CHECK_MS = 250;
/** A step that keeps failing is reported less often as it goes on, so that its journal stays short. */
const REPORT_GAP_SHARE = 0.25;

export class SlowRun {
  isFollowing: boolean = false;
  private readonly run: InvocationRun;
  private timer: ReturnType<typeof setTimeout> | undefined;
  private hasMoved: boolean = false;
  private movedAtMs: number = 0;
  private reportedAtMs: number = 0;

  constructor(run: InvocationRun) {
    this.run = run;
  }

  /** Call when the run begins, when an operation is called, and when the journal gains a record. */
  moved(): void {
    this.hasMoved = this.timer !== undefined;
    this.movedAtMs = this.reportedAtMs = performance.now();
    this.checkIn(CHECK_MS);
  }

  /** Call when a try has failed. */
  tried(): void {
    this.checkIn(Math.max(CHECK_MS, REPORT_GAP_SHARE * (this.reportedAtMs - this.movedAtMs)));
  }

  stop(): void {
    clearTimeout(this.timer);
  }

  private checkIn(ms: number): void {
    if (!this.run.isLeaving) this.timer ??= setTimeout(() => this.check(), ms);
  }

  private check(): void {
    const { run, hasMoved } = this;
    this.timer = undefined;
    this.hasMoved = false;
    if (run.isLeaving) return;
    if (!this.isFollowing) this.follow().catch((error: unknown) => run.isLeaving || run.fail(error));
    if (hasMoved) return this.checkIn(CHECK_MS);
    const calls = run.operations.open().slice(0, MAX_REPORTED_CALLS);
    const entry: ProgressEntry = { type: "progress", ...run.identity, calls, leaseMs: run.worker.leaseMs };
    const { movedAtMs } = this;
    const isWanted = (): boolean => this.movedAtMs === movedAtMs && run.isRunning;
    this.reportedAtMs = performance.now();
    // Nothing depends on this record. The run's next append meets any lasting error.
    void handled(run.journal.write({ entry, isWanted }));
  }

  private async follow(): Promise<void> {
    const { identity, journal, worker, signal } = this.run;
    this.isFollowing = true;
    for (;;) {
      const watch = worker.app.notices.watch(identity.id);
      try {
        await unlessAborted(signal, () => watch.ready.catch(() => {}));
        await journal.refresh();
        if ((await unlessAborted(signal, () => watch.next)) === undefined) await pause(OUTAGE_PAUSE_MS, signal);
      } finally {
        watch.stop();
      }
    }
  }
}
