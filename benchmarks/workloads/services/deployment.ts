/** A server, three workers under a service token, and the admin's client, which loads and checks. */
import { join } from "node:path";
import type { Client, Tenant } from "weftlog";
import { queue } from "weftlog/queue";
import { consumerGroup, processor } from "weftlog/streams";
import { startServer } from "../../../testbed/server.ts";
import { until } from "../../../testbed/until.ts";
import { expectEqual } from "../../harness/contest.ts";
import { inLanes } from "../../harness/measure.ts";
import { compileWorker } from "../../harness/worker-process.ts";
import { connectTo } from "../../systems/weftlog.ts";
import { type Job, jobOf } from "../messages.ts";
import { payload } from "../payload.ts";
import type { Task } from "./orders.ts";
import { PATIENCE_MS, Workers, WORKERS } from "./workers.ts";

export interface Deployment {
  admin: Client;
  workers: Workers;
  serverPid: number;
}

export const BOOK: string = "usage";
const LANES = 64;

export async function deploy(data: string): Promise<Deployment> {
  const server = await startServer({ data });
  const admin = await connectTo(server);
  const { token } = await admin.tokens.create({ name: "workers", scopes: ["read", "append", "consume"] });
  const module = await compileWorker(join(import.meta.dirname, "weftlog-worker.ts"));
  const workers = new Workers(module, [server.url, token, BOOK]);
  return { admin, workers: await workers.launch(), serverPid: server.pid };
}

export function range(count: number, first: number = 0): number[] {
  return Array.from({ length: count }, (_, nth) => first + nth);
}

export async function forEach<Item>(items: Item[], use: (item: Item, at: number) => Promise<unknown>): Promise<void> {
  await inLanes(
    LANES,
    (at) => at < items.length,
    (at) => use(items[at]!, at),
  );
}

export async function addTenant(admin: Client, name: string): Promise<Tenant> {
  const tenant = admin.tenant(name);
  await tenant.create();
  await tenant.book(BOOK).create();
  return tenant;
}

export async function addTenants(admin: Client, prefix: string, count: number): Promise<Tenant[]> {
  const names = range(count).map((nth) => prefix + nth);
  await forEach(names, (name) => addTenant(admin, name));
  return names.map((name) => admin.tenant(name));
}

export function append(tenant: Tenant, indexes: number[], keyOf: (index: number) => string = String): Promise<unknown> {
  return tenant.book(BOOK).append(indexes.map((index) => ({ key: keyOf(index), data: payload(index) })));
}

export async function push(tenant: Tenant, name: string, indexes: number[]): Promise<void> {
  const jobs = queue<Job>(tenant, name);
  await Promise.all(indexes.map((index) => jobs.push(jobOf(index))));
}

/** How many of a tenant's jobs are not acknowledged. */
export async function unfinished(tenant: Tenant, name: string): Promise<number> {
  const jobs = queue(tenant, name);
  const { ready, delayed, inFlight, dead } = await jobs.depth();
  await jobs.close();
  expectEqual("the number of dead letters", dead, 0);
  return ready + delayed + inFlight;
}

/** Waits until every worker has its share of each task's tenants, and the server shows no work left in any. */
export async function untilSettled(admin: Client, ...tasks: Task[]): Promise<void> {
  for (const { kind, name, prefix } of tasks) {
    const all = admin.allTenants({ prefix });
    const book = all.book(BOOK);
    const service =
      kind === "queue" ? queue(all, name) : kind === "group" ? consumerGroup(book, name) : processor(book, name);
    const isSettled = async (): Promise<boolean> => {
      const found = await service.describe().catch((error: { code?: string }) => {
        if (error.code !== "not_found") throw error;
      });
      if (found === undefined) return false;
      expectEqual("the number of tenants set aside", found.setAsideCount, 0);
      const shares = found.members.map(({ partitions }) => partitions.length);
      const isEven = shares.length === WORKERS && Math.min(...shares) >= Math.max(...shares, 2) - 1;
      return isEven && found.lag === 0 && !found.lagCapped;
    };
    await until(`the ${kind} to settle`, isSettled, PATIENCE_MS);
  }
}
