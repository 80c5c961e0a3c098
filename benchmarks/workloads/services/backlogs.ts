/** The rate at which the workers get through a backlog that is spread over many tenants. */
import { join } from "node:path";
import type { Tenant } from "weftlog";
import { processor } from "weftlog/streams";
import { type Entrant, expectEqual, race, type Rate, ratioTarget, reportOf } from "../../harness/contest.ts";
import { cpuOf } from "../../harness/measure.ts";
import { installPackages } from "../../harness/provide.ts";
import { progress, type Report } from "../../harness/scenario.ts";
import { formatCell } from "../../harness/table.ts";
import { type RedisServer, startRedis } from "../../systems/redis.ts";
import { jobOf, type QueueSystem } from "../messages.ts";
import { addTenant, addTenants, append, BOOK, type Deployment, forEach } from "./deployment.ts";
import { push, range, unfinished } from "./deployment.ts";
import { machineMs, type Task } from "./orders.ts";
import { endOf, sum, Workers, WORKERS } from "./workers.ts";

export interface BacklogPlan {
  tenants: number;
  /** Records or jobs for each tenant. It is a multiple of `BATCH`. */
  each: number;
  repeats: number;
}

/** Tenants take turns at writing this many. */
const BATCH = 100;
const KEYS_A_TENANT = 10;
const JOB_CONCURRENCY = 128;
const PEERS = join(import.meta.dirname, "../../peers");

let runs = 0;

/** Calls `write` with each batch's numbers, and the number of the tenant whose turn it is. */
function load({ tenants, each }: BacklogPlan, write: (at: number, indexes: number[]) => Promise<unknown>) {
  return forEach(range((tenants * each) / BATCH), (batch) => write(batch % tenants, range(BATCH, batch * BATCH)));
}

/** A run takes its whole backlog however long that is, and the median leaves out the first, cold one. */
function takeTurns(entrants: Entrant[], { repeats }: BacklogPlan) {
  return race(entrants, { warmUpMs: 0, trialMs: 0, runMs: 0, repeats });
}

/** Runs a task until `count` are handled and the workers have stopped. Gives when it began. */
async function drain({ workers, serverPid }: Omit<Deployment, "admin">, task: Task, count: number): Promise<number> {
  const cpuSeconds = (): number[] => [serverPid, ...workers.pids].map((pid) => cpuOf(pid) / 1e6);
  const before = cpuSeconds();
  const startMs = machineMs();
  await workers.start(task);
  await workers.untilHandled(count);
  const handledMs = machineMs();
  await workers.stop();
  const [server, ...others] = cpuSeconds().map((seconds, at) => formatCell(seconds - before[at]!));
  const times = `handled in ${formatCell(handledMs - startMs)} ms, stopped in ${formatCell(machineMs() - handledMs)}`;
  progress(`${times}; CPU seconds: server ${server}, workers ${others.join(", ")}`);
  return startMs;
}

export async function processorBacklog(deployment: Deployment, plan: BacklogPlan): Promise<Report> {
  const { admin, workers } = deployment;
  const prefix = "records-";
  const count = plan.tenants * plan.each;
  const perKey = plan.each / KEYS_A_TENANT;
  const keyOf = (at: number, index: number): string => `key-${at * KEYS_A_TENANT + (index % KEYS_A_TENANT)}`;

  async function entrant(system: string, reach: Partial<Task>, tenantOf: (at: number) => Tenant): Promise<Entrant> {
    await load(plan, (at, indexes) => append(tenantOf(at), indexes, (index) => keyOf(at, index)));
    async function run(): Promise<Rate> {
      const name = `counts-${++runs}`;
      const startMs = await drain(deployment, { kind: "processor", name, ...reach }, count);
      const ledgers = (await workers.collect())[0]!;
      const counts = sum(ledgers.map(({ sumOfCounts }) => sumOfCounts));
      expectEqual("the sum of the committed counts", counts, (count * (perKey + 1)) / 2);
      for (const at of range(plan.tenants).filter((each) => each % 100 === 0)) {
        expectEqual("a stored count", await processor(tenantOf(at).book(BOOK), name).get(keyOf(at, 0)), perKey);
      }
      return { perSecond: (1000 * count) / (endOf(ledgers, count) - startMs) };
    }
    return { system, ways: [{ name: `${WORKERS} workers`, run }] };
  }

  const tenants = await addTenants(admin, prefix, plan.tenants);
  const single = await addTenant(admin, "single");
  const entrants = [
    await entrant(`across ${formatCell(plan.tenants)} tenants`, { prefix }, (at) => tenants[at]!),
    await entrant("in one tenant", { tenant: single.name }, () => single),
  ];
  const standings = await takeTurns(entrants, plan);
  const goal = `A processor ${entrants[0]!.system}: at least 0.25x its rate in one`;
  const target = ratioTarget(goal, standings[0]!.median / standings[1]!.median, 0.25);
  return reportOf(`A processor over ${formatCell(count)} records`, "records a second", standings, [target]);
}

