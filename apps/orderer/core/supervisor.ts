import type { Change, Entry } from "../../../packages/log/entry.ts";
import type { Move, Segment } from "../../../packages/log/state.ts";
import { AutoScaler } from "./auto-scaler.ts";
import { Failover } from "./failover.ts";
import { finishFinalizing } from "./finalizing.ts";
import { hasQuorum, isDeaf, MAX_CHANGES, sealWhere, type LeaderView } from "./leader-view.ts";
import { departures, expectations, joins, startingShard } from "./membership.ts";
import { recruiting } from "./re-replication.ts";

/** Works out what the leader should change of its own accord. */
export class Supervisor {
  private readonly view: LeaderView;
  private readonly failover: Failover;
  private readonly autoScaler: AutoScaler | undefined;
  private readonly movedMs: Map<number, number> = new Map();
  private joinedMs: number;
  private surveyedMs: number = -Infinity;

  constructor(view: LeaderView) {
    const { auto } = view.settings;
    this.view = view;
    this.failover = new Failover(view);
    this.autoScaler = auto && new AutoScaler(view, auto);
    this.joinedMs = view.host.monotonicMs();
    this.startAfresh();
  }

  /** For a state that did not come about entry by entry. */
  startAfresh(): void {
    this.movedMs.clear();
    for (const id of this.view.state.open.keys()) this.movedMs.set(id, this.view.host.monotonicMs());
  }

  applied(entry: Entry, moves: Move[]): void {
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
    // A leader that hears few servers must not move data about on its own word. A seal is harmless.
    // Servers that it stops hearing at once time out one by one, so this looks at who is half-way there too.
    const isHearing = !isDeaf(view, view.timing.detectMs / 2);
    const ifHearing = (task: () => Change[]) => (): Change[] => (isHearing ? task() : []);
    const tasks = [
      () => joins(view),
      ifHearing(() => this.failover.next()),
      () => sealWhere(view, (segment) => this.isOver(segment)).slice(0, MAX_CHANGES),
      () => finishFinalizing(view),
      () => startingShard(view, view.host.monotonicMs() - this.joinedMs),
      () => this.survey(isHearing),
      ifHearing(() => this.autoScaler?.next() ?? []),
    ];
    return tasks.reduce<Change[]>((changes, task) => (changes.length > 0 ? changes : task()), []);
  }

  /** Sealing a segment that cannot move tells its writer for certain what was not written. */
  private isOver({ id, writer, holders, quorum }: Segment): boolean {
    const { view } = this;
    const quietMs = view.host.monotonicMs() - this.movedMs.get(id)!;
    // A new gateway's first segment may open before its first heartbeat comes.
    const isOrphan = view.roster.isSuspected(writer) && quietMs > view.timing.detectMs;
    if (isOrphan) view.host.note("debug", "silent gateway's segment is sealed", { segment: id });
    const isRefused = holders.some((holder) => view.roster.last("storage-heartbeat", holder)?.refused.includes(id));
    return isOrphan || isRefused || quietMs > view.timing.idleSegmentMs || !hasQuorum(view, holders, quorum);
  }

  /** These tasks look at every segment, so they run only as often as news of them can come. */
  private survey(isHearing: boolean): Change[] {
    const { view } = this;
    if (view.host.monotonicMs() - this.surveyedMs < view.timing.heartbeatMs) return [];
    this.surveyedMs = view.host.monotonicMs();
    const expected = view.isAlone ? [] : expectations(view);
    if (expected.length > 0 || !isHearing) return expected;
    const changes = recruiting(view);
    return changes.length > 0 ? changes : departures(view);
  }
}
