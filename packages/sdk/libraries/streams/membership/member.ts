import { linkedAbort, onAbort, pause } from "../../../../primitives/abort.ts";
import type { Condition } from "../../../index.ts";
import { checkName, invalid } from "../../../internal.ts";
import { hasCode, isConflict, isOutage, persist } from "../../bookkeeping/backoff.ts";
/** The engine under groups and processors: it keeps a member's lease, and runs its work on one share after another. */
import { checkDuration } from "../../bookkeeping/checks.ts";
import { randomId } from "../../bookkeeping/ids.ts";
import { DEFAULT_LEASE_MS, MIN_LEASE_MS, STOP_PATIENCE_MS } from "../../bookkeeping/leases.ts";
import { ControlBook } from "./control-book.ts";
import type { Control } from "./control.ts";
import { HeldShare } from "./held-share.ts";
import { Membership } from "./membership.ts";
import { type Entry, RESET_TAG } from "./roster.ts";
import type { Share } from "./share.ts";

export interface MemberOptions {
  /** How long a member may be silent before its partitions go to others. 10,000 by default. */
  leaseMs?: number | undefined;
  /** What `describe` calls the member. By default its random id. */
  member?: string | undefined;
  /** Stops the member cleanly. */
  signal?: AbortSignal | undefined;
}

/** Returns once its share is leaving. What it throws, unless the share is lost, ends the member. */
export type Work = (share: Share) => Promise<void>;

export const MEMBER_FIELDS: readonly string[] = ["leaseMs", "member", "signal"];

export function checkMemberOptions({ leaseMs, member, signal }: MemberOptions): void {
  checkDuration("leaseMs", leaseMs, MIN_LEASE_MS);
  if (member !== undefined) checkName("label", "member", member);
  if (signal !== undefined && !(signal instanceof AbortSignal)) throw invalid("signal", "must be an AbortSignal");
}

/** Resolves after a clean stop, by the signal or the client's close, which waits for it. */
export async function runMember(control: Control, options: MemberOptions, work: Work): Promise<void> {
  const { tenant } = control;
  tenant.closing.throwIfAborted();
  const { controller, release } = linkedAbort(options.signal, tenant.closing);
  const ended = join(control, options, work, controller.signal);
  const forget = tenant.beforeClose(() => ended.catch(() => {}));
  return ended.finally(() => {
    release();
    forget();
  });
}

async function join(control: Control, options: MemberOptions, work: Work, stop: AbortSignal): Promise<void> {
  let log: ControlBook;
  try {
    log = await persist(stop, async () => ControlBook.read(control, await control.open(stop), stop));
  } catch (error) {
    if (stop.aborted) return;
    throw error;
  }
  if (!stop.aborted) await new Member(control, log, options).run(work, stop);
}

class Member {
  private readonly control: Control;
  private readonly log: ControlBook;
  private readonly membership: Membership;
  private readonly beat: Extract<Entry, { type: "beat" }>;
  /** Aborted when the member has gone, which ends all its tasks. */
  private readonly gone: AbortController = new AbortController();
  private share: HeldShare | undefined;

  constructor(control: Control, log: ControlBook, { leaseMs = DEFAULT_LEASE_MS, member }: MemberOptions) {
    const id = randomId();
    this.control = control;
    this.log = log;
    this.membership = new Membership(id, leaseMs);
    this.beat = { type: "beat", member: id, name: member ?? id, leaseMs };
  }

  async run(work: Work, stop: AbortSignal): Promise<void> {
    onAbort(stop, () => this.share?.leave());
    try {
      const tasks = [this.follow(), this.keepBeating(), this.keepHouse(), this.review()];
      await Promise.race([this.serve(work, stop), this.outstay(stop), ...tasks]);
    } catch (error) {
      const isOwnBook = hasCode(error, "not_found") && error.details.book === this.log.book.name;
      throw isOwnBook ? this.control.gone(error) : error;
    } finally {
      await this.part();
    }
  }

