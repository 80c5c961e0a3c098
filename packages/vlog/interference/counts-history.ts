import { addCounts, type Counts, noCounts, weightOf } from "./counts.ts";
import type { Step } from "./sliding-window.ts";

export const HISTORY_STEP_MS: number = 10_000;
const HISTORY_STEPS = 30;
const MAX_STEP_TENANTS = 2000;

interface HistoryStep {
  /** Its start, divided by its length. */
  number: number;
  total: Counts;
  /** A step that has ended has its counts as JSON, which takes half the memory. */
  tenants: Map<number, Counts | string>;
  appenders: Set<number>;
}

/** The last five minutes' counts, for charts. It has no timer, and nothing for a tenant or a time that was idle. */
export class CountsHistory {
  private steps: HistoryStep[] = [];

  /** Takes the counts of a shorter step, which must lie within one of this history's, and come in order. */
  add({ startMs, values }: Step<number, Counts>): void {
    const { total, tenants, appenders } = this.stepAt(Math.floor(startMs / HISTORY_STEP_MS));
    for (const [tenant, counts] of values) {
      addCounts(total, counts);
      tenants.set(tenant, addCounts((tenants.get(tenant) as Counts | undefined) ?? noCounts(), counts));
      if (counts.appendRecords + counts.refusals > 0) appenders.add(tenant);
    }
  }

  /** The counts of all tenants, or of `only` one, in each step that has ended. Oldest first. */
  series(nowMs: number, only: number | undefined): Counts[] {
    const first = Math.floor(nowMs / HISTORY_STEP_MS) - HISTORY_STEPS;
    return Array.from({ length: HISTORY_STEPS }, (_, at) => {
      const step = this.steps.find(({ number }) => number === first + at);
      const counts = only === undefined ? step?.total : step?.tenants.get(only);
      return typeof counts === "string" ? (JSON.parse(counts) as Counts) : (counts ?? noCounts());
    });
  }

  /** Adds the tenants that appended or were refused, the most recent first, until there are `limit`. */
  addAppenders(found: Set<number>, nowMs: number, limit: number): void {
    for (const { number, appenders } of this.steps.toReversed()) {
      if (number < Math.floor(nowMs / HISTORY_STEP_MS) - HISTORY_STEPS) return;
      for (const tenant of appenders) if (found.size < limit) found.add(tenant);
    }
  }

  private stepAt(number: number): HistoryStep {
    const last = this.steps.at(-1);
    if (last?.number === number) return last;
    if (last !== undefined) pack(last);
    const step = { number, total: noCounts(), tenants: new Map(), appenders: new Set<number>() };
    this.steps = [...this.steps.filter((each) => each.number >= number - HISTORY_STEPS), step];
    return step;
  }
}

function pack(step: HistoryStep): void {
  const all = [...step.tenants] as [number, Counts][];
  if (all.length > MAX_STEP_TENANTS) all.sort((a, b) => weightOf(b[1]) - weightOf(a[1])).length = MAX_STEP_TENANTS;
  step.tenants = new Map(all.map(([tenant, counts]) => [tenant, JSON.stringify(counts)]));
  step.appenders = new Set([...step.appenders].filter((tenant) => step.tenants.has(tenant)));
}
