import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "csv-parse/sync";
import { beforeAll, expect, test } from "vitest";
import { connect } from "../../../packages/sdk/index.ts";
import { processor } from "../../../packages/sdk/libraries/streams/index.ts";
import { ROOT } from "../../../testbed/checkout.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { startProxy } from "../../../testbed/proxy.ts";
import { type Server, startServer } from "../../../testbed/server.ts";
import { until } from "../../../testbed/until.ts";
import { underTurmoil } from "../../support/turmoil.ts";
import { dataOf, recordsOf, results, sum } from "./processing.ts";

let server: Server;
beforeAll(async () => void (server = await startServer()));

async function connectTo(url: string, options: { token?: string; retryMs?: number } = {}) {
  const client = await connect({ url, token: server.token, ...options });
  defer(() => client.close());
  return client;
}

/** A tenant with an input of 1, reached directly, and through a proxy by a client that soon gives up on a call. */
async function setUp(name: string) {
  const tenant = (await connectTo(server.url)).tenant(name);
  const [input, out] = [tenant.book<number>("input"), tenant.book<number>("out")];
  await tenant.create();
  await Promise.all([input.create(), out.create()]);
  await input.append({ key: "k", data: 1 });
  const { token } = await tenant.tokens.create({ scopes: ["consume", "append"] });
  const proxy = await startProxy(server.url);
  const proxied = (await connectTo(proxy.url, { token, retryMs: 1 })).tenant(name).book<number>("input");
  return { input, out, proxy, proxied, add: (data: number) => input.append({ key: "k", data }) };
}

test("a commit that arrives after its worker was replaced is refused, and the worker starts again", async () => {
  const { input, out, proxy, proxied, add } = await setUp("late");
  const seen: number[] = [];
  const late = processor(proxied, "p", { leaseMs: 500, snapshotBytes: 1 });
  let hasStalled = false;
  const running = late.run((record, step) => {
    if (record.data !== 2 || hasStalled) return sum(record, step);
    hasStalled = true;
    proxy.stall();
    step.state.set(-1);
    step.emit({ book: "out", data: -1 });
    return -1;
  });
  running.subscribe((total) => seen.push(total));
  await until("the first commit", () => seen.length > 0);
  await add(2);
  await until("the stall", () => hasStalled);
  const next = processor(input, "p", { leaseMs: 500, snapshotBytes: 1 });
  expect(await results(next.run(sum), 1)).toEqual([3]);
  await next.close();
  proxy.resume();
  await add(4);
  await until("the late worker's next result", () => seen.length > 1);
  await late.close();
  expect([seen, await dataOf(out), await next.get("k")]).toEqual([[1, 7], [1, 3, 7], 7]);
});

test("a commit whose answer is lost is not made twice", async () => {
  const { out, proxy, proxied, add } = await setUp("lost");
  const seen: number[] = [];
  const worker = processor(proxied, "p");
  const running = worker.run((record, step) => {
    if (record.data === 2) proxy.stall("replies");
    return sum(record, step);
  });
  running.subscribe((total) => seen.push(total));
  await until("the first commit", () => seen.length > 0);
  await add(2);
  await until("the second to be written", async () => (await out.count()).count === 2);
  const { connections } = proxy;
  await until("reconnecting to fail for a while", () => {
    proxy.cut();
    return proxy.connections > connections + 1;
  });
  proxy.resume();
  await add(4);
  await until("the last result", () => seen.includes(7));
  await worker.close();
  expect([seen, await dataOf(out)]).toEqual([
    [1, 3, 7],
    [1, 3, 7],
  ]);
});

test("an output to a book that the token cannot make fails its own step", async () => {
  const { proxied } = await setUp("narrow");
  const running = processor(proxied, "p", { retry: { attempts: 1 } }).run((_record, step) => {
    step.emit({ book: "missing", data: 1 });
  });
  await expect(results(running, 1)).rejects.toMatchObject({
    code: "forbidden",
    message: expect.stringContaining("missing"),
  });
});

const WORKER = `
import { connect } from "weftlog";
import { processor } from "weftlog/streams";
import { setTimeout as sleep } from "node:timers/promises";

const client = await connect({ url: process.env.WEFTLOG_URL, token: process.env.WEFTLOG_TOKEN });
const strikes = client.tenant("faa").book("strikes");
processor(strikes, "costs", { leaseMs: 1000, snapshotBytes: 1000 }).run(async (record, step) => {
  // So that faults strike in the midst of the work.
  if (record.data.row % 100 === 0) await sleep(20);
  const total = ((await step.state.get()) ?? 0) + record.data.cost;
  step.state.set(total);
  step.emit({ book: "totals", key: record.key, data: { row: record.data.row, total } });
}).subscribe();
`;

test("three workers sum cost by airport exactly once, while killed and frozen and the server restarts", async () => {
  const rows: Record<string, string>[] = parse(readFileSync(join(ROOT, "examples/data/birdstrikes.csv")), {
    columns: true,
  });
  const records = rows.map((fields, row) => ({
    key: fields["Airport Name"]!,
    data: { row, cost: Number(fields["Cost Total $"]) },
  }));
  const faa = (await connectTo(server.url)).tenant("faa");
  const [strikes, totals] = [faa.book("strikes"), faa.book<{ row: number; total: number }>("totals")];
  await faa.create();
  await Promise.all([strikes.create(), totals.create()]);

  const rounds = 5;
  const each = Math.ceil(records.length / rounds);
  let given = 0;
  const progress = async () => (await totals.count()).count;
  await underTurmoil({
    server,
    script: WORKER,
    rounds,
    beforeRound: () => strikes.append(records.slice(given, (given = Math.min(given + each, records.length)))),
    progress,
    isDone: async () => (await progress()) >= given,
  });

  const sums = new Map<string, number>();
  const expected = records.map(({ key, data: { row, cost } }) => {
    sums.set(key, (sums.get(key) ?? 0) + cost);
    return { key, row, total: sums.get(key) };
  });
  const costs = processor(strikes, "costs");
  expect(await Promise.all([...sums.keys()].map((airport) => costs.get(airport)))).toEqual([...sums.values()]);
  const outputs = (await recordsOf(totals)).map(({ key, data }) => ({ key, ...data }));
  expect(outputs.sort((a, b) => a.row - b.row)).toEqual(expected);
});