/** Without `redisData` there is no peer, and so no target. */
export async function jobBacklog(deployment: Deployment, plan: BacklogPlan, redisData?: string): Promise<Report> {
  const prefix = "jobs-";
  const tenants = await addTenants(deployment.admin, prefix, plan.tenants);
  const ours = jobEntrant(`Weftlog, ${formatCell(plan.tenants)} tenants`, deployment, plan, async (name) => {
    await load(plan, (at, indexes) => push(tenants[at]!, name, indexes));
    const check = async (tenant: Tenant): Promise<void> =>
      expectEqual(`the number of ${tenant.name}'s jobs left`, await unfinished(tenant, name), 0);
    return { prefix, check: () => forEach(tenants, check) };
  });
  const peers = redisData === undefined ? [] : [await bullMq(redisData, plan)];
  const standings = await takeTurns([ours, ...peers], plan);
  const [{ median }, ...theirs] = standings as [(typeof standings)[number], ...typeof standings];
  const goal = `Jobs across ${formatCell(plan.tenants)} tenants: at least 1x BullMQ with one queue`;
  const targets = theirs.map((peer) => ratioTarget(goal, median / peer.median, 1));
  return reportOf(`A backlog of ${formatCell(plan.tenants * plan.each)} jobs`, "jobs a second", standings, targets);
}

/** `fill` pushes the backlog to a new queue. Its `check` throws if the server has a job that is not acknowledged. */
function jobEntrant(
  system: string,
  processes: Omit<Deployment, "admin">,
  plan: BacklogPlan,
  fill: (name: string) => Promise<{ prefix?: string; check: () => Promise<void> }>,
): Entrant {
  const count = plan.tenants * plan.each;
  async function run(): Promise<Rate> {
    const name = `jobs-${++runs}`;
    const { check, ...reach } = await fill(name);
    const startMs = await drain(processes, { kind: "queue", name, concurrency: JOB_CONCURRENCY, ...reach }, count);
    const perSecond = (1000 * count) / (machineMs() - startMs);
    endOf((await processes.workers.collect())[0]!, count);
    await check();
    return { perSecond };
  }
  return { system, ways: [{ name: `${WORKERS} x ${JOB_CONCURRENCY} handlers`, run }] };
}

async function bullMq(data: string, plan: BacklogPlan): Promise<Entrant> {
  await installPackages();
  const redis = await startRedis(data);
  // The path is computed, which keeps the type checker from following it to packages that may be absent.
  const { bullMqOn } = (await import(join(PEERS, "bullmq.ts"))) as { bullMqOn: (redis: RedisServer) => QueueSystem };
  const system = bullMqOn(redis);
  const workers = await new Workers(join(PEERS, "bullmq-worker.ts"), [`${redis.port}`]).launch();
  return jobEntrant(`${system.name}, one queue`, { workers, serverPid: redis.pid }, plan, async (name) => {
    const producer = await system.open(name, { workers: 0, concurrency: 0 }, async () => {});
    await load(plan, (_at, indexes) => producer.push(indexes.map(jobOf)));
    return { check: async () => expectEqual("the number of jobs left", await producer.unfinished(), 0) };
  });
}
