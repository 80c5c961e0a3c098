export const DEFAULT_LEASE_MS: number = 10_000;
export const MIN_LEASE_MS: number = 50;
export const BEATS_PER_LEASE: number = 4;
/** How long a stop waits for the work, which may hang in a handler, and then for the server, which may be away. */
export const STOP_TIMEOUT_MS: number = 5000;

/**
 * Others' leases, as one observer sees them. Its clock runs only while it is known to be in touch with the log, so
 * neither an outage nor a freeze of its own counts against anybody. Times are monotonic, and passed in.
 */
export class LeaseTracker {
  private readonly endsAtMs: Map<string, number> = new Map();
  private clockMs: number = 0;
  private readAtMs: number = 0;
  private inTouchUntilMs: number = 0;

  /** The observer has read back a write of its own, and expects to again within `forMs`. */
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

  private advance(nowMs: number): number {
    this.clockMs += Math.max(Math.min(nowMs, this.inTouchUntilMs) - this.readAtMs, 0);
    this.readAtMs = nowMs;
    return this.clockMs;
  }
}
