import assert from "node:assert/strict";
import { type Call, functions, type Functions, type ListInvocationsOptions } from "weftlog/functions";
import { scratchDir } from "../../testbed/scratch.ts";
import { type Server, startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { elapsedSeconds, inLanes, median } from "../harness/measure.ts";
import { progress, type Report, type Row, type Settings } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { connectTo } from "../systems/weftlog.ts";

export const summary: string = "listing and showing invocations in an app that keeps 100,000, among 1,000 tenants";

const PAGE = 20;
const RUNS = 5;
const SMALL_APP = 200;
/** The oldest invocations of each app, which a list has to find behind all the others. */
const NEEDLES = { failed: 5, unserved: 5 };
const DAY_MS = 86_400_000;

const HANDLERS = {
  work: (input: number) => input,
  fail: () => Promise.reject(new Error("no")),
  nap: (isAwake: boolean, call: Call) =>
    isAwake ? call.step("hang", () => new Promise(() => {})) : call.sleep(DAY_MS),
};

/** Each has the number of invocations that it must find. */
const QUERIES: Record<string, [query: string, found: number]> = {
  "newest page": ["", PAGE],
  "the 5 oldest, which failed": ["state=failed", NEEDLES.failed],
  "the 5 of a rare function": ["function=unserved", NEEDLES.unserved],
  "a page of sleepers": ["function=nap&state=pending", PAGE],
  "one that runs beside the sleepers": ["id=awake", 1],
};

export async function run({ quick, disk }: Settings): Promise<Report> {
  const [tenants, kept] = quick ? [10, 2 * SMALL_APP] : [1000, 100_000];
  const server = await startServer({ data: scratchDir(disk) });
  const client = await connectTo(server);
  await inLanes(
    64,
    (n) => n < tenants,
    (n) => client.tenant(`t${n}`).create(),
  );
  const [small, large] = [functions(client.tenant("t0"), "app"), functions(client.tenant("t1"), "app")];
  await fill(small, SMALL_APP);
  await fill(large, kept);

  const pages: Row[] = [];
  const ratios: number[] = [];
  for (const [name, [query, found]] of Object.entries(QUERIES)) {
    const [smallMs, largeMs] = [await pageMs(server, "t0", query, found), await pageMs(server, "t1", query, found)];
    pages.push({ request: name, [`${SMALL_APP} kept, ms`]: smallMs, [`${formatCell(kept)} kept, ms`]: largeMs });
    ratios.push(largeMs / smallMs);
  }
  const pending = kept / 5 + NEEDLES.unserved + 1;
  const lists = [
    await wholeList(large, {}, kept + NEEDLES.failed + NEEDLES.unserved + 1),
    await wholeList(large, { state: "pending" }, pending),
  ];
  const worst = Math.max(...ratios);
  return {
    tables: { "One request over HTTP": pages, "A whole list in the SDK": lists },
    targets: [
      { goal: "a request takes under 3x as long as in a small app", measured: `${formatCell(worst)}x`, met: worst < 3 },
    ],
  };
}

/** A fifth of the invocations are asleep, and the rest have succeeded. */
async function fill(app: Functions, count: number): Promise<void> {
  await app.serve(HANDLERS);
  for (let n = 0; n < NEEDLES.failed; n++) await app.invoke("fail").catch(() => {});
  for (let n = 0; n < NEEDLES.unserved; n++) await app.start("unserved");
  const naps = count / 5;
  await inLanes(
    256,
    (n) => n < naps - 1,
    () => app.start("nap", false),
  );
  await app.start("nap", false, { id: "last" });
  await inLanes(
    256,
    (n) => n < count - naps,
    (n) => app.invoke("work", n),
  );
  await app.start("nap", true, { id: "awake" });
  for (const [id, kind] of Object.entries({ last: "sleep", awake: "step" })) {
    await until(id, async () => (await app.status(id))!.waitingFor![0]?.kind === kind);
  }
  progress(`${formatCell(count)} invocations made`);
}

async function pageMs({ url, token }: Server, tenant: string, query: string, found: number): Promise<number> {
  const address = `${url}/v1/tenants/${tenant}/functions/app/invocations?limit=${PAGE}&${query}`;
  const ask = async (): Promise<void> => {
    const reply = await (await fetch(address, { headers: { authorization: `Bearer ${token}` } })).text();
    assert.equal((JSON.parse(reply) as { invocations?: unknown[] }).invocations?.length, found, reply);
  };
  const seconds: number[] = [];
  for (let run = 0; run <= RUNS; run++) seconds.push(await elapsedSeconds(ask));
  return 1000 * median(seconds.slice(1));
}

async function wholeList(app: Functions, filter: ListInvocationsOptions, expected: number): Promise<Row> {
  const ids = new Set<string>();
  const seconds = await elapsedSeconds(async () => {
    for await (const { id } of app.list(filter)) ids.add(id);
  });
  assert.equal(ids.size, expected);
  return { list: filter.state ?? "all", invocations: expected, seconds };
}
