/** A library against its peer: each side finds its fastest way, and then they take turns. */
import { inLanes, median, quantile } from "./measure.ts";
import { progress, type Report, type Row, type Target } from "./scenario.ts";
import { formatCell } from "./table.ts";

export interface Run {
  perSecond: number;
  p50Ms: number;
  p99Ms: number;
}

export interface Way {
  name: string;
  /** Works for about `ms`, and then checks the results, outside the timing. */
  run(ms: number): Promise<Run>;
}

export interface Side {
  system: string;
  /** The settings to choose from. */
  ways: Way[];
  /** One operation at a time, for the latency without a backlog. */
  lone: Way;
}

export interface Contest {
  /** What is counted. */
  unit: string;
  ours: Side;
  theirs: Side;
  /** The target for the ratio of the medians. */
  least: number;
  quick: boolean;
}

const FULL = { warmUpMs: 3000, trialMs: 1000, runMs: 3000, repeats: 5 };
const QUICK = { warmUpMs: 300, trialMs: 200, runMs: 1000, repeats: 1 };

export async function compare({ unit, ours, theirs, least, quick }: Contest): Promise<Report> {
  const plan = quick ? QUICK : FULL;
  const entrants = [];
  for (const side of [ours, theirs]) entrants.push({ side, ...(await tune(side, plan)), runs: [] as Run[] });
  for (let repeat = 0; repeat < plan.repeats; repeat++) {
    for (const { side, best, runs } of repeat % 2 === 0 ? entrants : entrants.toReversed()) {
      runs.push(await measure(side, best, plan.runMs));
    }
  }
  const rows: Row[] = [];
  for (const { side, best, runs } of entrants) {
    rows.push(rowOf(side, best, runs, await measure(side, side.lone, plan.trialMs)));
  }
  const [ourRate = 0, theirRate = 0] = entrants.map(({ runs }) => median(runs.map(({ perSecond }) => perSecond)));
  return {
    tables: { [`${unit} a second, and their latency in ms`]: rows },
    targets: [ratioTarget(`at least ${least}x ${theirs.system}`, ourRate / theirRate, least)],
    details: Object.fromEntries(entrants.map(({ side, tuning, runs }) => [side.system, { tuning, runs }])),
  };
}

async function tune(side: Side, plan: typeof FULL): Promise<{ best: Way; tuning: Record<string, number> }> {
  await side.ways[0]!.run(plan.warmUpMs);
  const tuning: Record<string, number> = {};
  for (const way of side.ways) tuning[way.name] = (await measure(side, way, plan.trialMs)).perSecond;
  return { best: side.ways.reduce((best, way) => (tuning[way.name]! > tuning[best.name]! ? way : best)), tuning };
}

async function measure({ system }: Side, way: Way, ms: number): Promise<Run> {
  const run = await way.run(ms);
  progress(`${system}, ${way.name}: ${formatCell(run.perSecond)}/s`);
  return run;
}

function rowOf({ system }: Side, best: Way, runs: Run[], lone: Run): Row {
  const rates = runs.map(({ perSecond }) => perSecond);
  return {
    system,
    "best way": best.name,
    median: median(rates),
    lowest: Math.min(...rates),
    highest: Math.max(...rates),
    p50: median(runs.map(({ p50Ms }) => p50Ms)),
    p99: median(runs.map(({ p99Ms }) => p99Ms)),
    "lone p50": lone.p50Ms,
    "lone p99": lone.p99Ms,
  };
}

export function ratioTarget(goal: string, ratio: number, least: number): Target {
  return { goal, measured: `${formatCell(ratio)}x`, met: ratio >= least };
}

export function runOf(latenciesMs: number[], elapsedMs: number): Run {
  const perSecond = (1000 * latenciesMs.length) / elapsedMs;
  return { perSecond, p50Ms: median(latenciesMs), p99Ms: quantile(latenciesMs, 0.99) };
}

/** Starts operations for `ms`, `lanes` at a time. The timing ends with the last of them. */
export async function drive(lanes: number, ms: number, operate: () => Promise<unknown>): Promise<Run> {
  const latenciesMs: number[] = [];
  const startMs = performance.now();
  const more = (): boolean => performance.now() < startMs + ms;
  await inLanes(lanes, more, async () => {
    const sentMs = performance.now();
    await operate();
    latenciesMs.push(performance.now() - sentMs);
  });
  return runOf(latenciesMs, performance.now() - startMs);
}

/** Operations that check their own answers, and a check of what they have all left behind. */
export interface Workload {
  operate(): Promise<unknown>;
  verify(): Promise<void>;
}

/** The first is also the warm-up. */
export const IN_FLIGHT: number[] = [64, 4, 16, 256, 1024];

/** A side whose only setting is how many operations are in flight. */
export function sideOf(system: string, workload: Workload, quick: boolean): Side {
  const way = (lanes: number): Way => ({
    name: `${lanes} in flight`,
    async run(ms) {
      const run = await drive(lanes, ms, () => workload.operate());
      await workload.verify();
      return run;
    },
  });
  return { system, ways: (quick ? [16, 256] : IN_FLIGHT).map(way), lone: way(1) };
}

export function expectEqual(what: string, found: unknown, expected: unknown): void {
  if (found !== expected) throw new Error(`${what} is ${String(found)}, and should be ${String(expected)}`);
}
