/** What reads across tenants and the feed cost a gateway, and how that is bounded and shown. */
import { beforeAll, expect, test, vi } from "vitest";
import { producerOf } from "../../apps/cli/serve/metric-producer.ts";
import { startSingleProcess } from "../../apps/embedded/single-process.ts";
import { MemoryBudgets } from "../../apps/gateway/fairness/request-cost.ts";
import { LOOKS_AT_ONCE } from "../../apps/gateway/records/across-tenants.ts";
import { changesWithinBudget } from "../../apps/gateway/records/budgeted-changes.ts";
import { ServerConnection } from "../../apps/gateway/socket/connection.ts";
import { localClient } from "../../apps/gateway/socket/local-client.ts";
import { readChanges } from "../../packages/sdk/internal.ts";
import { Metrics } from "../../packages/telemetry/metrics.ts";
import { encodeClientMessage, SOCKET_VERSION } from "../../packages/wire/socket.ts";
import { defer } from "../../testbed/cleanup.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { until } from "../../testbed/until.ts";
import { range } from "../client/records.ts";

const FEED = { log: "main", streams: [{ book: "usage" }] };
const TENANTS = 250;
const metrics = new Metrics();
let server;
let admin;
let end: number;

beforeAll(async () => {
  server = await startSingleProcess({ data: scratchDir(), metrics });
  admin = await localClient(server.service, server.adminToken);
  defer(() => admin.close().then(() => server.close()));
  const adding = range(TENANTS).map(async (n) => {
    const book = admin.tenant(`t${n}`).book("usage");
    await book.tenant.create();
    await book.create();
    return (await book.append(range(40).map((data) => ({ data })))).last;
  });
  end = Math.max(...(await Promise.all(adding)));
});

/** The server's logs, as its router has them. */
const logsOf = () => server.service.logs;

test.each(["readChanges", "readAcross"])(
  "a token has few of %s under way, and near ones pass far ones",
  async (method) => {
    const vlog = logsOf().local(0);
    const look = vlog[method].bind(vlog);
    let [held, release] = [0, () => {}];
    const released = new Promise<void>((resolve) => (release = resolve));
    const spy = vi.spyOn(vlog, method).mockImplementation(async (query, signal) => {
      if (!query.after) await (held++, released);
      return look(query, signal);
    });
    defer(() => (release(), spy.mockRestore()));
    const service = await localClient(server.service, (await admin.tokens.create()).token);
    defer(() => service.close());
    const ask = (client, after: number) =>
      method === "readChanges"
        ? readChanges(client.allTenants(), { after, ...FEED })
        : client.allTenants().page({ after, limit: 1 });
    for (const _ of range(2 * LOOKS_AT_ONCE))
      readChanges(service.allTenants({ prefix: "none" }), { after: end, waitMs: 60_000, ...FEED }).catch(() => {});
    const far = range(10).map(() => ask(service, 0));
    await ask(service, end - 1);
    expect(held).toBe(LOOKS_AT_ONCE);
    far.push(ask(admin, 0));
    await until("the admin's look", () => held === LOOKS_AT_ONCE + 1);
    release();
    await Promise.all(far);
    expect(held).toBe(11);
  },
);

test("the feed's unsent answers count, a large one waits for room, and a wake-up does not", async () => {
  const [memory, unsent] = [new MemoryBudgets(), []];
  const channel = { send: (_bytes, sent) => void unsent.push(sent), close: () => {} };
  const connection = new ServerConnection({
    service: server.service,
    memory,
    channel,
    onBug: (bug) => expect.fail(String(bug)),
  });
  defer(() => connection.closed());
  const send = (message) => connection.message(encodeClientMessage(message));
  const held = () => Object.fromEntries(memory.held());
  send({ type: "hello", id: 0, version: SOCKET_VERSION, token: server.adminToken });
  (await until("the welcome", () => unsent.pop()))();
  send({ type: "call", id: 1, name: "all.changes", params: { after: 0, ...FEED } });
  const sent = await until("the answer", () => unsent.pop());
  expect(held().replies).toBeGreaterThan(100 * TENANTS);
  sent();
  await until("the memory to be given back", () => held().replies + held().requests === 0);

  const { replies, requests } = memory.forCaller(server.adminToken, {}, "");
  const source = { service: server.service, token: server.adminToken, replies, signal: new AbortController().signal };
  const ask = (after: number) =>
    changesWithinBudget(source, requests, { name: "all.changes", params: { after, ...FEED } });
  const reserve = vi.spyOn(replies, "reserve");
  replies.take(2 ** 30);
  const large = ask(0);
  await until("the wait for room", () => reserve.mock.calls.length === 1);
  expect((await ask(end - 1))[0].result.tenants).toHaveLength(1);
  expect(held().replies).toBe(2 ** 30);
  replies.give(2 ** 30);
  const [{ result }, , bytes] = await large;
  expect([result.tenants.length, held().replies]).toEqual([TENANTS, bytes]);
});

test("only a linearizable read with no log asks which logs there are", async () => {
  const refresh = vi.spyOn(logsOf(), "refresh");
  defer(() => refresh.mockRestore());
  const seen = [];
  const book = admin.tenant("t0").book("live");
  await book.create();
  const subscription = admin
    .allTenants()
    .book("live")
    .observe()
    .subscribe(({ data }) => seen.push(data));
  defer(() => subscription.unsubscribe());
  for (const data of range(3)) {
    await book.append({ data });
    await until("the record", () => seen.includes(data));
  }
  expect(refresh).toHaveBeenCalledTimes(1);
});

test("reads across tenants are named in activity and metrics", async () => {
  await admin.allTenants().page({ limit: 1 });
  expect((await admin.activity()).tenants.map(({ tenant }) => tenant)).toContain("$all");
  const { resourceMetrics } = await producerOf(metrics, undefined as never).collect();
  const read = resourceMetrics.scopeMetrics[0].metrics.find(
    ({ descriptor }) => descriptor.name === "weftlog.read.records",
  );
  expect(read.dataPoints.map(({ attributes }) => attributes.tenant)).toEqual(["$all"]);
});
