import { afterAll, beforeAll } from "vitest";
import { open } from "../../../apps/embedded/index.ts";
import type { Client, Tenant, WeftlogError } from "../../../packages/sdk/index.ts";
import { scratchDir } from "../../../testbed/scratch.ts";
import { until } from "../../../testbed/until.ts";
import { range } from "../streams/grouping.ts";

/** One log for a file. Each test gets tenants under a prefix of its own, and the handle on those. */
export function servingTenants() {
  const warnings: WeftlogError[] = [];
  let client: Client;
  let tests = 0;
  beforeAll(async () => void (client = await open({ data: scratchDir(), onWarning: (each) => warnings.push(each) })));
  afterAll(() => client.close());

  return async function setUp(count: number, ...books: string[]) {
    const prefix = `t${tests++}-`;
    async function add(name: string | number, settings: Parameters<Tenant["create"]>[0] = {}) {
      const tenant = client.tenant(prefix + name);
      await tenant.create(settings);
      for (const book of books) await tenant.book(book).create();
      return tenant;
    }
    const tenants = await Promise.all(range(count).map((n) => add(n)));
    return { client, prefix, all: client.allTenants({ prefix }), tenants, add, warnings };
  };
}

export async function hiddenBooks(tenant: Tenant) {
  const names = [];
  for await (const { name } of tenant.books({ hidden: true, linearizable: true })) names.push(name);
  return names.filter((name) => name.includes("/$"));
}

/** The text of every record in the books that a prefix's services share. */
export async function sharedText(client: Client, prefix: string) {
  const shared = client.tenant("$services");
  let text = "";
  for await (const { name } of shared.books({ hidden: true, contains: `/$tenants/${prefix}`, linearizable: true })) {
    for await (const { raw } of shared.book(name).read()) text += Buffer.from(raw).toString("latin1");
  }
  return text;
}

/** Waits until the workers have left the tenant's group or processor. */
export function left(handle: { describe(): Promise<{ lag: number; members: unknown[] }> }) {
  return until("the visit's end", async () => {
    const found = await handle.describe().catch(() => undefined);
    return found?.lag === 0 && found.members.length === 0;
  });
}

/** Counts the handlers that run at once, in all and for each tenant. */
export function peaks() {
  const running = new Map<string, number>();
  const peak = { all: 0, tenant: 0 };
  async function during(tenant: string, work: () => Promise<unknown>) {
    running.set(tenant, (running.get(tenant) ?? 0) + 1);
    peak.all = Math.max(
      peak.all,
      [...running.values()].reduce((sum, count) => sum + count),
    );
    peak.tenant = Math.max(peak.tenant, running.get(tenant)!);
    await work().finally(() => running.set(tenant, running.get(tenant)! - 1));
  }
  return { peak, during };
}
