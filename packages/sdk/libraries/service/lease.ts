import type { Assignment } from "../membership/assignment.ts";
import type { ControlBook } from "../membership/control-book.ts";
import type { Membership } from "../membership/membership.ts";
import type { ServiceLease } from "../pool/visit.ts";

/** A worker's membership of a service, as the lease that its visits rely on. */
export class SharedLease implements ServiceLease {
  readonly holder: string;
  private readonly log: ControlBook;
  private readonly membership: Membership;
  private latestMs: number = 0;

  constructor({ log, membership }: Assignment) {
    this.log = log;
    this.membership = membership;
    this.holder = this.holderOf(membership.id);
  }

  get name(): string {
    return this.log.state.members.find(({ id }) => id === this.membership.id)?.name ?? this.membership.id;
  }

  get leaseMs(): number {
    return this.membership.leaseMs;
  }

  get endsAtMs(): number {
    return this.membership.leaseEndsAtMs;
  }

  /** A slow heartbeat lowers the offset. The time must not fall with it, since a visit is told only once that it is due. */
  get logTimeMs(): number {
    return (this.latestMs = Math.max(this.latestMs, this.membership.logOffsetMs + performance.now()));
  }

  whenValid(signal: AbortSignal): Promise<void> {
    return this.log.changes.until(() => performance.now() < this.endsAtMs, signal);
  }

  async lapsed(holders: string[], signal: AbortSignal): Promise<string[]> {
    const isLapsed = (holder: string): boolean =>
      holder.startsWith(this.holderOf("")) && !this.log.state.members.some(({ id }) => this.holderOf(id) === holder);
    // A worker that joined a moment ago must not be taken for one that has gone.
    if (holders.some(isLapsed)) await this.log.sync(signal);
    return holders.filter(isLapsed);
  }

  private holderOf(member: string): string {
    return `${this.log.settings.id}.${member}`;
  }
}
