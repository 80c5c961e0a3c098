import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { LogRecord } from "../checkers/history.ts";
import { Random } from "../simulation/random.ts";
import { type Cluster, type ClusterOptions, type Member, startCluster } from "../support/cluster.ts";
import { until } from "../support/until.ts";
import { Faults } from "./faults.ts";
import { PATIENCE_MS } from "./patience.ts";
import type { Run } from "./verdict.ts";
import { TENANT, Workload } from "./workload.ts";

const CLUSTER: ClusterOptions = {
  natsServers: 3,
  gateways: 2,
  orderers: 2,
  storage: 5,
  policy: "mask",
  absenceMs: 3000,
  proxied: true,
};

export interface ChaosOptions {
  seed: number;
  /** Faults go on for this long, and at least until every kind has been dealt. */
  seconds: number;
  print: (line: string) => void;
}

/** The seed fixes the faults and their targets, but not how real processes interleave. `cleanUp` ends the cluster. */
export async function runChaos({ seed, seconds, print }: ChaosOptions): Promise<Run> {
  const cluster = await startCluster(CLUSTER);
  const admin = await cluster.connect();
  for (const policy of ["replace", "finalize"] as const) await admin.shards.add({ shard: policy, policy });
  const workload = new Workload(new Random(seed + 1));
  await workload.start(cluster);

  const startMs = performance.now();
  const elapsed = () => (performance.now() - startMs) / 1000;
  const say = (line: string) => print(`${elapsed().toFixed(1).padStart(7)} s  ${line}`);
  const random = new Random(seed);
  const faults = new Faults(cluster, admin, random, say);
  const { history, violations: incidents } = workload;
  const run: Run = { seed, seconds: 0, faults: faults.counts, history, log: undefined, outputs: new Map(), incidents };
  say(`seed ${seed}, from ${new Date().toISOString()}`);
  try {
    while ((elapsed() < seconds || !faults.hasDealtEveryKind) && incidents.length + ended(cluster).length === 0) {
      await faults.round();
      // The other rounds strike a cluster that is still recovering.
      if (random.chance(0.7)) say(`every client appends again after ${await workload.progress()} ms`);
      await sleep(random.between(0, 1000));
      run.seconds = elapsed();
    }
    say("faults stop");
    await workload.finish();
    await faults.fullCopies();
    run.log = await readEverywhere(cluster, incidents);
    say(`every gateway and a new one were read: ${run.log.length} records`);
  } catch (error) {
    incidents.push(`the run broke off at ${elapsed().toFixed(1)} s: ${(error as Error).message}`);
  }
  incidents.push(...ended(cluster));
  for (const member of cluster.members) run.outputs.set(member.name, member.output());
  for (const [index, child] of cluster.nats.children.entries()) run.outputs.set(`nats-${index}`, child!.output());
  return run;
}

/** Between rounds every process should run. */
function ended({ members, nats }: Cluster) {
  const all = [...members, ...nats.children.map((child, index) => ({ name: `nats-${index}`, child: child! }))];
  const gone = all.filter(({ child }) => !child.running);
  return gone.map(({ name, child }) => `${name} ended by itself: ${child.output().trim().split("\n").at(-1)}`);
}

/** The log as a new gateway has it, with no index and no cache. Every other gateway must show the same. */
async function readEverywhere(cluster: Cluster, incidents: string[]) {
  const others = cluster.all("gateway");
  const { log, position } = await readLog(cluster, await cluster.add("gateway"));
  for (const gateway of others) {
    // An append whose outcome is unknown may still land.
    const theirs = (await readLog(cluster, gateway)).log.filter(({ seq }) => seq <= position);
    if (!isDeepStrictEqual(theirs, log)) incidents.push(`${gateway.name} and a new gateway show different logs`);
  }
  return log;
}

async function readLog(cluster: Cluster, gateway: Member) {
  await until(`${gateway.name} to be ready`, async () => (await gateway.readiness()).status === 200, PATIENCE_MS);
  const tenant = (await cluster.connect({ url: gateway.url })).tenant(TENANT);
  const log: LogRecord[] = [];
  let position: number | undefined;
  for await (const page of tenant.pages({ linearizable: true, signal: AbortSignal.timeout(PATIENCE_MS) })) {
    position ??= page.position;
    for (const { seq, book, tags, data } of page.records) log.push({ seq, book, tags, value: data as string });
  }
  return { log, position: position ?? 0 };
}
