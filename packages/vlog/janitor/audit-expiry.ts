import { type Task, wait } from "../../log/task.ts";
import { lastEventBefore } from "../index/audit.ts";
import { SYSTEM_TENANT } from "../index/catalog.ts";
import { withoutLeaps } from "../index/deadlines.ts";
import { commandPart } from "../index/frame-header.ts";
import type { Decision } from "../index/log-index.ts";
import type { JanitorContext } from "./context.ts";

/** Sweeps are this far apart, since a scan has to step over removed rows until they are flushed. */
const SWEEP_EVERY_MS = 60_000;
const COMMANDS_A_ROUND = 64;

/** Appends the commands that remove the audit events whose retention has passed. */
export class AuditExpiry {
  private readonly context: JanitorContext;
  private startedMs: number = -Infinity;
  /** A sweep goes back in time. While one is under way, it has yet to remove the events from before this. */
  private before: number | undefined;

  constructor(context: JanitorContext) {
    this.context = context;
  }

  /** Does one round. Removal cannot be undone, so both clocks must agree, and an unconfirmed leap ages nothing. */
  *sweep(logTime: number): Task {
    const { host, index, submit, auditRetentionMs } = this.context;
    const { catalog } = index;
    if (
      this.before === undefined &&
      host.monotonicMs() - this.startedMs >= Math.min(SWEEP_EVERY_MS, auditRetentionMs)
    ) {
      this.startedMs = host.monotonicMs();
      this.before = Math.floor(Math.min(host.wallMs(), withoutLeaps(logTime, catalog.facts.leaps)) - auditRetentionMs);
    }
    for (let left = COMMANDS_A_ROUND; left > 0 && this.before !== undefined; left--) {
      const newest = lastEventBefore(catalog, this.before);
      this.before = newest === undefined ? undefined : newest + 1;
      if (this.before === undefined) return;
      const part = commandPart(SYSTEM_TENANT, { type: "expireAudit", before: this.before });
      // After a failure, the next round tries again.
      if ("problem" in (yield* wait<Decision>((done) => submit({ tenant: SYSTEM_TENANT, ...part }, done)))) return;
    }
  }
}
