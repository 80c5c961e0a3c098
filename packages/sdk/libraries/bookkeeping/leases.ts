export const DEFAULT_LEASE_MS: number = 10_000;
export const MIN_LEASE_MS: number = 50;
export const BEATS_PER_LEASE: number = 4;
/** How long a stopping worker waits for its handlers, which may hang, and then for the server, which may be down. */
export const STOP_TIMEOUT_MS: number = 5000;

/**
 * A failure detector: tracks the leases of other members. Its clock runs only while the observer is known to reach the
 * log, so an outage or a freeze of the observer expires nobody's lease. Times are monotonic, and are passed in.
 */
export class LeaseTracker {
  private readonly endsAtMs: Map<string, number> = new Map();
  private clockMs: number = 0;
  private readAtMs: number = 0;
  private inTouchUntilMs: number = 0;

  /** Call when the observer has read back its own write. The clock then runs for `forMs`, or until the next call. */
  inTouch(nowMs: number, forMs: number): void {
    this.advance(nowMs);
    this.inTouchUntilMs = nowMs + forMs;
  }

  renew(holder: string, leaseMs: number, nowMs: number): void {
    this.endsAtMs.set(holder, this.advance(nowMs) + leaseMs);
  }

  forget(holder: string): void {
    this.endsAtMs.delete(holder);
  }

  expired(nowMs: number): string[] {
    const clockMs = this.advance(nowMs);
    return [...this.endsAtMs].filter(([, endsAtMs]) => endsAtMs <= clockMs).map(([holder]) => holder);
  }

  /** How long the clock must run until a lease expires that has not yet. */
  untilExpiryMs(nowMs: number): number {
    const clockMs = this.advance(nowMs);
    return Math.min(...[...this.endsAtMs.values()].filter((endsAtMs) => endsAtMs > clockMs)) - clockMs;
  }

  private advance(nowMs: number): number {
    this.clockMs += Math.max(Math.min(nowMs, this.inTouchUntilMs) - this.readAtMs, 0);
    this.readAtMs = nowMs;
    return this.clockMs;
  }
}
