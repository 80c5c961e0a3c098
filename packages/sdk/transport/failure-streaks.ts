/** Longer than a cluster takes to replace a leader or storage server. During that, another gateway is no better. */
const MAX_STREAK_MS = 2000;

/**
 * Detects a gateway that answers only with transient errors, as it does when cut off from its cluster. Each kind of
 * request is tracked separately, since such a gateway can still serve reads from its own index and cache.
 */
export class FailureStreaks {
  private readonly kinds: Map<string, { servedAtMs: number; failingSinceMs?: number }> = new Map();

  served(kind: string, nowMs: number): void {
    this.kinds.set(kind, { servedAtMs: nowMs });
  }

  /** Records a transient error, and returns whether it is time to try another gateway. */
  failed(kind: string, sentAtMs: number, nowMs: number): boolean {
    const known = this.kinds.get(kind) ?? { servedAtMs: sentAtMs };
    known.failingSinceMs ??= Math.max(sentAtMs, known.servedAtMs);
    this.kinds.set(kind, known);
    return nowMs - known.failingSinceMs >= MAX_STREAK_MS;
  }
}
