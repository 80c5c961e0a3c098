import { setTimeout as sleep } from "node:timers/promises";
import type { Client, Tenant } from "weftlog";
import { scratchDir } from "../../testbed/scratch.ts";
import { type Server, startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { expectEqual } from "../harness/contest.ts";
import { cpuOf, elapsedSeconds, inLanes, watchAnonymousMemory } from "../harness/measure.ts";
import { progress, type Report, type Settings } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { connectTo } from "../systems/weftlog.ts";
import { bookName, scatter } from "../workloads/many-books.ts";
import { payload } from "../workloads/payload.ts";

export const summary: string = "the CPU of an idle server with 100,000 tenants and a million books";

const FULL = { tenants: 100_000, due: 120, restSeconds: 30, seconds: 60 };
const QUICK = { tenants: 20, due: 2, restSeconds: 0, seconds: 1 };
type Plan = typeof FULL;

const MOST_PERCENT = 5;
const TENANTS_IN_FLIGHT = 256;
const MONTH_SECONDS = 30 * 24 * 3600;
/** Of a tenant's first books, each of which gets a record. The very first takes its tenant's default, if there is one. */
const RETENTIONS = [undefined, {}, { seconds: MONTH_SECONDS }, { bytes: 1_000_000 }];
const BOOKS_A_TENANT = 10;
const DUE_BOOK = bookName(BOOKS_A_TENANT - 1);

const tenantOf = (client: Client, index: number): Tenant => client.tenant(`tenant-${index}`);

export async function run({ quick, disk }: Settings): Promise<Report> {
  const plan = quick ? QUICK : FULL;
  const server = await startServer({ data: scratchDir(disk) });
  progress(`loaded in ${formatCell(await elapsedSeconds(() => load(server, plan)))} s`);
  const loaded = await measure(server, plan);
  const restarted = await measure(await server.restart(), plan);
  const rows = [
    { server: "after the load", ...loaded },
    { server: "after a restart", ...restarted },
  ];
  const targets = rows.map(({ server: when, "% of a core": percent }) => ({
    goal: `under ${MOST_PERCENT}% of a core ${when}`,
    measured: `${formatCell(percent)}%`,
    met: percent < MOST_PERCENT,
  }));
  const size = `${formatCell(plan.tenants)} tenants and ${formatCell(BOOKS_A_TENANT * plan.tenants)} books`;
  return { tables: { [`An idle server with ${size}`]: rows }, targets };
}

async function load(server: Server, { tenants }: Plan): Promise<void> {
  const client = await connectTo(server);
  const expiresAt = new Date(Date.now() + 1000 * MONTH_SECONDS).toISOString();
  const make = async (index: number): Promise<void> => {
    const tenant = tenantOf(client, index);
    const hasDefault = index % 10 === 0;
    await tenant.create(hasDefault ? { retention: { seconds: MONTH_SECONDS } } : {});
    const create = (_: unknown, book: number): Promise<unknown> =>
      tenant.book(bookName(book)).create({ retention: RETENTIONS[book] });
    await Promise.all(Array.from({ length: BOOKS_A_TENANT }, create));
    await tenant.append(RETENTIONS.map((_, book) => ({ book: bookName(book), data: payload(index) })));
    if (hasDefault) await tenant.tokens.create({ expiresAt });
    if ((index + 1) % 10_000 === 0) progress(`${formatCell(index + 1)} tenants`);
  };
  await inLanes(TENANTS_IN_FLIGHT, (index) => index < tenants, make);
  await client.close();
}

/** No client is connected while the CPU time is taken. */
async function measure(server: Server, plan: Plan): Promise<{ "% of a core": number; "RssAnon MB": number }> {
  await sleep(1000 * plan.restSeconds);
  const picks = Array.from({ length: plan.due }, (_, nth) => Math.floor(scatter(nth) * plan.tenants));
  const before = await connectTo(server);
  const tokens = await Promise.all(
    picks.map((index, nth) => makeDue(tenantOf(before, index), Math.ceil(((nth + 1) * plan.seconds) / plan.due))),
  );
  await before.close();

  const peak = watchAnonymousMemory(server.pid);
  const startMicros = cpuOf(server.pid);
  const seconds = await elapsedSeconds(() => sleep(1000 * (plan.seconds + 1)));
  const percent = (100 * (cpuOf(server.pid) - startMicros)) / (1e6 * seconds);
  const figures = { "% of a core": percent, "RssAnon MB": peak() };
  progress(`${formatCell(percent)}% of a core`);

  const after = await connectTo(server);
  await Promise.all(picks.map((index, nth) => verify(tenantOf(after, index), tokens[nth]!)));
  await after.close();
  return figures;
}

/** Gives the tenant a record and a token that fall due in so many seconds. Returns the token's id. */
async function makeDue(tenant: Tenant, seconds: number): Promise<string> {
  await tenant.book(DUE_BOOK).update({ retention: { seconds } });
  await tenant.book(DUE_BOOK).append({ data: payload(0) });
  return (await tenant.tokens.create({ expiresAt: new Date(Date.now() + 1000 * seconds).toISOString() })).id;
}

/** What fell due has gone, and nothing else has. */
async function verify(tenant: Tenant, token: string): Promise<void> {
  await until("the trim and the revocation", async () => {
    for await (const { id } of tenant.tokens.list()) if (id === token) return false;
    return (await tenant.book(DUE_BOOK).get()).last === 0;
  });
  expectEqual(`the count of ${tenant.name}'s records`, (await tenant.count()).count, RETENTIONS.length);
}
