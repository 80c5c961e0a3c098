import { join } from "node:path";
import { pino } from "pino";
import { Value } from "typebox/value";
import { beforeAll, expect, test, vi } from "vitest";
import { buildHttpServer, type HttpOptions } from "../../apps/gateway/http-server.ts";
import { localClient } from "../../apps/gateway/socket/local-client.ts";
import { functions } from "../../packages/sdk/libraries/functions/index.ts";
import { queue } from "../../packages/sdk/libraries/queue/index.ts";
import { Metrics } from "../../packages/telemetry/metrics.ts";
import { ROOT } from "../../testbed/checkout.ts";
import { succeed } from "../../testbed/child.ts";
import { defer } from "../../testbed/cleanup.ts";
import { programPath } from "../../testbed/programs.ts";
import { until } from "../../testbed/until.ts";
import { range } from "../client/records.ts";
import { describedPaths } from "./description.ts";
import { expectProblem, type Gateway, MIB, startGateway } from "./gateway.ts";

const EMPTY = { ready: 0, delayed: 0, inFlight: 0, dead: 0 };

let gateway: Gateway;
beforeAll(async () => void (gateway = await startGateway()));

/** A tenant with the queue `mail`. */
async function office(settings: object = {}) {
  const tenant = await gateway.tenant();
  const client = await localClient(gateway.service, gateway.admin);
  defer(() => client.close());
  const mail = `${tenant.path}/queues/mail`;
  await gateway.must("PUT", mail, { partitions: 1, visibilityMs: 3_600_000, ...settings });
  const post = (route: string, body?: unknown) => gateway.must("POST", `${mail}/${route}`, body);
  const pop = async (body?: object) => (await post("pops", body)).messages;
  const sdk = client.tenant(tenant.name);
  return { ...tenant, sdk, jobs: queue(sdk, "mail"), mail, post, pop, depth: () => gateway.must("GET", mail) };
}

/** Another HTTP server on the same log. It shares no handle with the first. */
async function otherGateway(warmLimits?: HttpOptions["warmLimits"]) {
  const metrics = new Metrics();
  defer(() => metrics.close());
  const app = await buildHttpServer({
    service: gateway.service,
    logger: pino({ level: "silent" }),
    metrics,
    warmLimits,
  });
  defer(() => app.close());
  const url = await app.listen({ host: "127.0.0.1", port: 0 });
  const ask = async (method: string, path: string, body?: object) => {
    const headers = { authorization: `Bearer ${gateway.admin}`, "content-type": "application/json" };
    return (await fetch(url + path, { method, headers, body: body && JSON.stringify(body) })).json();
  };
  const heldBytes = () => metrics.collect().find(({ name }) => name === "weftlog.library.held")!.series[0]!.value;
  return { app, ask, heldBytes };
}

const receiptsOf = (messages) => messages.map(({ receipt }) => receipt);

test("a message is popped on one gateway and settled on another, and only by its own receipt", async () => {
  const [{ mail, post, pop, depth }, foreign, other] = [await office(), await office(), await otherGateway()];
  const ids = [(await post("messages", { data: 1, key: "k" })).id, (await post("messages", { data: 2 })).id];
  const [first, second] = await pop({ count: 5 });
  expect([first, second]).toEqual([
    { id: ids[0], key: "k", data: 1, attempt: 1, receipt: expect.any(String) },
    { id: ids[1], data: 2, attempt: 1, receipt: expect.any(String) },
  ]);
  expect(await foreign.post("acks", { receipts: [first.receipt] })).toEqual({ counted: [false] });
  expect(await post("releases", { receipts: [second.receipt] })).toEqual({ counted: [true] });
  const [again] = await pop();
  expect(again).toMatchObject({ id: ids[1], attempt: 1 });
  expect(await post("extensions", { receipts: receiptsOf([second, again]) })).toEqual({ counted: [false, true] });
  const receipts = [second.receipt, "", first.receipt.replace(ids[0], ids[1]), first.receipt, first.receipt];
  expect(await other.ask("POST", `${mail}/acks`, { receipts })).toEqual({
    counted: [false, false, false, true, false],
  });
  expect(await depth()).toMatchObject({ ...EMPTY, inFlight: 1 });
});

