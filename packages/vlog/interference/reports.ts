/** Adds up the gateways' ledgers into the reports of the API. */
import type {
  Activity,
  ActivityFigures,
  ActivityHistory,
  ActivityPoint,
  Interference,
} from "../../wire/interference.ts";
import { SERVICES_TENANT } from "../../wire/names.ts";
import { HISTORY_STEP_MS } from "./counts-history.ts";
import { addCounts, type Counts, latencyAt, noCounts, weightOf } from "./counts.ts";
import type { NamedCharge, NamedCounts, NamedHistory } from "./ledger.ts";

export const MAX_ROWS: number = 1000;
/** A pair with less waiting than this in a minute is noise, and is left out. */
const LEAST_MS = 5;
const RATES = ["appendRecords", "appendBytes", "readRecords", "readBytes", "refusals"] as const;

interface Sum {
  counts: Counts;
  rates: Counts;
}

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
  const sums = new Map<string, Sum>();
  for (const { ms, tenants } of ledgers) {
    for (const [name, counts] of tenants) sums.set(name, addTo(sums.get(name), counts, ms));
  }
  sums.delete(SERVICES_TENANT);
  const kept = [...sums].sort((a, b) => weightOf(b[1].counts) - weightOf(a[1].counts)).slice(0, MAX_ROWS);
  const rows = kept.map(([tenant, sum]) => ({ tenant, ...figuresOf(sum) }));
  const seconds = rounded(Math.max(0, ...ledgers.map(({ ms }) => ms)) / 1000);
  return { seconds, tenants: rows.sort((a, b) => bytesASecond(b) - bytesASecond(a)) };
}

/** Gateways' steps do not start together, so a point may include what happened up to a step before or after it. */
export function historyOf(ledgers: readonly NamedHistory[], nowMs: number): ActivityHistory {
  const pointAt = (timeMs: number, countsOf: (ledger: NamedHistory) => [Counts, ms: number]): ActivityPoint => {
    const sum = ledgers.reduce((total, ledger) => addTo(total, ...countsOf(ledger)), noSum());
    return { time: new Date(timeMs).toISOString(), ...figuresOf(sum) };
  };
  const { steps = [], sinceStepMs = 0 } = ledgers[0] ?? {};
  const endOf = (step: number): number => nowMs - Math.ceil(sinceStepMs) - (steps.length - 1 - step) * HISTORY_STEP_MS;
  const points = steps.map((_, step) => pointAt(endOf(step), (ledger) => [ledger.steps[step]!, HISTORY_STEP_MS]));
  const appenders = new Set(ledgers.flatMap((ledger) => ledger.appenders));
  appenders.delete(SERVICES_TENANT);
  return {
    stepSeconds: HISTORY_STEP_MS / 1000,
    points: [...points, pointAt(nowMs, ({ recent, recentMs }) => [recent, recentMs])],
    tenants: [...appenders].slice(0, MAX_ROWS),
  };
}

function noSum(): Sum {
  return { counts: noCounts(), rates: noCounts() };
}

/** Each gateway's counts cover a slightly different time, so rates are added apart from them. */
function addTo(given: Sum | undefined, counts: Counts, ms: number): Sum {
  const sum = given ?? noSum();
  addCounts(sum.counts, counts);
  for (const field of RATES) sum.rates[field] += (1000 * counts[field]) / ms;
  return sum;
}

function figuresOf({ counts, rates }: Sum): ActivityFigures {
  const [p50, p99] = [latencyAt(counts, 0.5), latencyAt(counts, 0.99)];
  return {
    appendRecordsPerSecond: rounded(rates.appendRecords),
    appendBytesPerSecond: rounded(rates.appendBytes),
    readRecordsPerSecond: rounded(rates.readRecords),
    readBytesPerSecond: rounded(rates.readBytes),
    ...(p50 !== undefined && { appendP50Ms: rounded(p50), appendP99Ms: rounded(p99!) }),
    throttledSeconds: rounded(counts.throttledMs / 1000),
    waitedSeconds: rounded(counts.waitedMs / 1000),
    refusalsPerSecond: rounded(rates.refusals),
    ...(counts.refusals > 0 && { refusedBy: counts.refusedBy! }),
  };
}

function bytesASecond(row: ActivityFigures): number {
  return row.appendBytesPerSecond + row.readBytesPerSecond;
}

function rounded(value: number): number {
  return Math.round(1000 * value) / 1000;
}
