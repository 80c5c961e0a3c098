/*
 * The janitor starts erasures in time for their deadlines, and sees each through, whoever asked for it:
 *
 *   1. The command `erase` has every gateway purge and rewrite its index.
 *   2. Two checkpoints follow, after which no older header or checkpoint is needed.
 *   3. A metalog entry has storage rewrite the files that hold anything which the erasure covers.
 *   4. Once every server has done its part, the command `finishErasure` records that.
 *
 * Each step follows from the log's state, so a new janitor goes on where the last one stopped.
 */
import type { LogReport } from "../../log/messages.ts";
import { type Task, wait } from "../../log/task.ts";
import { SYSTEM_TENANT } from "../index/catalog.ts";
import type { Command } from "../index/commands.ts";
import type { Waiting } from "../index/erasures.ts";
import { commandPart } from "../index/frame-header.ts";
import { askLeader, type JanitorContext } from "./context.ts";

export const DEFAULT_ERASE_WITHIN_MS: number = 24 * 3600 * 1000;
const TRIMS_WITHIN_MS = 30 * 24 * 3600 * 1000;
/** A server that is down can hold up an erasure for days, so the janitor asks about it less and less often. */
const MAX_POLL_MS = 10_000;

export interface ErasurePolicy {
  withinMs: number;
  /** An erasure starts once the first deletion has waited this long, so that it serves the later ones too. */
  gatherMs: number;
}

/**
 * Half of the deadline is left for the work. With a backup an erasure starts sooner: once the deadline has passed, the
 * backup can go back only as far as the erasure.
 */
export function erasurePolicy(withinMs: number = DEFAULT_ERASE_WITHIN_MS, hasBackup: boolean = false): ErasurePolicy {
  return { withinMs, gatherMs: withinMs / (hasBackup ? 24 : 2) };
}

export class ErasureDeadline {
  private readonly context: JanitorContext;
  private readonly isJanitor: () => boolean;
  /** When this gateway first saw each kind waiting, by its monotonic clock, in case the wall clock is set back. */
  private readonly seen: Partial<Record<keyof Waiting, { since: number; atMs: number }>> = {};
  /** The erasure that it asks the servers about. A newer one waits its turn, or a steady stream of them would never finish. */
  private watched: { askedAt: number; position: number; sinceMs: number; askAtMs: number } | undefined;

  constructor(context: JanitorContext, isJanitor: () => boolean) {
    this.context = context;
    this.isJanitor = isJanitor;
  }

  *run(): Task {
    const { index, tasks, timing, erasure } = this.context;
    for (;;) {
      yield* tasks.sleep(timing.heartbeatMs);
      if (!this.isJanitor()) continue;
      yield* this.finish();
      const checkpointed = index.state.olderCheckpoint?.erasedAt ?? 0;
      if (index.state.erasure.seq < checkpointed) yield* askLeader(this.context, { type: "erase", seq: checkpointed });
      // A new erasure needs two new checkpoints, so a steady stream of them would keep every one from storage.
      else if (checkpointed < index.catalog.facts.erasureAskedAt) continue;
      else if (this.isDue("trimmedSince", Math.max(TRIMS_WITHIN_MS, erasure.withinMs) / 2))
        yield* this.submit({ type: "erase" });
      else if (this.isDue("deletedSince", erasure.gatherMs)) yield* this.submit({ type: "erase", sparesTrims: true });
    }
  }

  private isDue(kind: keyof Waiting, waitMs: number): boolean {
    const { host, index } = this.context;
    const since = index.catalog.facts.erasures.waiting[kind];
    if (since === undefined) return false;
    if (this.seen[kind]?.since !== since) this.seen[kind] = { since, atMs: host.monotonicMs() };
    return Math.max(host.wallMs() - since, host.monotonicMs() - this.seen[kind].atMs) >= waitMs;
  }

  private *finish(): Task {
    const { host, index } = this.context;
    const { finishedAt } = index.catalog.facts.erasures;
    const nowMs = host.monotonicMs();
    if (this.watched === undefined || this.watched.askedAt <= finishedAt) {
      const { erasure, olderCheckpoint } = index.state;
      const askedAt = Math.min(olderCheckpoint?.erasedAt ?? 0, erasure.seq);
      this.watched = { askedAt, position: erasure.position, sinceMs: nowMs, askAtMs: nowMs };
    }
    const { askedAt, position, sinceMs, askAtMs } = this.watched;
    if (askedAt <= finishedAt || nowMs < askAtMs) return;
    this.watched.askAtMs = nowMs + Math.min((nowMs - sinceMs) / 16, MAX_POLL_MS);
    const report = (yield* askLeader(this.context, { type: "status" }))?.result as LogReport | undefined;
    const isDone = report?.servers.every(({ id, role }) => role === "orderer" || (report.erased[id] ?? 0) >= askedAt);
    const segments = [...index.state.segments.values()];
    if (!isDone || segments.some(({ recruit }) => recruit !== undefined)) return;
    // A server that had done its part may then have copied a segment from one that had not.
    const wasCopied = segments.some(({ copiedAt = 0 }) => copiedAt > position);
    if (!wasCopied) return yield* this.submit({ type: "finishErasure", askedAt });
    this.watched = undefined;
    if (askedAt === index.catalog.facts.erasureAskedAt) yield* this.submit({ type: "erase" });
  }

  /** If it fails, the next round tries again. */
  private *submit(command: Command): Task {
    const frame = { tenant: SYSTEM_TENANT, ...commandPart(SYSTEM_TENANT, command) };
    yield* wait((done) => this.context.submit(frame, () => done()));
  }
}