test("data keeps every digit up to the limit, in pops and dead letters, and replies are cut by size", async () => {
  const { mail, post } = await office({ maxAttempts: 1 });
  const exact = '{"id": 9007199254740993,\n"huge":1e400,"__proto__":-0.10}';
  const large = [{ data: "x".repeat(MIB - 2) }, { dataBase64: Buffer.alloc(MIB, 0xff).toString("base64") }];
  await post("messages", `{"data":${exact}}`);
  for (const body of large) await post("messages", body);
  const tooLarge = await gateway.ask("POST", `${mail}/messages`, { body: { data: "x".repeat(MIB) } });
  expectProblem(tooLarge, "too_large", { field: "data" });

  const pop = () => gateway.ask("POST", `${mail}/pops`, { body: { count: 10 } });
  const pops = [await pop(), await pop()];
  await post("nacks", { receipts: pops.flatMap(({ body }) => receiptsOf(body.messages)) });
  const page = await gateway.ask("GET", `${mail}/dead-letters`);
  const pages = [page, await gateway.ask("GET", `${mail}/dead-letters?after=${page.body.next}`)];
  for (const replies of [pops, pages]) {
    expect(replies[0]!.text).toContain(`"data":${exact}}`);
    expect(replies.map(({ body }) => body.messages ?? body.deadLetters)).toMatchObject([[{}, large[0]], [large[1]]]);
  }
  expect(pages[1]!.body.next).toBeUndefined();
});

test("a push is repeated over HTTP and the SDK under one key, and carries its trace", async () => {
  const { mail, jobs, pop } = await office({ partitions: 16 });
  const traceparent = `00-${"a".repeat(32)}-${"b".repeat(16)}-01`;
  const push = (data: unknown) =>
    gateway.ask("POST", `${mail}/messages`, { body: { data }, headers: { "idempotency-key": "k", traceparent } });
  const { body } = await push({ to: "ada" });
  expect(await jobs.push({ to: "ada" }, { idempotencyKey: "k" })).toEqual(body);
  expectProblem(await push({ to: "bo" }), "idempotency_mismatch");
  expect(await pop({ count: 5 })).toMatchObject([{ ...body, traceparent }]);
});

test("a handle that outlives its queue keeps idempotency keys with the new one, and its pushes in order", async () => {
  const { mail, jobs, pop } = await office();
  await jobs.push(0, { idempotencyKey: "0" });
  await gateway.must("DELETE", mail);
  await gateway.must("PUT", mail, { partitions: 1 });
  const pushes = [];
  for (const n of range(12)) {
    pushes.push(jobs.push(n, n % 3 === 0 ? { idempotencyKey: `${n}` } : {}));
    if (n % 4 === 3) await new Promise(setImmediate);
  }
  const [first] = await Promise.all(pushes);
  const headers = { "idempotency-key": "0" };
  expect((await gateway.ask("POST", `${mail}/messages`, { body: { data: 0 }, headers })).body).toEqual(first);
  expect((await pop({ count: 20 })).map(({ data }) => data)).toEqual(range(12));
});

test("forged claims cannot make a gateway fold without a pause, or hold more data than they state", async () => {
  const forge = async ({ sdk }, arrivals: unknown[][], claims: object[]) => {
    const book = sdk.book("mail/$queue");
    const claim = { format: 2, queue: (await book.get()).metadata.id, type: "claim", prefer: [], visibilityMs: 0 };
    const admissions = [{ partition: 0, through: arrivals.at(-1)![0], arrivals }];
    const entries = [{ admissions, count: 0 }, ...claims].map((each) => ({ ...claim, admissions: [], ...each }));
    await book.append(entries.map((data) => ({ tags: ["entry"], data })));
  };
  const [greedy, busy, heavy] = [await office(), await office(), await office()];
  const arrivals = range(1024).map((n) => [n + 1, 1, null, 0]);
  await forge(greedy, arrivals, [{ count: 1e9 }]);
  expectProblem(await gateway.ask("GET", greedy.mail), "invalid");

  await forge(
    busy,
    arrivals,
    range(40).map(() => ({ count: 1024 })),
  );
  // The gateway shares this process and yields too, so only the library's own slices are counted.
  let slices = 0;
  const real = setImmediate;
  const spy = vi.spyOn(globalThis, "setImmediate").mockImplementation((...args) => {
    if (/next-task[^]*next-task/.test(new Error().stack)) slices++;
    return real(...args);
  });
  expect(await busy.depth()).toMatchObject({ ready: 1024 });
  spy.mockRestore();
  expect(slices).toBe(10);

  const pushed = await Promise.all(range(3).map(() => heavy.jobs.push(new Uint8Array(MIB))));
  await forge(
    heavy,
    pushed.map(({ id }) => [id, 1, null, 0]),
    [],
  );
  expectProblem(await gateway.ask("POST", `${heavy.mail}/pops`, { body: { count: 3 } }), "invalid");
});

