import type { Host } from "../../log/ports.ts";
import type { Resource } from "../../wire/interference.ts";
import { ALL_TENANTS } from "../../wire/requests.ts";
import { LOG_READERS, SYSTEM_TENANT } from "../index/catalog.ts";
import { type Charge, Contention } from "./contention.ts";
import { CountsHistory, HISTORY_STEP_MS } from "./counts-history.ts";
import { addCounts, type Counts, noCounts, weightOf } from "./counts.ts";
import { SlidingWindow } from "./sliding-window.ts";

/** Caps the charge for one slice of work. A longer one was probably paused by the system or the garbage collector. */
const MAX_SLICE_MS = 10;
const MAX_MARKS = 20_000;
const PAIRS_WINDOW = { spanMs: 60_000, steps: 20, maxKeys: 2000 };
const COUNTS_WINDOW = { spanMs: 10_000, steps: 5, maxKeys: 10_000 };

export interface NamedCharge {
  victim: string;
  culprit: string;
  resource: Resource;
  ms: number;
}

export interface NamedCounts {
  /** The time that the counts cover. */
  ms: number;
  tenants: [name: string, counts: Counts][];
}

export interface NamedHistory {
  /** Steps of equal length, oldest first, and how long ago the last one ended. */
  steps: Counts[];
  sinceStepMs: number;
  /** The last seconds, which may overlap the last step, and the time that they cover. */
  recent: Counts;
  recentMs: number;
  /** The tenants that appended or were refused, the most recent first. None in the history of one tenant. */
  appenders: string[];
}

export interface LedgerOptions {
  host: Pick<Host, "monotonicMs" | "later">;
  /** Returns `undefined` once the tenant is deleted. */
  nameOf: (tenant: number) => string | undefined;
}

type Pair = Charge & { victim: number };

/** One gateway's account of which tenant waited behind which. Each of its logs feeds it through a `Meter`. */
export class InterferenceLedger {
  /** Called with each charge as it is made. */
  onCharge: ((victim: number, charge: Charge) => void) | undefined;
  readonly nameOf: LedgerOptions["nameOf"];
  private readonly host: LedgerOptions["host"];
  private readonly cpu: Contention = new Contention("cpu");
  private readonly pairs: SlidingWindow<string, Pair> = new SlidingWindow(PAIRS_WINDOW, ({ ms }) => ms);
  private readonly counts: SlidingWindow<number, Counts> = new SlidingWindow(COUNTS_WINDOW, weightOf);
  private readonly history: CountsHistory = new CountsHistory();
  /** For each tenant, up to when its waits and its quota's delays are counted, so that overlaps count once. */
  private readonly waitedUntil: Map<number, number> = new Map();
  private readonly throttledUntil: Map<number, number> = new Map();
  private turnStartMs: number | undefined;
  private lastTurnMs: number = 0;

  constructor({ host, nameOf }: LedgerOptions) {
    this.host = host;
    this.nameOf = (tenant) => (tenant === LOG_READERS ? ALL_TENANTS : nameOf(tenant));
    this.counts.onStepEnd = (step) => this.history.add(step);
  }

  /** How long a request lay in a socket before it was seen: on average, half a turn of the event loop. */
  get unseenMs(): number {
    return this.cpu.isContended ? Math.min(this.lastTurnMs / 2, MAX_SLICE_MS) : 0;
  }

  countsOf(tenant: number, nowMs: number): Counts {
    return this.counts.at(nowMs, tenant, noCounts);
  }

  /** The event loop worked between two times, and `share` of that was for the tenant. */
  ran(tenant: number, fromMs: number, toMs: number, share: number = 1): void {
    if (tenant === SYSTEM_TENANT) return;
    this.cpu.serve(tenant, fromMs, toMs, share * Math.min(toMs - fromMs, MAX_SLICE_MS));
    if (!this.cpu.isContended || this.turnStartMs !== undefined) return;
    this.turnStartMs = fromMs;
    this.host.later(() => {
      this.lastTurnMs = this.host.monotonicMs() - fromMs;
      this.turnStartMs = undefined;
    });
  }

  /** Divides a request's wait among the tenants served meanwhile, by the event loop and then by `others`. */
  explain(victim: number, sinceMs: number, nowMs: number, others: readonly Contention[]): Charge[] {
    const charges: Charge[] = [];
    if (nowMs <= sinceMs) return charges;
    for (const contention of [this.cpu, ...others]) {
      const explainedMs = charges.reduce((sum, { ms }) => sum + ms, 0);
      contention.blame(victim, sinceMs, nowMs, 1 - explainedMs / (nowMs - sinceMs), charges);
    }
    return charges;
  }

