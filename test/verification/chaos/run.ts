import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { Client } from "../../../packages/sdk/index.ts";
import { type Cluster, type ClusterOptions, type Member, startCluster } from "../../../testbed/cluster.ts";
import { Random } from "../../../testbed/random.ts";
import { until } from "../../../testbed/until.ts";
import type { LogRecord, TenantHistory } from "../checkers/history.ts";
import { toSeen } from "./access.ts";
import { Faults } from "./faults.ts";
import { LOGS, PATIENCE_MS, statusWhen } from "./patience.ts";
import { ServiceWorkload } from "./service-workload.ts";
import { Tenants } from "./tenants.ts";
import type { Run } from "./verdict.ts";
import { askUsage, type Workload } from "./workload.ts";

const CLUSTER: ClusterOptions = {
  natsServers: 3,
  gateways: 1,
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
  idleTenants: number;
  /** Whether worker processes run services across tenants. Those have half as many idle tenants again. */
  hasServices: boolean;
  print: (line: string) => void;
}

/** The seed fixes the faults and their targets, but not how real processes interleave. `cleanUp` ends the cluster. */
export async function runChaos({ seed, seconds, idleTenants, hasServices, print }: ChaosOptions): Promise<Run> {
  const cluster = await startCluster(CLUSTER);
  const admin = await cluster.connect();
  // It forwards the second log's requests to the other.
  await cluster.add("gateway", { args: ["--logs", LOGS[0]!] });
  for (const policy of ["replace", "finalize"] as const) await admin.shards.add({ shard: policy, policy });
  await admin.logs.add(LOGS[1]!);
  await statusWhen(cluster, "both logs' shards", () => true);
  await cluster.ready();
  const tenants = new Tenants(new Random(seed + 1));
  await tenants.start(cluster, idleTenants);
  const { incidents } = tenants;
  const serving = hasServices
    ? await ServiceWorkload.create(cluster, Math.ceil(idleTenants / 2), new Random(seed + 2), incidents)
    : undefined;

  const startMs = performance.now();
  const elapsed = () => (performance.now() - startMs) / 1000;
  const say = (line: string) => print(`${elapsed().toFixed(1).padStart(7)} s  ${line}`);
  const random = new Random(seed);
  const faults = new Faults(cluster, admin, random, say);
  const run: Run = {
    seed,
    seconds: 0,
    faults: faults.counts,
    histories: [...tenants.active.map(({ history }) => history), ...tenants.idle],
    libraries: tenants.libraries.map(({ history }) => history),
    services: undefined,
    lives: 0,
    logs: undefined,
    outputs: new Map(),
    incidents,
  };
  say(`seed ${seed}, from ${new Date().toISOString()}`);
  try {
    await serving?.start(new Random(seed + 3), say);
    while ((elapsed() < seconds || !faults.hasDealtEveryKind) && incidents.length + ended(cluster).length === 0) {
      await faults.round();
      // The other rounds strike a cluster that is still recovering.
      if (random.chance(0.7)) say(`every client appends again after ${await tenants.progress()} ms`);
      await sleep(random.between(0, 1000));
      run.seconds = elapsed();
    }
    say("faults stop");
    [run.services] = await Promise.all([
      serving?.finish().finally(() => say("the services have finished")),
      tenants.finish().finally(() => say("the tenants' own clients have finished")),
    ]);
    run.lives = tenants.lives;
    say("all work is done");
    await faults.fullCopies();
    run.logs = await readEverywhere(cluster, tenants);
    say(`every gateway and a new one were read: ${[...run.logs.values()].flat().length} records`);
  } catch (error) {
    incidents.push(`the run broke off at ${elapsed().toFixed(1)} s: ${(error as Error).message}`);
  }
  incidents.push(...ended(cluster));
  for (const member of cluster.members) run.outputs.set(member.name, member.output());
  for (const [index, child] of cluster.nats.children.entries()) run.outputs.set(`nats-${index}`, child!.output());
  if (serving !== undefined) run.outputs.set("workers", serving.services.workers.output());
  return run;
}

/** Between rounds every process should run. */
function ended({ members, nats }: Cluster) {
  const all = [...members, ...nats.children.map((child, index) => ({ name: `nats-${index}`, child: child! }))];
  const gone = all.filter(({ child }) => !child.running);
  return gone.map(({ name, child }) => `${name} ended by itself: ${child.output().trim().split("\n").at(-1)}`);
}

/** Each tenant's log as a new gateway has it, with no index and no cache. The others must show the same of active ones. */
async function readEverywhere(cluster: Cluster, { active, idle, incidents }: Tenants) {
  const others = cluster.all("gateway");
  const [fresh, ...old] = await Promise.all(
    [await cluster.add("gateway"), ...others].map((each) => reach(cluster, each)),
  );
  const logs = new Map<string, LogRecord[]>();
  const readActive = async ({ history }: Workload) => {
    const { log, position } = await readTenant(fresh!, history);
    logs.set(history.name, log);
    for (const [index, client] of old.entries()) {
      // An append whose outcome is unknown may still land.
      const theirs = (await readTenant(client, history)).log.filter(({ seq }) => seq <= position);
      if (isDeepStrictEqual(theirs, log)) continue;
      incidents.push(`${others[index]!.name} and a new gateway show different logs of ${history.name}`);
    }
  };
  await Promise.all([
    ...active.map(readActive),
    ...idle.map(async (history) => logs.set(history.name, (await readTenant(fresh!, history)).log)),
  ]);
  return logs;
}

async function reach(cluster: Cluster, gateway: Member) {
  await until(`${gateway.name} to be ready`, async () => (await gateway.readiness()).status === 200, PATIENCE_MS);
  return cluster.connect({ url: gateway.url });
}

/** Its usage goes into the history. */
async function readTenant(client: Client, history: TenantHistory) {
  const tenant = client.tenant(history.name);
  const log: LogRecord[] = [];
  let position: number | undefined;
  for await (const page of tenant.pages({ linearizable: true, signal: AbortSignal.timeout(PATIENCE_MS) })) {
    position ??= page.position;
    for (const { seq, book, tags, data } of page.records)
      log.push({ ...toSeen({ seq, data: data as string }), book, tags });
  }
  await askUsage(history, tenant);
  return { log, position: position ?? 0 };
}
