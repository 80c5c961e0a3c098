import { isDeaf, type LeaderView } from "./leader-view.ts";
import type { QuorumCounts } from "./quorum-counts.ts";

/** Decides when a standby tries for the lead. Trying is always safe, since compare-and-set picks the winner. */
export class Election {
  private readonly view: LeaderView;
  private readonly tally: QuorumCounts;
  private readonly id: string;
  private ledSinceMs: number;
  /** A durable count that is not yet ordered, and since when it has been known here. */
  private waiting: { segment: number; batches: number; sinceMs: number } | undefined;

  constructor(view: LeaderView, tally: QuorumCounts, id: string) {
    this.view = view;
    this.tally = tally;
    this.id = id;
    this.ledSinceMs = view.host.monotonicMs();
  }

  /** Gives a new leader time to be heard. */
  leaderChanged(): void {
    this.ledSinceMs = this.view.host.monotonicMs();
    this.waiting = undefined;
  }

  /** Why this orderer should bid now, if it should. */
  reasonToBid(): string | undefined {
    const { state, roster, timing, host } = this.view;
    if (state.leader === undefined) return "the log has no leader yet";
    const { id: leader } = state.leader;
    const ledMs = host.monotonicMs() - this.ledSinceMs;
    const delayMs = this.delayMs(leader);
    if (Math.min(roster.silentMs(leader), ledMs) > timing.detectMs + delayMs) return "the leader is silent";
    if (isDeaf(this.view)) return undefined;
    const { isLeaving, hearsOnly } = roster.last("orderer-heartbeat", leader) ?? {};
    // Each new leader times absences afresh. If equals took turns, none would ever get to forget the absent servers.
    const hearsMore = hearsOnly !== undefined && roster.live("storage-heartbeat").length > hearsOnly;
    if ((isLeaving || hearsMore) && ledMs > timing.detectMs + delayMs) return "the leader steps down";
    return this.unorderedMs() > 2 * timing.detectMs + delayMs ? "batches are left unordered" : undefined;
  }

  /** Standbys take turns, so that they seldom collide; one that hears few servers goes last. */
  private delayMs(leader: string): number {
    const { roster, timing } = this.view;
    const before = roster.live("orderer-heartbeat").filter(({ from }) => from !== leader && from < this.id).length;
    return before * timing.heartbeatMs + (isDeaf(this.view) ? 2 * timing.detectMs : 0);
  }

  private unorderedMs(): number {
    const nowMs = this.view.host.monotonicMs();
    const { waiting } = this;
    if (waiting !== undefined && (this.view.state.open.get(waiting.segment)?.batches ?? Infinity) < waiting.batches) {
      return nowMs - waiting.sinceMs;
    }
    const [first] = this.tally.cut();
    this.waiting = first && { segment: first[0], batches: first[1], sinceMs: nowMs };
    return 0;
  }
}