test("only a push or a PUT makes a queue, also after it was deleted", async () => {
  const { path, mail, sdk, post, pop } = await office();
  const typo = `${path}/queues/mial`;
  for (const route of ["GET ", "GET /dead-letters", "POST /pops", "POST /dead-letters/redrive", "DELETE "]) {
    const [method, rest] = route.split(" ");
    expectProblem(await gateway.ask(method!, typo + rest), "not_found", {
      detail: expect.stringContaining('queue "mial"'),
    });
  }
  await post("messages", { data: "old" });
  const [old] = await pop();
  await queue(sdk, "mail").delete();
  await post("messages", { data: "new" });
  expect(await post("acks", { receipts: [old.receipt] })).toEqual({ counted: [false] });
  expect(await pop({ count: 5 })).toMatchObject([{ data: "new" }]);
  expect(await gateway.must("PUT", mail, { maxAttempts: 9 })).toMatchObject({ created: false, maxAttempts: 5 });
  expectProblem(await gateway.ask("PUT", mail, { body: { partitions: 3 } }), "invalid", { field: "partitions" });
});

test.each([
  ["messages", {}, "data"],
  ["messages", { data: 1, dataBase64: "" }, "body"],
  ["messages", { data: 1, delayMs: "5" }, "delayMs"],
  ["messages", { data: 1, delayMs: null }, "delayMs"],
  ["messages", { data: 1, key: "" }, "key"],
  ["messages", { data: 1, delay: 5 }, "delay"],
  ["pops", { count: 0 }, "count"],
  ["pops", { visibilityMs: 2 ** 40 }, "visibilityMs"],
  ["acks", { receipts: [7] }, "receipts[0]"],
  ["nacks", { receipts: [], error: {} }, "error.message"],
])("%s refuses %j, and makes no queue for it", async (route, body, field) => {
  const { path } = await gateway.tenant();
  expectProblem(await gateway.ask("POST", `${path}/queues/mail/${route}`, { body }), "invalid", { field });
  expect(await gateway.must("GET", `${path}/queues`)).toEqual({ queues: [] });
});

test("the list is paged, leaves out functions' queues, and shows one that is broken as such", async () => {
  const { path, sdk, post } = await office();
  await post("messages", { data: 1 });
  await functions(sdk, "app").start("f", 1);
  await sdk
    .book("huge/$queue")
    .create({ metadata: { format: 2, id: "", partitions: 1e9, maxAttempts: 1, visibilityMs: 1 } });
  await queue(sdk, "forged").depth();
  const { metadata } = await sdk.book("forged/$queue").get();
  const admissions = [{ partition: 0, through: 1, arrivals: [[1, 1, { large: "key" }, 0]] }];
  const data = { format: 2, queue: metadata!.id, type: "claim", admissions, prefer: [], visibilityMs: 1 };
  await sdk.book("forged/$queue").append({ tags: ["entry"], data });
  const error = expect.stringContaining("its library did not write");
  expect(await gateway.must("GET", `${path}/queues?limit=2`)).toEqual({
    queues: ["forged", "huge"].map((name) => ({ name, ...EMPTY, error })),
    next: "huge",
  });
  expect(await gateway.must("GET", `${path}/queues?after=huge`)).toEqual({
    queues: [{ name: "mail", ...EMPTY, ready: 1, oldestAgeMs: expect.any(Number) }],
  });
  await gateway.must("DELETE", `${path}/queues/huge`);
});