  /** Commits and leaves in one append. If that fails, the lease runs out instead. */
  private async part(): Promise<void> {
    const entries: Entry[] = [...(this.share?.parting() ?? []), { type: "leave", member: this.membership.id }];
    this.gone.abort();
    this.share?.lose();
    const records = entries.map((entry) => this.log.record(entry));
    await this.control.tenant
      .append(records, { overdraft: "upkeep", signal: AbortSignal.timeout(STOP_PATIENCE_MS) })
      .catch(() => {});
  }

  private async outstay(stop: AbortSignal): Promise<void> {
    await new Promise<void>((resolve) => onAbort(stop, resolve));
    await pause(STOP_PATIENCE_MS, this.gone.signal);
  }

  private async serve(work: Work, stop: AbortSignal): Promise<void> {
    const { log, membership } = this;
    const hasJob = (): boolean => membership.move(log.roster) !== undefined || membership.terms(log.roster).size > 0;
    while (!stop.aborted) {
      const move = membership.move(log.roster);
      try {
        if (move !== undefined) await this.write(move);
        else if (!hasJob()) await log.changes.until(hasJob, stop);
      } catch (error) {
        if (stop.aborted) return;
        if (!isOutage(error)) throw error;
        await pause(membership.beatEveryMs(log.roster), this.gone.signal);
        await log.sync(this.gone.signal);
      }
      if (!stop.aborted && membership.move(log.roster) === undefined && hasJob()) await this.workOnShare(work, stop);
    }
  }

  private async workOnShare(work: Work, stop: AbortSignal): Promise<void> {
    const share = (this.share = new HeldShare(this.log, this.membership));
    try {
      await work(share);
    } catch (error) {
      // A member that was away may meet its successor's trims before it hears that it has one.
      if (hasCode(error, "trimmed")) await this.log.sync(this.gone.signal);
      if (!share.lost.aborted) throw error;
    }
    await share.settled(this.gone.signal);
    if (stop.aborted) return;
    this.share = undefined;
    share.lose();
  }

  private follow(): Promise<void> {
    const { log, membership } = this;
    const witness = {
      loaded: () => membership.loaded(log.roster, performance.now()),
      saw: (entry: Entry) => membership.saw(entry, performance.now()),
    };
    return log.follow(witness, this.gone.signal);
  }

  /** Runs within each change, so that no handler starts between a fence's arrival and its effect. */
  private review(): Promise<void> {
    return this.log.changes.until(() => {
      this.share?.review();
      return false;
    }, this.gone.signal);
  }

  private async keepBeating(): Promise<void> {
    const { log, membership } = this;
    for (;;) {
      const sentAtMs = await persist(this.gone.signal, async () => {
        const atMs = performance.now();
        // The first to join fences any member of a deleted book of the same name.
        await this.write(this.beat, [], log.roster.members.length === 0 ? [RESET_TAG] : []);
        return atMs;
      });
      membership.beatCameBack(log.roster, sentAtMs, performance.now());
      log.changes.notify();
      await this.rest(sentAtMs);
    }
  }

  private async keepHouse(): Promise<void> {
    const { log, membership } = this;
    for (;;) {
      await this.rest(performance.now());
      try {
        const evictions = membership.evictions(log.roster, performance.now());
        await Promise.all(evictions.map(({ entry, unless }) => this.write(entry, unless)));
        if (log.isSnapshotDue) await log.snapshot(this.gone.signal);
      } catch (error) {
        if (!isOutage(error) && !isConflict(error)) throw error;
      }
    }
  }

  /** Waits until a beat's interval after `fromMs`. A newcomer with a shorter lease cuts that short. */
  private async rest(fromMs: number): Promise<void> {
    const everyMs = (): number => this.membership.beatEveryMs(this.log.roster);
    const intervalMs = everyMs();
    const { controller, release } = linkedAbort(this.gone.signal);
    const { signal } = controller;
    try {
      const leftMs = Math.max(fromMs + intervalMs - performance.now(), 0);
      await Promise.race([pause(leftMs, signal), this.log.changes.until(() => everyMs() < intervalMs, signal)]);
    } finally {
      release();
      controller.abort();
    }
  }

  /** Appends, and waits until the roster shows it. */
  private async write(entry: Entry, conditions: Condition[] = [], tags: string[] = []): Promise<void> {
    const { signal } = this.gone;
    await this.log.reach(await this.log.append(entry, conditions, signal, ...tags), signal);
  }
}
