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
  /** A histogram of frames' latencies, in logarithmic buckets. */
  latencies: Record<number, number>;
}

const SUMS = ["appendRecords", "appendBytes", "readRecords", "readBytes", "throttledMs", "waitedMs"] as const;

export function noCounts(): Counts {
  return { appendRecords: 0, appendBytes: 0, readRecords: 0, readBytes: 0, throttledMs: 0, waitedMs: 0, latencies: {} };
}

export function addCounts(sum: Counts, more: Counts): Counts {
  for (const name of SUMS) sum[name] += more[name];
  for (const [bucket, count] of Object.entries(more.latencies))
    sum.latencies[Number(bucket)] = (sum.latencies[Number(bucket)] ?? 0) + count;
  return sum;
}

export function bytesOf({ appendBytes, readBytes }: Counts): number {
  return appendBytes + readBytes;
}

export function countLatency({ latencies }: Counts, ms: number): void {
  const bucket = Math.round(BUCKETS_A_DOUBLING * Math.log2(Math.max(ms / SHORTEST_MS, 1)));
  latencies[bucket] = (latencies[bucket] ?? 0) + 1;
}

export function latencyAt({ latencies }: Counts, quantile: number): number | undefined {
  let left = quantile * Object.values(latencies).reduce((sum, count) => sum + count, 0);
  // An object lists its integer keys in rising order.
  const found = Object.entries(latencies).find(([, count]) => (left -= count) <= 0);
  return found && SHORTEST_MS * 2 ** (Number(found[0]) / BUCKETS_A_DOUBLING);
}
