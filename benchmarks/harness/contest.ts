/** Systems against each other: each side finds its fastest way, and then they take turns. */
import { inLanes, median, quantile } from "./measure.ts";
import { progress, type Report, type Row, type Target } from "./scenario.ts";
import { formatCell } from "./table.ts";

export interface Rate {
  perSecond: number;
}

export interface Run extends Rate {
  p50Ms: number;
  p99Ms: number;
}

export interface Way<Result extends Rate = Run> {
  name: string;
  /** Works for about `ms`, and then checks the results, outside the timing. */
  run(ms: number): Promise<Result>;
}

export interface Entrant<Result extends Rate = Rate> {
  system: string;
  /** The settings to choose from. The first is also the warm-up. */
  ways: Way<Result>[];
}

export interface Standing<Result extends Rate = Rate> {
  system: string;
  best: string;
  /** The rate of each way that was tried. */
  tuning: Record<string, number>;
  runs: Result[];
  median: number;
  lowest: number;
  highest: number;
}

export interface Plan {
  warmUpMs: number;
  trialMs: number;
  runMs: number;
  repeats: number;
}

export interface Side extends Entrant<Run> {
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
  /** The target for the ratio of the p50s of one operation at a time. */
  loneMost?: number;
  quick: boolean;
}

const FULL = { warmUpMs: 3000, trialMs: 1000, runMs: 3000, repeats: 5 };
const QUICK = { warmUpMs: 300, trialMs: 200, runMs: 1000, repeats: 1 };

/** Each side once in every round. Every other round is reversed, so that a drift of the machine favours nobody. */
export function turns<T>(sides: readonly T[], rounds: number): T[] {
  return Array.from({ length: rounds }, (_, round) => (round % 2 === 0 ? sides : sides.toReversed())).flat();
}

/** Tunes the entrants and has them take turns. The standings are in the entrants' order. */
export async function race<Result extends Rate>(entrants: Entrant<Result>[], plan: Plan): Promise<Standing<Result>[]> {
  const tuned = [];
  for (const entrant of entrants) {
    tuned.push({ system: entrant.system, ...(await tune(entrant, plan)), runs: [] as Result[] });
  }
  for (const { system, best, runs } of turns(tuned, plan.repeats)) runs.push(await measure(system, best, plan.runMs));
  return tuned.map(({ best, ...rest }) => {
    const rates = rest.runs.map(({ perSecond }) => perSecond);
    return { ...rest, best: best.name, median: median(rates), lowest: Math.min(...rates), highest: Math.max(...rates) };
  });
}

async function tune<Result extends Rate>(
  { system, ways }: Entrant<Result>,
  plan: Plan,
): Promise<{ best: Way<Result>; tuning: Record<string, number> }> {
  if (plan.warmUpMs > 0) await ways[0]!.run(plan.warmUpMs);
  const tuning: Record<string, number> = {};
  if (ways.length === 1) return { best: ways[0]!, tuning };
  for (const way of ways) tuning[way.name] = (await measure(system, way, plan.trialMs)).perSecond;
  return { best: ways.reduce((best, way) => (tuning[way.name]! > tuning[best.name]! ? way : best)), tuning };
}

async function measure<Result extends Rate>(system: string, way: Way<Result>, ms: number): Promise<Result> {
  const run = await way.run(ms);
  progress(`${system}, ${way.name}: ${formatCell(run.perSecond)}/s`);
  return run;
}

function rowOf({ system, best, median, lowest, highest }: Standing): Row {
  return { system, "best way": best, median, lowest, highest };
}

/** A race as one table and one panel. */
export function reportOf(title: string, unit: string, standings: Standing[], targets: Target[]): Report {
  const bars = standings.map(({ system, median, lowest, highest }) => ({ name: system, median, lowest, highest }));
  return {
    tables: { [`${title}: ${unit}`]: standings.map(rowOf) },
    targets,
    plot: [{ title, unit, bars }],
    details: standings,
  };
}

/** A race of one operation at a time. `most` is the target for the first side's p50 over the second's. */
export function loneReportOf(title: string, standings: Standing<Run>[], most?: number): Report {
  const rows = standings.map(({ system, best, runs }) => ({ system, "best way": best, ...latenciesOf(runs) }));
  const goal = `${title}, p50: within ${most}x ${rows[1]!.system}`;
  const targets = most === undefined ? [] : [withinTarget(goal, rows[0]!.p50 / rows[1]!.p50, most)];
  return { tables: { [`${title}: ms`]: rows }, targets, details: standings };
}

function latenciesOf(runs: Run[]): { p50: number; p99: number } {
  return { p50: median(runs.map(({ p50Ms }) => p50Ms)), p99: median(runs.map(({ p99Ms }) => p99Ms)) };
}

/** A library against its peer. */
export async function compare({ unit, ours, theirs, least, loneMost, quick }: Contest): Promise<Report> {
  const plan = quick ? QUICK : FULL;
  const standings = await race([ours, theirs], plan);
  const alone = [ours, theirs].map(({ system, lone }) => ({ system, ways: [lone] }));
  const lone = (await race(alone, { ...plan, runMs: plan.trialMs })).map(({ runs }) => latenciesOf(runs));
  const rows = standings.map((standing, at) => {
    const { p50, p99 } = lone[at]!;
    return { ...rowOf(standing), ...latenciesOf(standing.runs), "lone p50": p50, "lone p99": p99 };
  });
  const targets = [
    ratioTarget(`at least ${least}x ${theirs.system}`, standings[0]!.median / standings[1]!.median, least),
  ];
  if (loneMost !== undefined) {
    const goal = `one at a time, p50: within ${loneMost}x ${theirs.system}`;
    targets.push(withinTarget(goal, lone[0]!.p50 / lone[1]!.p50, loneMost));
  }
  return { tables: { [`${unit} a second, and their latency in ms`]: rows }, targets, details: standings };
}

export function withinTarget(goal: string, ratio: number, most: number): Target {
  return { goal, measured: `${formatCell(ratio)}x`, met: ratio <= most };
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