test("a read-only token sees a last attempt that ran out as dead, and nothing is written for it", async () => {
  const { mail, path, post, pop, sdk, ...tenant } = await office({ maxAttempts: 1 });
  const { token } = await tenant.token({ scopes: ["read"] });
  const { id } = await post("messages", { data: 1 });
  await pop({ visibilityMs: 1 });
  const { last } = await sdk.book("mail/$queue").tail();
  await until("it to be dead", async () => (await gateway.ask("GET", `${path}/queues`, { token })).body.queues[0].dead);
  const { body } = await gateway.ask("GET", `${mail}/dead-letters`, { token });
  const failures = [{ attempt: 1, error: { name: "TimeoutError" } }];
  expect(body.deadLetters).toMatchObject([{ id, reason: "its visibility ran out", failures }]);
  expect((await sdk.book("mail/$queue").tail()).last).toBe(last);
  expectProblem(await gateway.ask("POST", `${mail}/pops`, { token }), "forbidden");
  await pop();
  expect(await gateway.must("GET", `${mail}/dead-letters`)).toEqual(body);
  expect(await post("dead-letters/redrive")).toEqual({ count: 1 });
});

test("a revoked token ends at once, also in a pop that waits", async () => {
  const { mail, path, ...tenant } = await office();
  const { id, token } = await tenant.token({ scopes: ["read", "append"], bookPrefix: "mail" });
  expectProblem(await gateway.ask("GET", `${path}/queues/other`, { token }), "forbidden");
  expectProblem(await gateway.ask("DELETE", mail, { token }), "forbidden");
  expectProblem(await gateway.ask("PUT", `${path}/queues/other/schedules/s`, { token, body: "{" }), "forbidden");
  const detail = 'queue "mail2" does not exist, and the token lacks the "manage" scope to make it';
  expectProblem(await gateway.ask("POST", `${mail}2/messages`, { token, body: { data: 1 } }), "forbidden", { detail });
  await until("earlier reads to end", () => gateway.tap.waiting === 0);
  const waiting = gateway.ask("POST", `${mail}/pops`, { token, body: { waitMs: 300_000 } });
  await until("the pop to wait", () => gateway.tap.waiting === 2);
  await gateway.must("DELETE", `${path}/tokens/${id}`);
  expectProblem(await waiting, "unauthenticated");
  expectProblem(await gateway.ask("GET", mail, { token }), "unauthenticated");
});

test("a pop whose caller leaves during its claim costs no attempt", async () => {
  const { mail, post, pop } = await office();
  await post("messages", { data: 1 });
  const leaving = new AbortController();
  gateway.tap.beforeAppend = async () => {
    gateway.tap.beforeAppend = () => undefined;
    leaving.abort();
    await until("the request to end", () => gateway.held().requests === 0);
  };
  const asked = gateway.ask("POST", `${mail}/pops`, { body: { waitMs: 300_000 }, signal: leaving.signal });
  await expect(asked).rejects.toThrow("aborted");
  await until("the request to end", () => gateway.held().requests === 0);
  expect(await pop({ waitMs: 300_000 })).toMatchObject([{ data: 1, attempt: 1 }]);
});

test("a gateway that stops answers its waiting pops with no message", async () => {
  const [{ mail }, other] = [await office(), await otherGateway()];
  await until("earlier reads to end", () => gateway.tap.waiting === 0);
  const waiting = other.ask("POST", `${mail}/pops`, { waitMs: 300_000 });
  await until("the pop to wait", () => gateway.tap.waiting === 2);
  await other.app.close();
  expect([await waiting, other.heldBytes()]).toEqual([{ messages: [] }, 0]);
});

test("a message that keeps timing out has its last attempt alone", async () => {
  const { post, pop, depth } = await office({ maxAttempts: 3 });
  for (const data of [1, 2]) await post("messages", { data });
  for (let crash = 0; crash < 2; crash++) {
    expect(await pop({ count: 2, visibilityMs: 1, waitMs: 60_000 })).toHaveLength(2);
    await until("their visibility to end", async () => (await depth()).ready === 2);
  }
  for (const data of [1, 2]) expect(await pop({ count: 2, waitMs: 60_000 })).toMatchObject([{ data, attempt: 3 }]);
});