  /** Charges the wait of a request that was first seen at `seenMs` and has just been answered. */
  waited(victim: number, seenMs: number, nowMs: number, others: readonly Contention[]): void {
    if (victim === SYSTEM_TENANT || !(this.cpu.isContended || others.some((each) => each.isContended))) return;
    const sinceMs = advance(this.waitedUntil, victim, seenMs - this.unseenMs, nowMs);
    for (const charge of this.explain(victim, sinceMs, nowMs, others)) {
      const key = `${victim} ${charge.culprit} ${charge.resource}`;
      this.pairs.at(nowMs, key, () => ({ ...charge, victim, ms: 0 })).ms += charge.ms;
      this.countsOf(victim, nowMs).waitedMs += charge.ms;
      this.onCharge?.(victim, charge);
    }
  }

  /** Notes that the tenant's own quota delays it for the next `ms`. */
  throttled(tenant: number, ms: number): void {
    const nowMs = this.host.monotonicMs();
    const fromMs = advance(this.throttledUntil, tenant, nowMs, nowMs + ms);
    this.countsOf(tenant, nowMs).throttledMs += Math.max(nowMs + ms - fromMs, 0);
  }

  /** Notes that the named quota has refused an append or a change. */
  refused(tenant: number, quota: string): void {
    const counts = this.countsOf(tenant, this.host.monotonicMs());
    counts.refusals++;
    counts.refusedBy = quota;
  }

  /** The largest charges of the last minute, among tenants that still exist. */
  recentCharges(limit: number): NamedCharge[] {
    const sums = new Map<string, Pair>();
    for (const step of this.pairs.recent(this.host.monotonicMs())) {
      for (const [key, pair] of step) sums.set(key, { ...pair, ms: pair.ms + (sums.get(key)?.ms ?? 0) });
    }
    const named: NamedCharge[] = [];
    for (const pair of [...sums.values()].sort((a, b) => b.ms - a.ms)) {
      if (named.length === limit) break;
      const [victim, culprit] = [this.nameOf(pair.victim), this.nameOf(pair.culprit)];
      if (victim !== undefined && culprit !== undefined) named.push({ ...pair, victim, culprit });
    }
    return named;
  }

  /** The last 10 seconds' counts of the tenants that moved the most bytes, or of the tenant `only`. */
  recentCounts(limit: number, only?: number): NamedCounts {
    const nowMs = this.host.monotonicMs();
    const sums = new Map<number, Counts>();
    for (const step of this.counts.recent(nowMs)) {
      for (const tenant of only === undefined ? step.keys() : [only].filter((id) => step.has(id)))
        sums.set(tenant, addCounts(sums.get(tenant) ?? noCounts(), step.get(tenant)!));
    }
    const tenants: NamedCounts["tenants"] = [];
    for (const [tenant, counts] of [...sums].sort((a, b) => weightOf(b[1]) - weightOf(a[1])).slice(0, limit)) {
      const name = this.nameOf(tenant);
      if (name !== undefined) tenants.push([name, counts]);
    }
    return { ms: this.counts.coveredMs(nowMs), tenants };
  }

  /** The last minutes' counts of all tenants together, or of the tenant `only`. */
  recentHistory(limit: number, only?: number): NamedHistory {
    const nowMs = this.host.monotonicMs();
    const [recent, appenders] = [noCounts(), new Set<number>()];
    for (const step of this.counts.recent(nowMs)) {
      for (const [tenant, counts] of step) {
        if (only === undefined || tenant === only) addCounts(recent, counts);
        if (only === undefined && counts.appendRecords + counts.refusals > 0) appenders.add(tenant);
      }
    }
    if (only === undefined) this.history.addAppenders(appenders, nowMs, limit);
    return {
      steps: this.history.series(nowMs, only),
      sinceStepMs: nowMs % HISTORY_STEP_MS,
      recent,
      recentMs: this.counts.coveredMs(nowMs),
      appenders: [...appenders].slice(0, limit).flatMap((tenant) => this.nameOf(tenant) ?? []),
    };
  }
}

/** Moves a tenant's mark to the end of a span. Returns the start of the part of the span past the old mark. */
function advance(marks: Map<number, number>, tenant: number, fromMs: number, toMs: number): number {
  const markMs = marks.get(tenant) ?? -Infinity;
  if (marks.size >= MAX_MARKS) marks.clear();
  marks.set(tenant, Math.max(markMs, toMs));
  return Math.max(fromMs, markMs);
}
