import { isIsolated, type LeaderView } from "./leader-view.ts";
import type { QuorumCounts } from "./quorum-counts.ts";

/** Decides when a standby tries for the lead. Trying is always safe, since compare-and-set picks the winner. */
export class Election {
  private readonly view: LeaderView;
  private readonly quorumCounts: QuorumCounts;
  private readonly id: string;
  private ledSinceMs: number;
  /** A durable count that is not yet ordered, and since when it has been known here. */
  private waiting: { segment: number; batches: number; sinceMs: number } | undefined;

  constructor(view: LeaderView, quorumCounts: QuorumCounts, id: string) {
    this.view = view;
    this.quorumCounts = quorumCounts;
    this.id = id;
    this.ledSinceMs = view.host.monotonicMs();
  }

  /** Restarts the timeouts, so that a new leader has time to be heard. */
  leaderChanged(): void {
    this.ledSinceMs = this.view.host.monotonicMs();
    this.waiting = undefined;
  }

  /** Why this orderer should bid now, if it should. */
  reasonToBid(): string | undefined {
    const { state, detector, timing, host } = this.view;
    if (state.leader === undefined) return "the log has no leader yet";
    const { id: leader } = state.leader;
    const ledMs = host.monotonicMs() - this.ledSinceMs;
    const delayMs = this.delayMs(leader);
    if (Math.min(detector.silentMs(leader), ledMs) > timing.detectMs + delayMs) return "the leader is silent";
    if (isIsolated(this.view)) return undefined;
    const { isLeaving, hearsOnly } = detector.last("orderer-heartbeat", leader) ?? {};
    // Only a standby that hears more servers replaces an isolated leader. Each new leader restarts the timers of
    // absence, so if equals took turns, none would ever get to forget the absent servers.
    const hearsMore = hearsOnly !== undefined && detector.live("storage-heartbeat").length > hearsOnly;
    if ((isLeaving || hearsMore) && ledMs > timing.detectMs + delayMs) return "the leader steps down";
    return this.unorderedMs() > 2 * timing.detectMs + delayMs ? "batches are left unordered" : undefined;
  }

  /** Staggers the standbys' bids by id, so that they seldom collide. One that hears few servers goes last. */
  private delayMs(leader: string): number {
    const { detector, timing } = this.view;
    const before = detector.live("orderer-heartbeat").filter(({ from }) => from !== leader && from < this.id).length;
    return before * timing.heartbeatMs + (isIsolated(this.view) ? 2 * timing.detectMs : 0);
  }

  private unorderedMs(): number {
    const nowMs = this.view.host.monotonicMs();
    const { waiting } = this;
    if (waiting !== undefined && (this.view.state.open.get(waiting.segment)?.batches ?? Infinity) < waiting.batches) {
      return nowMs - waiting.sinceMs;
    }
    const [first] = this.quorumCounts.cut();
    this.waiting = first && { segment: first[0], batches: first[1], sinceMs: nowMs };
    return 0;
  }
}
