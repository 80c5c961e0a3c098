import type { Change, Entry } from "../../../packages/log/entry.ts";
import type { BatchRange, Segment } from "../../../packages/log/state.ts";
import { AutoScaler } from "./auto-scaler.ts";
import { Failover } from "./failover.ts";
import { finishFinalizing } from "./finalizing.ts";
import { hasQuorum, isIsolated, MAX_CHANGES, sealWhere, type LeaderView } from "./leader-view.ts";
import { departures, expectations, joins, startingShard } from "./membership.ts";
import { reReplicate } from "./re-replication.ts";

/** Decides the changes that the leader makes without being asked: joins, failovers, seals, repairs and scaling. */
export class Supervisor {
  private readonly view: LeaderView;
  private readonly failover: Failover;
  private readonly autoScaler: AutoScaler | undefined;
  private readonly movedMs: Map<number, number> = new Map();
  private joinedMs: number;
  private maintainedMs: number = -Infinity;

  constructor(view: LeaderView) {
    const { auto } = view.settings;
    this.view = view;
    this.failover = new Failover(view);
    this.autoScaler = auto && new AutoScaler(view, auto);
    this.joinedMs = view.host.monotonicMs();
    this.startAfresh();
  }

  /** Restarts the open segments' idle timers. For a state that was loaded, and not reached entry by entry. */
  startAfresh(): void {
    this.movedMs.clear();
    for (const id of this.view.state.open.keys()) this.movedMs.set(id, this.view.host.monotonicMs());
  }

  applied(entry: Entry, moves: BatchRange[]): void {
    const nowMs = this.view.host.monotonicMs();
    for (const { segment } of moves) this.movedMs.set(segment, nowMs);
    for (const change of entry.changes) {
      if (change.type === "open") this.movedMs.set(this.view.state.nextSegment - 1, nowMs);
      if (change.type === "seal") this.movedMs.delete(change.segment);
      if (change.type === "restore") this.startAfresh();
      if (change.type === "join") this.joinedMs = nowMs;
    }
  }

  /** The changes of the most urgent task that has any. */
  next(): Change[] {
    const { view } = this;
    // An isolated leader must not move data, though it may seal, which is harmless. Servers that are cut off together
    // time out one by one, so the check uses half the timeout to see them all in time.
    const isConnected = !isIsolated(view, view.timing.detectMs / 2);
    const ifConnected = (task: () => Change[]) => (): Change[] => (isConnected ? task() : []);
    const tasks = [
      () => joins(view),
      ifConnected(() => this.failover.next()),
      () => sealWhere(view, (segment) => this.shouldSeal(segment)).slice(0, MAX_CHANGES),
      () => finishFinalizing(view),
      () => startingShard(view, view.host.monotonicMs() - this.joinedMs),
      () => this.maintain(isConnected),
      ifConnected(() => this.autoScaler?.next() ?? []),
    ];
    return tasks.reduce<Change[]>((changes, task) => (changes.length > 0 ? changes : task()), []);
  }

  /** Whether to seal a segment. Sealing one that is stuck tells its writer for certain what was not written. */
  private shouldSeal({ id, writer, holders, quorum }: Segment): boolean {
    const { view } = this;
    const quietMs = view.host.monotonicMs() - this.movedMs.get(id)!;
    // A new gateway's first segment may open before its first heartbeat comes.
    const isOrphan = view.detector.isSuspected(writer) && quietMs > view.timing.detectMs;
    if (isOrphan) view.host.note("debug", "silent gateway's segment is sealed", { segment: id });
    const isRefused = holders.some((holder) => view.detector.last("storage-heartbeat", holder)?.refused.includes(id));
    return isOrphan || isRefused || quietMs > view.timing.idleSegmentMs || !hasQuorum(view, holders, quorum);
  }

  /** Membership and re-replication look at every segment, so they run only once in each heartbeat period. */
  private maintain(isConnected: boolean): Change[] {
    const { view } = this;
    if (view.host.monotonicMs() - this.maintainedMs < view.timing.heartbeatMs) return [];
    this.maintainedMs = view.host.monotonicMs();
    const expected = view.isAlone ? [] : expectations(view);
    if (expected.length > 0 || !isConnected) return expected;
    const changes = reReplicate(view);
    return changes.length > 0 ? changes : departures(view);
  }
}