test("requests share one producer, also when their handle is dropped between them", async () => {
  const [{ mail, path }, other] = [await office(), await otherGateway({ idleMs: 1 })];
  for (const data of range(3)) {
    await Promise.all(range(8).map(() => other.ask("POST", `${mail}/messages`, { data })));
    const { messages } = await other.ask("POST", `${mail}/pops`, { count: 8 });
    await until("the handle to be dropped", () => other.heldBytes() === 0);
    expect((await other.ask("POST", `${mail}/acks`, { receipts: receiptsOf(messages) })).counted).not.toContain(false);
    await until("the handle to be dropped", () => other.heldBytes() === 0);
  }
  expect((await gateway.must("GET", `${path}/usage`)).producers).toBeLessThanOrEqual(2);
});

test("a tenant's states stay within its memory, and one that cannot fit harms no other queue", async () => {
  const tenantBytes = 200_000;
  const [{ mail, path, jobs }, other] = [await office(), await otherGateway({ tenantBytes })];
  await Promise.all(range(600).map((data) => jobs.push(data)));
  await Promise.all(range(600).map(() => jobs.pop()));
  await jobs.compact();
  expect(await other.ask("GET", mail)).toMatchObject({ code: "too_large", field: "bookkeeping" });
  for (const name of range(10)) {
    expect(await other.ask("PUT", `${path}/queues/q${name}`)).toMatchObject({ created: true });
    expect(other.heldBytes()).toSatisfy((bytes) => bytes > 0 && bytes < tenantBytes);
  }
});

test("a worker in plain Python drains a queue, and its failures reach the dead letter", async () => {
  const { name, mail, jobs, depth, ...tenant } = await office({ maxAttempts: 2 });
  const { token } = await tenant.token({ scopes: ["read", "append"] });
  for (const to of ["ada@x", "nobody", "zoë@x"]) await jobs.push({ to });
  const env = { WEFTLOG_URL: gateway.url, WEFTLOG_TOKEN: token, no_proxy: "*", PYTHONUTF8: "1" };
  const args = ["-S", join(ROOT, "examples/worker.py"), name, "mail", "--drain"];
  expect(await succeed(programPath("python3"), args, { env })).toBe("sent to ada@x\nsent to zoë@x\n");
  expect(await depth()).toMatchObject({ ...EMPTY, dead: 1 });
  const page = await gateway.must("GET", `${mail}/dead-letters`);
  const error = { name: "ValueError", message: "nobody is no address", stack: expect.stringContaining("in handle") };
  const failures = [1, 2].map((attempt) => ({ attempt, error }));
  expect(page.deadLetters).toMatchObject([{ data: { to: "nobody" }, attempts: 2, reason: error.message, failures }]);
  const { responses } = (await describedPaths(gateway))["/v1/tenants/{tenant}/queues/{name}/dead-letters"].get;
  expect(Value.Errors(responses[200].content["application/json"].schema, page)).toEqual([]);
});

test("a pop that waits fires a schedule, whose data keeps every digit, and schedules list in pages", async () => {
  const { path } = await gateway.tenant();
  const schedules = `${path}/queues/timed/schedules`;
  const body = '{ "data": 9007199254740993, "cron": "* * * * * *" }';
  const { nextAt } = (await gateway.ask("PUT", `${schedules}/a%2Fb`, { body })).body;
  const { text, body: popped } = await gateway.ask("POST", `${path}/queues/timed/pops`, { body: { waitMs: 30_000 } });
  expect(text).toContain('"data":9007199254740993');
  const { name, time, missedSince = time } = popped.messages[0].schedule;
  expect([name, missedSince]).toEqual(["a/b", nextAt]);

  await using client = await localClient(gateway.service, gateway.admin);
  const tenant = client.tenant(decodeURIComponent(path.split("/").at(-1)!));
  await queue(tenant, "timed").schedule("bytes", { cron: "@daily", data: Uint8Array.of(0, 255) });
  expect(await gateway.must("GET", `${schedules}?limit=1`)).toMatchObject({ schedules: [{ name }], next: name });
  expect((await gateway.must("GET", `${schedules}?after=a%2Fb`)).schedules).toMatchObject([{ dataBase64: "AP8=" }]);
  expectProblem(await gateway.ask("PUT", `${schedules}/bad`, { body: { cron: "nightly" } }), "invalid");
  expectProblem(await gateway.ask("DELETE", `${schedules}/bad`), "not_found");
});
