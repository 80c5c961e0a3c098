/**
 * How a service's worker is a member in one tenant's control book. It joins and claims in one append. While it is the
 * only member, the service's lease stands for its own, and every append is conditional on the whole book, which tells it
 * of any other writer. With company it turns into an ordinary member.
 */
import { onAbort, pause } from "../../../primitives/abort.ts";
import { isConflict, isOutage, OUTAGE_PAUSE_MS } from "../bookkeeping/retry.ts";
import type { Visit, VisitState } from "../pool/visit.ts";
import type { Assignment } from "./assignment.ts";
import type { ControlBook } from "./control-book.ts";
import { type ControlEntry, RESET_TAG } from "./group-state.ts";

export type Beat = Extract<ControlEntry, { type: "beat" }>;

/** A visit that takes longer than this to end needs heartbeats, since its worker may leave the service meanwhile. */
const SLOW_END_MS = 500;
/** With company, a visit stays for this many leases even if idle, so that it can evict a member that has died. */
const WATCH_LEASES = 1.5;
/** Each visit reads the entries since the last snapshot, so it leaves fewer than a lasting member would. */
const SNAPSHOT_EVERY_RECORDS = 32;

export class VisitPresence implements VisitState {
  readonly visit: Visit;
  private readonly log: ControlBook;
  private readonly ownBeat: Beat;
  private readonly current: () => Assignment | undefined;
  private attendsSinceMs: number = Infinity;

  constructor(visit: Visit, log: ControlBook, beat: Beat, current: () => Assignment | undefined) {
    this.visit = visit;
    this.log = log;
    this.ownBeat = beat;
    this.current = current;
    visit.state = this;
  }

  private get isAlone(): boolean {
    const { members } = this.log.state;
    return members.length === 1 && members[0]!.id === this.ownBeat.member;
  }

  isIdle(): boolean {
    const assignment = this.current();
    if (!this.isAlone && performance.now() < this.attendsSinceMs + WATCH_LEASES * this.ownBeat.leaseMs) return false;
    return assignment !== undefined && assignment.committedThrough >= assignment.lastRead;
  }

  hasBacklog(): boolean {
    return this.current()?.hasBacklog === true;
  }

  dueAtMs(): number {
    return this.current()?.dueAtMs() ?? Infinity;
  }

  bytes(): number {
    return this.current()?.stateBytes() ?? 0;
  }

  beat(): Beat {
    return { ...this.ownBeat, holder: this.visit.ending.aborted ? undefined : this.visit.lease.holder };
  }

  /** Call for each new assignment, which reads from its own cursors. */
  began(): void {
    this.visit.waitingAt = undefined;
  }

  /** Removes the members that the service has lost. If no other is left, it joins and claims every partition. */
  async join(signal: AbortSignal): Promise<void> {
    const { log, ownBeat } = this;
    const { lease } = this.visit;
    for (;;) {
      const holders = log.state.members.flatMap(({ holder }) => holder ?? []);
      // A worker has one visit to a tenant at a time, so a member of its own is one that failed to leave.
      const gone = [lease.holder, ...(await lease.lapsed(holders, signal))];
      const others = log.state.members.filter(({ id }) => id !== ownBeat.member);
      const entries = others
        .filter(({ holder }) => holder !== undefined && gone.includes(holder))
        .map(({ id, holder }): ControlEntry => ({ type: "leave", member: id, isEviction: holder !== lease.holder }));
      const isFirst = entries.length === others.length;
      if (isFirst)
        entries.push(this.beat(), { type: "claim", member: ownBeat.member, partitions: [...log.state.slots.keys()] });
      try {
        // The first to join fences any member of a deleted book of the same name.
        if (entries.length > 0) await log.appendNext(entries, { tags: isFirst ? [RESET_TAG] : [], signal });
        return;
      } catch (error) {
        if (!isConflict(error) && !isOutage(error)) throw error;
        if (isOutage(error)) await pause(OUTAGE_PAUSE_MS, signal);
      }
      await log.sync(signal);
    }
  }

  /** Resolves once the member needs heartbeats and a subscription. Until then it takes the snapshots that fall due. */
  async whileAlone(signal: AbortSignal): Promise<void> {
    const { log, visit } = this;
    let isSlow = false;
    let timer: ReturnType<typeof setTimeout> | undefined;
    const endsSlowly = (): void => {
      isSlow = true;
      log.changes.notify();
    };
    const forget = onAbort(visit.ending, () => (timer = setTimeout(endsSlowly, SLOW_END_MS)));
    const mustAttend = (): boolean => isSlow || visit.isShared || !this.isAlone;
    visit.onShared = () => log.changes.notify();
    try {
      for (;;) {
        await log.changes.until(() => mustAttend() || log.isSnapshotDue, signal);
        if (mustAttend()) break;
        await log.snapshot(signal).catch((error: unknown) => {
          if (!isOutage(error) && !isConflict(error)) throw error;
          return log.sync(signal);
        });
      }
    } finally {
      forget();
      clearTimeout(timer);
    }
    this.attendsSinceMs = performance.now();
  }

  /**
   * Appends the member's last entries, and gives false if another writer came first. `finished` is the assignment whose
   * work ended well, if any. If that had every partition and has committed all that it read, the tenant has caught up.
   */
  async leave(entries: ControlEntry[], finished: Assignment | undefined, signal: AbortSignal): Promise<boolean> {
    const { log, visit } = this;
    try {
      await log.appendNext(entries, { signal });
    } catch {
      return false;
    }
    const { waitingAt: through = Infinity } = visit;
    if (finished?.terms.size === log.state.slots.length && finished.committedThrough >= through) {
      visit.outcome = { through, dueAtMs: finished.dueAtMs() };
    }
    if (log.sinceSnapshot >= SNAPSHOT_EVERY_RECORDS) await log.snapshot(signal).catch(() => {});
    return true;
  }
}
