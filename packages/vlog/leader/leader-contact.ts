import type { GatewayHeartbeat, OrdererHeartbeat } from "../../log/messages.ts";
import type { Host } from "../../log/ports.ts";
import type { Timing } from "../../log/timing.ts";

const KEPT_HASHES = 4096;

/** Tracks, from heartbeats, whether a gateway's index keeps up with the leader and agrees with other gateways'. */
export class LeaderContact {
  private readonly host: Host;
  private readonly timing: Timing;
  /** Time of the newest leader heartbeat whose position this index has reached. It bounds how stale a read can be. */
  private caughtUpMs: number | undefined;
  /** The oldest leader heartbeat that the index has not caught up with. */
  private awaited: { position: number; atMs: number } | undefined;
  private leader: { trouble: string | undefined; atMs: number } | undefined;
  private standby: { trouble: string; atMs: number } | undefined;
  private peerHeardMs: number | undefined;
  private readonly hashes: Map<number, number> = new Map();
  private disagreement: { gateway: string; atMs: number } | undefined;

  constructor(host: Host, timing: Timing) {
    this.host = host;
    this.timing = timing;
  }

  get hasCaughtUp(): boolean {
    return this.caughtUpMs !== undefined;
  }

  get hasHeardLeader(): boolean {
    return this.leader !== undefined;
  }

  /** Whether the index is too stale to serve: it may have missed the revocation of a token. */
  get isStale(): boolean {
    const { outOfTouchMs } = this.timing;
    return outOfTouchMs < Infinity && this.host.monotonicMs() - (this.caughtUpMs ?? Infinity) > outOfTouchMs;
  }

  get disagrees(): boolean {
    return this.disagreement !== undefined && this.isRecent(this.disagreement.atMs);
  }

  get hasPeers(): boolean {
    return this.peerHeardMs !== undefined && this.isRecent(this.peerHeardMs);
  }

  private isRecent(atMs: number): boolean {
    return this.host.monotonicMs() - atMs <= 2 * this.timing.detectMs;
  }

  trouble(): string | undefined {
    const { leader } = this;
    if (this.disagrees) return "the index disagrees with another gateway's; see the log";
    return leader && this.isRecent(leader.atMs) ? leader.trouble : this.leaderless("no orderer leads the log");
  }

  /** Adds to `text` the reason why no orderer can take the lead, if a standby has reported one. */
  leaderless(text: string): string {
    return this.standby && this.isRecent(this.standby.atMs) ? `${text}, since ${this.standby.trouble}` : text;
  }

  hearStandby({ trouble }: OrdererHeartbeat): void {
    if (trouble !== undefined) this.standby = { trouble, atMs: this.host.monotonicMs() };
  }

  hearLeader({ position, trouble }: OrdererHeartbeat, folded: number): void {
    const atMs = this.host.monotonicMs();
    this.leader = { trouble, atMs };
    if (folded >= position) [this.caughtUpMs, this.awaited] = [atMs, undefined];
    else this.awaited ??= { position, atMs };
  }

  hearGateway({ name, position, verdictHash }: GatewayHeartbeat): void {
    this.peerHeardMs = this.host.monotonicMs();
    if ((this.hashes.get(position) ?? verdictHash) === verdictHash) return;
    if (this.disagreement?.gateway !== name) this.host.note("error", "indexes disagree", { gateway: name, position });
    this.disagreement = { gateway: name, atMs: this.host.monotonicMs() };
  }

  /** Call this after the index has folded each entry. */
  passed(position: number, verdictHash: number): void {
    this.hashes.set(position, verdictHash);
    this.hashes.delete(position - KEPT_HASHES);
    if (this.awaited !== undefined && position >= this.awaited.position) {
      [this.caughtUpMs, this.awaited] = [this.awaited.atMs, undefined];
    }
  }
}
