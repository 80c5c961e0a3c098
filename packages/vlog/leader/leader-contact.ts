import type { GatewayHeartbeat, OrdererHeartbeat } from "../../log/messages.ts";
import type { Host } from "../../log/ports.ts";
import type { Timing } from "../../log/timing.ts";

const KEPT_HASHES = 4096;

/** How well a gateway is in touch: whether it keeps level with a leader, and whether other indexes agree with its own. */
export class LeaderContact {
  private readonly host: Host;
  private readonly timing: Timing;
  /** When the leader last was where this index has since got to. */
  private levelMs: number | undefined;
  private awaited: { position: number; atMs: number } | undefined;
  private leader: { trouble: string | undefined; atMs: number } | undefined;
  private bidder: { trouble: string; atMs: number } | undefined;
  private readonly hashes: Map<number, number> = new Map();
  private disagreement: { gateway: string; atMs: number } | undefined;

  constructor(host: Host, timing: Timing) {
    this.host = host;
    this.timing = timing;
  }

  get wasLevel(): boolean {
    return this.levelMs !== undefined;
  }

  get hasHeardLeader(): boolean {
    return this.leader !== undefined;
  }

  /** It may then have missed a revocation, so it must not serve. */
  get isLost(): boolean {
    return this.host.monotonicMs() - (this.levelMs ?? Infinity) > this.timing.outOfTouchMs;
  }

  get disagrees(): boolean {
    return this.disagreement !== undefined && this.isRecent(this.disagreement.atMs);
  }

  private isRecent(atMs: number): boolean {
    return this.host.monotonicMs() - atMs <= 2 * this.timing.detectMs;
  }

  trouble(): string | undefined {
    const { leader } = this;
    if (this.disagrees) return "the index disagrees with another gateway's; see the log";
    return leader && this.isRecent(leader.atMs) ? leader.trouble : this.leaderless("no orderer leads the log");
  }

  /** Adds why no orderer can take the lead, if one has said. */
  leaderless(text: string): string {
    return this.bidder && this.isRecent(this.bidder.atMs) ? `${text}, since ${this.bidder.trouble}` : text;
  }

  hearBidder({ trouble }: OrdererHeartbeat): void {
    if (trouble !== undefined) this.bidder = { trouble, atMs: this.host.monotonicMs() };
  }

  hearLeader({ position, trouble }: OrdererHeartbeat, folded: number): void {
    const atMs = this.host.monotonicMs();
    this.leader = { trouble, atMs };
    if (folded >= position) [this.levelMs, this.awaited] = [atMs, undefined];
    else this.awaited ??= { position, atMs };
  }

  hearGateway({ name, position, verdictHash }: GatewayHeartbeat): void {
    if ((this.hashes.get(position) ?? verdictHash) === verdictHash) return;
    if (this.disagreement?.gateway !== name) this.host.note("error", "indexes disagree", { gateway: name, position });
    this.disagreement = { gateway: name, atMs: this.host.monotonicMs() };
  }

  /** To be told of each entry that the index has folded. */
  passed(position: number, verdictHash: number): void {
    this.hashes.set(position, verdictHash);
    this.hashes.delete(position - KEPT_HASHES);
    if (this.awaited !== undefined && position >= this.awaited.position) {
      [this.levelMs, this.awaited] = [this.awaited.atMs, undefined];
    }
  }
}
