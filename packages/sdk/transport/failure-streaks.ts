/** Longer than a cluster takes to replace a leader or a storage server, which another gateway would wait for too. */
const MAX_STREAK_MS = 2000;

/**
 * Notices a gateway that answers, but only ever with "not now", as one cut off from its cluster does. Each kind of
 * request is judged apart, since such a gateway can still serve reads from what it has.
 */
export class FailureStreaks {
  private readonly kinds: Map<string, { servedAtMs: number; failingSinceMs?: number }> = new Map();

  served(kind: string, nowMs: number): void {
    this.kinds.set(kind, { servedAtMs: nowMs });
  }

  /** Whether it is time to try another gateway. */
  failed(kind: string, sentAtMs: number, nowMs: number): boolean {
    const known = this.kinds.get(kind) ?? { servedAtMs: sentAtMs };
    known.failingSinceMs ??= Math.max(sentAtMs, known.servedAtMs);
    this.kinds.set(kind, known);
    return nowMs - known.failingSinceMs >= MAX_STREAK_MS;
  }
}
