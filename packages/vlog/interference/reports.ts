/** Adds up the gateways' ledgers into the reports of the API. */
import type { Activity, Interference, TenantActivity } from "../../wire/interference.ts";
import { addCounts, type Counts, latencyAt, noCounts } from "./counts.ts";
import type { NamedCharge, NamedCounts } from "./ledger.ts";

export const MAX_ROWS: number = 1000;
/** A pair with less waiting than this in a minute is noise, and is left out. */
const LEAST_MS = 5;

export function interferenceOf(ledgers: readonly NamedCharge[][]): Interference {
  const sums = new Map<string, NamedCharge>();
  for (const charge of ledgers.flat()) {
    const key = JSON.stringify([charge.victim, charge.culprit, charge.resource]);
    sums.set(key, { ...charge, ms: charge.ms + (sums.get(key)?.ms ?? 0) });
  }
  const worst = [...sums.values()].filter(({ ms }) => ms >= LEAST_MS).sort((a, b) => b.ms - a.ms);
  return { pairs: worst.slice(0, MAX_ROWS).map(({ ms, ...pair }) => ({ ...pair, seconds: rounded(ms / 1000) })) };
}

export function activityOf(ledgers: readonly NamedCounts[]): Activity {
  const sums = new Map<string, { counts: Counts; rates: Counts }>();
  for (const { ms, tenants } of ledgers) {
    for (const [name, counts] of tenants) {
      const sum = sums.get(name) ?? { counts: noCounts(), rates: noCounts() };
      sums.set(name, sum);
      addCounts(sum.counts, counts);
      // Each gateway's counts cover a slightly different time.
      for (const field of ["appendRecords", "appendBytes", "readRecords", "readBytes"] as const)
        sum.rates[field] += (1000 * counts[field]) / ms;
    }
  }
  const rows = [...sums].map(([name, { counts, rates }]) => rowOf(name, counts, rates));
  const busiest = rows.sort((a, b) => bytesASecond(b) - bytesASecond(a)).slice(0, MAX_ROWS);
  return { seconds: rounded(Math.max(0, ...ledgers.map(({ ms }) => ms)) / 1000), tenants: busiest };
}

function rowOf(tenant: string, counts: Counts, rates: Counts): TenantActivity {
  const [p50, p99] = [latencyAt(counts, 0.5), latencyAt(counts, 0.99)];
  return {
    tenant,
    appendRecordsPerSecond: rounded(rates.appendRecords),
    appendBytesPerSecond: rounded(rates.appendBytes),
    readRecordsPerSecond: rounded(rates.readRecords),
    readBytesPerSecond: rounded(rates.readBytes),
    ...(p50 !== undefined && { appendP50Ms: rounded(p50), appendP99Ms: rounded(p99!) }),
    throttledSeconds: rounded(counts.throttledMs / 1000),
    waitedSeconds: rounded(counts.waitedMs / 1000),
  };
}

function bytesASecond(row: TenantActivity): number {
  return row.appendBytesPerSecond + row.readBytesPerSecond;
}

function rounded(value: number): number {
  return Math.round(1000 * value) / 1000;
}
