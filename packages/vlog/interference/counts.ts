const BUCKETS_A_DOUBLING = 4;
const SHORTEST_MS = 1 / 64;

/** One tenant's activity over some time. It is plain data, so that gateways can send it and add it up. */
export interface Counts {
  appendRecords: number;
  appendBytes: number;
  readRecords: number;
  readBytes: number;
  throttledMs: number;
  waitedMs: number;
  /** Appends and changes that a quota refused, and the name of the last such quota. */
  refusals: number;
  refusedBy: string | undefined;
  /** A histogram of frames' latencies, in logarithmic buckets. */
  latencies: number[];
}

export function noCounts(): Counts {
  return {
    appendRecords: 0,
    appendBytes: 0,
    readRecords: 0,
    readBytes: 0,
    throttledMs: 0,
    waitedMs: 0,
    refusals: 0,
    refusedBy: undefined,
    latencies: [],
  };
}

export function addCounts(sum: Counts, more: Counts): Counts {
  sum.appendRecords += more.appendRecords;
  sum.appendBytes += more.appendBytes;
  sum.readRecords += more.readRecords;
  sum.readBytes += more.readBytes;
  sum.throttledMs += more.throttledMs;
  sum.waitedMs += more.waitedMs;
  sum.refusals += more.refusals;
  sum.refusedBy = more.refusedBy ?? sum.refusedBy;
  more.latencies.forEach((count, bucket) => (sum.latencies[bucket] = (sum.latencies[bucket] ?? 0) + count));
  return sum;
}

/** Which tenants to keep where not all fit: those that are refused, since they move no bytes, and then the busiest. */
export function weightOf({ appendBytes, readBytes, refusals }: Counts): number {
  return appendBytes + readBytes + (refusals > 0 ? 2 ** 50 : 0);
}

export function countLatency({ latencies }: Counts, ms: number): void {
  const bucket = Math.round(BUCKETS_A_DOUBLING * Math.log2(Math.max(ms / SHORTEST_MS, 1)));
  while (latencies.length <= bucket) latencies.push(0);
  latencies[bucket]!++;
}

export function latencyAt({ latencies }: Counts, quantile: number): number | undefined {
  let left = quantile * latencies.reduce((sum, count) => sum + count, 0);
  const bucket = latencies.findIndex((count) => count > 0 && (left -= count) <= 0);
  return bucket < 0 ? undefined : SHORTEST_MS * 2 ** (bucket / BUCKETS_A_DOUBLING);
}
