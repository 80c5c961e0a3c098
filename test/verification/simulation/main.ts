import { createHash } from "node:crypto";
import { once } from "node:events";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";
import { Command, InvalidArgumentError } from "commander";
import { RARE_PATHS, SEEDS_FOR_ALL_PATHS } from "./rare-paths.ts";
import { type Outcome, simulate } from "./simulate.ts";

const FAILURES_SHOWN = 20;

interface Options {
  seed: number;
  runs: number;
  jobs: number;
  trace?: boolean;
  oneTenant?: boolean;
}

/** The results of one thread. */
interface JobResults {
  results: Omit<Outcome, "counts">[];
  /** By event: how many runs reached it. */
  reached: Map<string, number>;
}

if (isMainThread) await main();
else parentPort!.postMessage(await runSeeds(workerData as Options & { job: number }));

async function main() {
  const options = new Command("simulate")
    .description("Runs the protocol on virtual time, under faults drawn from a seed")
    .option("--seed <number>", "the first seed", wholeFrom(0), 1)
    .option("--runs <count>", "how many seeds to run", wholeFrom(1), 1)
    .option("--jobs <count>", "threads to use; the hash does not depend on it", wholeFrom(1), 1)
    .option("--one-tenant", "run each seed with a single tenant")
    .option("--trace", "print what happens, on one thread")
    .parse()
    .opts<Options>();
  const jobs = options.trace ? 1 : Math.min(options.jobs, options.runs);
  const finished =
    jobs === 1
      ? [await runSeeds({ ...options, jobs, job: 0 })]
      : await Promise.all(Array.from({ length: jobs }, (_, job) => runInWorker({ ...options, jobs, job })));
  process.exitCode = report(finished) > 0 ? 1 : 0;
}

function wholeFrom(least: number) {
  return (text: string) => {
    if (/^\d{1,9}$/.test(text) && Number(text) >= least) return Number(text);
    throw new InvalidArgumentError(`It must be a whole number from ${least}, of at most 9 digits.`);
  };
}

async function runInWorker(options: Options & { job: number }) {
  const [outcomes] = await once(new Worker(new URL(import.meta.url), { workerData: options }), "message");
  return outcomes as JobResults;
}

async function runSeeds({ seed, runs, jobs, job, trace, oneTenant }: Options & { job: number }): Promise<JobResults> {
  const outcomes: JobResults = { results: [], reached: new Map() };
  for (let run = job; run < runs; run += jobs) {
    const { counts, ...result } = await simulate(seed + run, { print: trace ? console.log : undefined, oneTenant });
    outcomes.results.push(result);
    for (const event of counts.keys()) outcomes.reached.set(event, (outcomes.reached.get(event) ?? 0) + 1);
  }
  return outcomes;
}

/** Returns the number of failures. A rare path that a long run never reaches counts as one. */
function report(finished: JobResults[]) {
  const results = finished.flatMap((outcomes) => outcomes.results).sort((a, b) => a.seed - b.seed);
  const failures = results.flatMap(({ seed, failure }) => (failure === undefined ? [] : `seed ${seed}: ${failure}`));
  if (results.length > 1) console.log("Runs that reached each rare path:");
  for (const path of results.length > 1 ? RARE_PATHS : []) {
    const runs = finished.reduce((sum, { reached }) => sum + (reached.get(path) ?? 0), 0);
    console.log(`${String(runs).padStart(8)}  ${path}`);
    if (runs === 0 && results.length >= SEEDS_FOR_ALL_PATHS) failures.push(`no run reached "${path}"`);
  }
  for (const failure of failures.slice(0, FAILURES_SHOWN)) console.log(failure);
  if (failures.length > 0) console.log("To replay a seed: npm run simulate -- --seed N --trace");
  const hash = createHash("sha256").update(results.map((result) => result.hash).join());
  console.log(`runs ${results.length}, failures ${failures.length}, hash ${hash.digest("hex").slice(0, 16)}`);
  return failures.length;
}
