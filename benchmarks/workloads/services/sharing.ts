/** How the workers' slots are shared: a busy tenant gets all of them, and yet a small one does not wait. */
import { setTimeout as sleep } from "node:timers/promises";
import type { Tenant } from "weftlog";
import { until } from "../../../testbed/until.ts";
import { expectEqual } from "../../harness/contest.ts";
import { median } from "../../harness/measure.ts";
import type { Report } from "../../harness/scenario.ts";
import { formatCell } from "../../harness/table.ts";
import { addTenant, addTenants, append, type Deployment, forEach } from "./deployment.ts";
import { push, range, unfinished, untilSettled } from "./deployment.ts";
import { machineMs, type Task } from "./orders.ts";
import { endOf, PATIENCE_MS, sum, timesOf, WORKERS } from "./workers.ts";

const HANDLER_MS = 50;
const CONCURRENCY = 16;
const SLOTS = WORKERS * CONCURRENCY;
const FULL_RATE = (1000 * SLOTS) / HANDLER_MS;
const MOST_WAIT_MS = 2 * HANDLER_MS + 100;
/** What "uses all the workers" is taken to mean: each one's share of the work, and the part of `FULL_RATE`. */
const LEAST_PERCENT = { share: 25, rate: 80 };

export interface BesidePlan {
  /** The samples count only if this much is left after the last of them. */
  backlog: number;
  /** How many more are pushed, for the workers to handle meanwhile. */
  spare: number;
  samples: number;
  pauseMs: number;
}

export async function besideBacklog({ admin, workers }: Deployment, plan: BesidePlan): Promise<Report> {
  const prefix = "beside-";
  const task: Task = { kind: "queue", name: "mail", prefix, concurrency: CONCURRENCY, handlerMs: HANDLER_MS };
  const large = await addTenant(admin, `${prefix}large`);
  const small = await addTenants(admin, prefix, plan.samples);
  // This makes their queues, and wakes no worker.
  await forEach(small, (tenant) => unfinished(tenant, task.name));
  const pushed = plan.backlog + plan.spare;
  await push(large, task.name, range(pushed));
  await workers.start(task);
  async function areAllBusy(): Promise<boolean> {
    const counts = (await workers.status()).map((answer) => answer.counts[0]!);
    return Math.min(...counts) > CONCURRENCY || sum(counts) >= plan.spare / 2;
  }
  await until("the workers to take from the backlog", areAllBusy, PATIENCE_MS);

  const pushedMs: number[] = [];
  for (const [nth, tenant] of small.entries()) {
    // The pauses differ, so that the samples meet the running handlers at every stage.
    await sleep(plan.pauseMs + (HANDLER_MS * nth) / plan.samples);
    pushedMs.push(machineMs());
    await push(tenant, task.name, [pushed + nth]);
  }
  await forEach(small, (tenant) => until("a small job", async () => (await unfinished(tenant, task.name)) === 0));
  await workers.stop();

  const times = timesOf((await workers.collect())[0]!);
  const left = await unfinished(large, task.name);
  expectEqual("the number of jobs handled or left", times.size + left, pushed + plan.samples);
  const waitsMs = pushedMs.map((atMs, nth) => times.get(pushed + nth)! - atMs);
  const worst = Math.max(...waitsMs);
  const title = `One job beside a backlog of ${formatCell(plan.backlog)}`;
  const row = {
    samples: plan.samples,
    best: Math.min(...waitsMs),
    median: median(waitsMs),
    worst,
    "backlog left": left,
  };
  const goal = `${title}: starts within two handlers of ${HANDLER_MS} ms plus 100 ms`;
  return {
    tables: { [`${title}: ms from its push to its handler`]: [row] },
    targets: [{ goal, measured: `${formatCell(worst)} ms`, met: worst <= MOST_WAIT_MS && left >= plan.backlog }],
    details: { waitsMs },
  };
}

export interface BusyPlan {
  tenants: number;
  backlog: number;
  restMs: number;
}

export async function busyTenant({ admin, workers }: Deployment, plan: BusyPlan): Promise<Report> {
  const prefix = "busy-";
  const tenants = await addTenants(admin, prefix, plan.tenants);
  const results = [];
  for (const kind of ["queue", "group"] as const) {
    const task: Task = { kind, name: kind, prefix, concurrency: CONCURRENCY, handlerMs: HANDLER_MS };
    const give = (tenant: Tenant, indexes: number[]): Promise<unknown> =>
      kind === "queue" ? push(tenant, task.name, indexes) : append(tenant, indexes);
    await forEach(tenants, (tenant, index) => give(tenant, [index]));
    await workers.start(task);
    await workers.untilHandled(tenants.length);
    await untilSettled(admin, task);
    endOf((await workers.collect())[0]!, tenants.length);
    await sleep(plan.restMs);

    const startMs = machineMs();
    await give(tenants[0]!, range(plan.backlog));
    await workers.untilHandled(plan.backlog);
    await untilSettled(admin, task);
    await workers.stop();
    const ledgers = (await workers.collect())[0]!;
    const rate = (1000 * plan.backlog) / (endOf(ledgers, plan.backlog) + HANDLER_MS - startMs);
    const shares = ledgers.map(({ indexes }) => (100 * indexes.length) / plan.backlog);
    results.push({ kind, rate, percent: (100 * rate) / FULL_RATE, shares });
  }

  const title = `One busy tenant among ${formatCell(plan.tenants)}`;
  const rows = results.map(({ kind, rate, percent, shares }) => ({
    library: kind,
    "a second": rate,
    [`% of ${SLOTS} busy slots`]: percent,
    ...Object.fromEntries(shares.map((share, at) => [`% by worker ${at + 1}`, share])),
  }));
  const targets = results.map(({ kind, percent, shares }) => ({
    goal: `${title}, ${kind}: each worker does ${LEAST_PERCENT.share}%, and slots are ${LEAST_PERCENT.rate}% busy`,
    measured: `${formatCell(Math.min(...shares))}% and ${formatCell(percent)}%`,
    met: Math.min(...shares) >= LEAST_PERCENT.share && percent >= LEAST_PERCENT.rate,
  }));
  return { tables: { [title]: rows }, targets };
}
