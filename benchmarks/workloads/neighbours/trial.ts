import { setTimeout as sleep } from "node:timers/promises";
import { median, quantile, watchStolenTime } from "../../harness/measure.ts";
import { progress, type Row } from "../../harness/scenario.ts";
import { formatCell } from "../../harness/table.ts";
import { payload } from "../payload.ts";
import type { Load, Neighbour } from "./neighbour.ts";
import type { Address, TenantClient } from "./systems.ts";

const QUIET_INTERVAL_MS = 4;

export interface Plan {
  warmUpMs: number;
  ms: number;
  repeats: number;
}

/** One way to place the two tenants. With no neighbour the machine is idle. */
export interface Arm {
  name: string;
  quiet: TenantClient;
  neighbour?: { run: Neighbour; address: Address; load: Load };
}

interface Run {
  p50Ms: number;
  p99Ms: number;
  bytesPerSecond: number;
  stolen: number;
}

/** The medians of the runs. */
export interface Outcome extends Run {
  name: string;
  runs: Run[];
}

/** The arms take turns, after a short run of each that is not counted. */
export async function alternate(arms: Arm[], plan: Plan): Promise<Outcome[]> {
  const entrants = arms.map((arm) => ({ arm, runs: [] as Run[] }));
  for (const arm of arms) await runOnce(arm, { ...plan, warmUpMs: 0, ms: plan.ms / 4 });
  for (let repeat = 0; repeat < plan.repeats; repeat++) {
    for (const { arm, runs } of repeat % 2 === 0 ? entrants : entrants.toReversed()) {
      const run = await runOnce(arm, plan);
      const [p50, p99, rate] = [run.p50Ms, run.p99Ms, run.bytesPerSecond / 1e6].map(formatCell);
      progress(`${arm.name}: p50 ${p50} ms, p99 ${p99} ms, neighbour ${rate} MB/s`);
      runs.push(run);
    }
  }
  return entrants.map(({ arm: { name }, runs }) => {
    const of = (field: keyof Run): number => median(runs.map((run) => run[field]));
    return {
      name,
      runs,
      p50Ms: of("p50Ms"),
      p99Ms: of("p99Ms"),
      bytesPerSecond: of("bytesPerSecond"),
      stolen: of("stolen"),
    };
  });
}

export function rowOf({ name, runs, p50Ms, p99Ms, bytesPerSecond, stolen }: Outcome): Row {
  const tails = runs.map((run) => run.p99Ms);
  const spread = { "lowest p99": Math.min(...tails), "highest p99": Math.max(...tails) };
  return {
    neighbour: name,
    p50: p50Ms,
    p99: p99Ms,
    ...spread,
    "its MB/s": bytesPerSecond / 1e6,
    "% stolen": 100 * stolen,
  };
}

async function runOnce({ quiet, neighbour }: Arm, { warmUpMs, ms }: Plan): Promise<Run> {
  const stolen = watchStolenTime();
  let latenciesMs: number[] = [];
  const measure = async (): Promise<void> => void (latenciesMs = await appendSteadily(quiet, ms));
  const { address, load } = neighbour ?? {};
  const bytesPerSecond = await (address && load ? neighbour!.run({ address, load, warmUpMs, ms }, measure) : measure());
  return {
    p50Ms: median(latenciesMs),
    p99Ms: quantile(latenciesMs, 0.99),
    bytesPerSecond: bytesPerSecond ?? 0,
    stolen: stolen(),
  };
}

/** Each append is timed from when it was due, and none waits for the last, so a stall counts for all that it delays. */
async function appendSteadily(client: TenantClient, ms: number): Promise<number[]> {
  const startMs = performance.now();
  const latenciesMs: Promise<number>[] = [];
  for (let index = 0; index < ms / QUIET_INTERVAL_MS; index++) {
    const dueMs = startMs + index * QUIET_INTERVAL_MS;
    while (performance.now() < dueMs) await sleep(dueMs - performance.now());
    latenciesMs.push(client.append([{ data: payload(index) }]).then(() => performance.now() - dueMs));
  }
  return Promise.all(latenciesMs);
}
