/** What idle tenants cost the workers, and how soon those handle a new tenant, and new work after a restart. */
import { setTimeout as sleep } from "node:timers/promises";
import type { Client, Tenant } from "weftlog";
import { queue } from "weftlog/queue";
import { DEFAULT_LEASE_MS } from "../../../packages/sdk/libraries/bookkeeping/leases.ts";
import { partitionOf } from "../../../packages/wire/partition.ts";
import { until } from "../../../testbed/until.ts";
import { expectEqual } from "../../harness/contest.ts";
import { elapsedSeconds, residentMemory } from "../../harness/measure.ts";
import { progress, type Report, type Target } from "../../harness/scenario.ts";
import { formatCell } from "../../harness/table.ts";
import { addTenant, addTenants, append, type Deployment, forEach, push, untilSettled } from "./deployment.ts";
import { machineMs, type Task } from "./orders.ts";
import { endOf, sum, type Workers } from "./workers.ts";

export interface IdlePlan {
  tenants: number;
  /** The pause before each measurement, in which the workers close the tenants that they have open. */
  restMs: number;
  watchMs: number;
  newTenants: number;
  /** By default the libraries' own. */
  leaseMs?: number;
}

const BOUNDS = { recordsASecond: 20, megabytes: 250, subscriptions: 50, newTenantMs: 2000, afterLeaseMs: 2000 };
const KINDS = ["group", "processor", "queue"] as const;
const QUEUE = "queue";
const SAMPLE_MS = 100;

export async function idleTenants(deployment: Deployment, plan: IdlePlan): Promise<Report> {
  const { admin, workers } = deployment;
  const prefix = `idle${plan.tenants}-`;
  const tasks = KINDS.map((kind): Task => ({ kind, name: kind, prefix, leaseMs: plan.leaseMs }));
  const tenants = await addTenants(admin, prefix, plan.tenants);
  await forEach(tenants, giveWork);
  const startMs = machineMs();
  await workers.start(...tasks);
  progress(`handled every tenant in ${formatCell(((await handled(workers, tenants.length)) - startMs) / 1000)} s`);
  await untilSettled(admin, ...tasks);

  await sleep(plan.restMs);
  const { recordsASecond, rows } = await watch(deployment, plan.watchMs);
  progress(`${formatCell(recordsASecond)} records a second at rest`);

  const newTenantsMs = [];
  for (let nth = 0; nth < plan.newTenants; nth++) {
    const createdMs = machineMs();
    await giveWork(await addTenant(admin, `${prefix}new-${nth}`), 0);
    newTenantsMs.push((await handled(workers, 1)) - createdMs);
  }
  await untilSettled(admin, ...tasks);
  await sleep(plan.restMs / 2);
  const restartMs = await restart(deployment, tasks, tenants);
  await workers.stop();
  for (const ledgers of await workers.collect()) endOf(ledgers, 0);

  const title = `${formatCell(plan.tenants)} idle tenants`;
  const under = (what: string, most: number, unit: string, values: number[]): Target => ({
    goal: `${title}: ${what} under ${formatCell(most)}${unit}`,
    measured: formatCell(Math.max(...values)) + unit,
    met: Math.max(...values) < most,
  });
  const column = (name: keyof WorkerRow): number[] => rows.map((row) => row[name]);
  const leaseMs = plan.leaseMs ?? DEFAULT_LEASE_MS;
  return {
    tables: { [`The workers of ${title}`]: rows },
    targets: [
      under("records written a second", BOUNDS.recordsASecond, "", [recordsASecond]),
      under("each worker's memory", BOUNDS.megabytes, " MB", column("MB at rest")),
      under("each worker's subscriptions and feed calls", BOUNDS.subscriptions, "", column("open requests")),
      under("a new tenant's first record in", BOUNDS.newTenantMs, " ms", newTenantsMs),
      under("new work after a restart in", leaseMs + BOUNDS.afterLeaseMs, " ms", [restartMs]),
    ],
    details: { newTenantsMs },
  };
}

function giveWork(tenant: Tenant, index: number): Promise<unknown> {
  return Promise.all([append(tenant, [index], () => "key"), push(tenant, QUEUE, [index])]);
}

/** Waits until each task has handled the numbers below `count` and nothing else. Gives the time of the last. */
async function handled(workers: Workers, count: number): Promise<number> {
  await workers.untilHandled(count);
  return Math.max(...(await workers.collect()).map((ledgers) => endOf(ledgers, count)));
}

async function positionOf(admin: Client): Promise<number> {
  return (await admin.logs.list())[0]!.position;
}

type WorkerRow = Record<"worker" | "open requests" | "MB at rest" | "MB at its peak, under load", number>;

async function watch(
  { admin, workers }: Deployment,
  watchMs: number,
): Promise<{ recordsASecond: number; rows: WorkerRow[] }> {
  const peaks = workers.pids.map((pid) => ({ pid, requests: 0, megabytes: 0 }));
  const before = await positionOf(admin);
  const seconds = await elapsedSeconds(async () => {
    for (const endMs = machineMs() + watchMs; machineMs() < endMs; await sleep(SAMPLE_MS)) {
      const answers = await workers.status();
      for (const [at, peak] of peaks.entries()) {
        peak.requests = Math.max(peak.requests, answers[at]!.requests!);
        peak.megabytes = Math.max(peak.megabytes, residentMemory(peak.pid).megabytes);
      }
    }
  });
  const recordsASecond = ((await positionOf(admin)) - before) / seconds;
  const rows = peaks.map(({ pid, requests, megabytes }, at) => {
    if (requests < KINDS.length) throw new Error(`${requests} requests were counted, and each task has a feed call`);
    const peak = residentMemory(pid).peakMegabytes;
    return { worker: at + 1, "open requests": requests, "MB at rest": megabytes, "MB at its peak, under load": peak };
  });
  return { recordsASecond, rows };
}

/** The time from killing every worker until new ones have handled new work in a tenant of each partition. */
async function restart({ admin, workers }: Deployment, tasks: Task[], tenants: Tenant[]): Promise<number> {
  const { members } = await queue(admin.allTenants({ prefix: tasks[0]!.prefix }), QUEUE).describe();
  const partitions = sum(members.map((member) => member.partitions.length));
  const partition = ({ name }: Tenant): number => partitionOf({ key: name, seq: 0 }, partitions);
  const chosen = [...new Map(tenants.map((tenant) => [partition(tenant), tenant])).values()];
  // At rest most records renew a lease, so a kill just after one leaves the longest wait.
  const position = await positionOf(admin);
  await until("a lease's renewal", async () => (await positionOf(admin)) > position, undefined, 5);
  const killedMs = machineMs();
  await workers.kill();
  await Promise.all([workers.launch().then(() => workers.start(...tasks)), forEach(chosen, giveWork)]);
  await workers.untilHandled(chosen.length);
  const ledgers = await workers.collect();
  const counts = sum(ledgers[KINDS.indexOf("processor")]!.map(({ sumOfCounts }) => sumOfCounts));
  expectEqual("the sum of the counts, which go on from before the restart,", counts, 2 * chosen.length);
  return Math.max(...ledgers.map((each) => endOf(each, chosen.length))) - killedMs;
}
