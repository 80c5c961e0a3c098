/** Times are only ever checked from below, which no starved machine can break. */
import { beforeAll, expect, test } from "vitest";
import { connect } from "../../packages/sdk/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { until } from "../../testbed/until.ts";
import { collect, dataOf, range } from "../client/records.ts";
import { EVENTS, eventsOf, expectProblem, MIB, startGateway } from "../http/gateway.ts";

let gateway;
let client;

beforeAll(async () => {
  gateway = await startGateway();
  client = await clientOf();
});

/** It gives up at once, so nothing here passes by being retried. */
async function clientOf(options = {}) {
  const made = await connect({ url: gateway.url, token: gateway.admin, retryMs: 0, ...options });
  defer(() => made.close());
  return made;
}

async function tenantWith(quota, through = client) {
  const http = await gateway.tenant();
  const tenant = through.tenant(http.name);
  await tenant.update({ quota });
  const lift = () => tenant.update({ quota: null });
  const holds = (bytes = 1) => until("frames to be held", async () => (await tenant.usage()).waitingBytes >= bytes);
  return { http, tenant, book: tenant.book("orders"), lift, holds };
}

async function secondsOf(work) {
  const startMs = performance.now();
  await work();
  return (performance.now() - startMs) / 1000;
}

test("of tenants on one connection, only the one that sends ten times its quota is slowed", async () => {
  const RATE = 100_000;
  const noisy = await tenantWith({ appendBytesPerSecond: RATE });
  const quiet = await tenantWith({});
  const flood = [];
  const startMs = performance.now();
  const timer = setInterval(() => {
    const due = (performance.now() - startMs) / 100;
    while (flood.length < due) flood.push(noisy.book.append({ data: [flood.length, "x".repeat(RATE)] }));
  }, 100);
  defer(() => clearInterval(timer));
  await noisy.holds(4 * RATE);
  await noisy.tenant.update({ quota: { appendBytesPerSecond: 1 } });
  clearInterval(timer);
  // What waits is now days' worth, so the quiet tenant gets through beside it or not at all.
  for (const data of range(10)) await quiet.book.append({ data });
  expect(await dataOf(quiet.book.read())).toEqual(range(10));
  const { appendedBytes } = await noisy.tenant.usage();
  expect(appendedBytes).toBeLessThan(RATE * (1 + (performance.now() - startMs) / 1000));
  await noisy.lift();
  await Promise.all(flood);
  expect((await dataOf(noisy.book.read())).map(([n]) => n)).toEqual(range(flood.length));
});

test("many tenants that are held back leave room in their connection's window", async () => {
  const held = await Promise.all(range(10).map(() => tenantWith({ appendBytesPerSecond: 1 })));
  const quiet = await tenantWith({});
  const data = new Uint8Array(MIB / 4);
  const floods = held.flatMap(({ book }) => range(16).map(() => book.append({ data })));
  for (const { holds } of held) await holds();
  await quiet.book.append(range(7).map(() => ({ data: new Uint8Array(MIB) })));
  const ends = Promise.allSettled(floods);
  await Promise.all(held.map(({ tenant }) => tenant.delete()));
  expect(new Set((await ends).map(({ reason }) => reason?.code))).toEqual(new Set(["not_found"]));
});

test("the SDK is slowed to the rate, in order, past its own deadlines, also for one append of more than a second's", async () => {
  const { book } = await tenantWith({ appendRecordsPerSecond: 1000 }, await clientOf({ silenceMs: 500 }));
  const appends = () => [book.append(range(1100).map((data) => ({ data }))), book.append({ data: 1100 })];
  expect(await secondsOf(() => Promise.all(appends()))).toBeGreaterThan(0.99);
  expect(await dataOf(book.read())).toEqual(range(1101));
});

test("a held tenant's frames shrink to a few milliseconds of its rate, and grow again once it is free", async () => {
  const { book, lift } = await tenantWith({ appendBytesPerSecond: MIB });
  const framesOfBurst = async () => {
    const before = gateway.tap.appends;
    await Promise.all(range(150).map(() => book.append({ data: new Uint8Array(1024) })));
    return gateway.tap.appends - before;
  };
  expect(await framesOfBurst()).toBe(1);
  // Too large for the bucket, so it is held on any machine.
  await book.append({ data: new Uint8Array(MIB / 8) });
  expect(await framesOfBurst()).toBe(10);
  await lift();
  await book.append({ data: 0 });
  expect(await framesOfBurst()).toBe(1);
});

test("HTTP is refused with the time to wait, and nothing is written", async () => {
  const { http, lift } = await tenantWith({ appendRecordsPerSecond: 1 });
  const { last } = await http.append(...range(100).map((data) => ({ data })));
  const refused = await gateway.ask("POST", http.records, { body: { records: [{ data: "more" }] } });
  expectProblem(refused, "quota_exceeded", { field: "appendRecordsPerSecond", limit: 1 });
  expect(Number(refused.headers.get("retry-after"))).toBeGreaterThan(50);
  expect(Number(refused.headers.get("weftlog-position"))).toBe(last);
  await lift();
  await http.append({ data: "more" });
});

test("a rate of 0 refuses the SDK too, whose given-up number then costs nothing", async () => {
  const { tenant, book } = await tenantWith({ appendRecordsPerSecond: 0 });
  await expect(book.append({ data: 0 })).rejects.toMatchObject({ code: "quota_exceeded", details: { limit: 0 } });
  await tenant.update({ quota: { appendRecordsPerSecond: 1 } });
  await book.append({ data: 1 });
  expect(await dataOf(book.read())).toEqual([1]);
});

test("a held frame is not written once its token is revoked", async () => {
  const { http, tenant, book, lift, holds } = await tenantWith({ appendBytesPerSecond: 1 });
  const { id, token } = await http.token();
  const own = (await clientOf({ token })).tenant(http.name).book("orders");
  const outcome = own.append({ data: "x".repeat(10_000) }).catch((error) => error.code);
  await holds();
  await tenant.tokens.delete(id);
  await lift();
  expect(await outcome).toBe("unauthenticated");
  expect(await dataOf(book.read())).toEqual([]);
});

test("a server stops although it holds frames, and says that they were not written", async () => {
  const stopping = await startGateway();
  const { name, path } = await stopping.tenant();
  await stopping.must("PATCH", path, { quota: { appendBytesPerSecond: 1 } });
  const book = (await clientOf({ url: stopping.url, token: stopping.admin })).tenant(name).book("orders");
  const outcome = book.append({ data: "x".repeat(10_000) }).catch((error) => error.code);
  await until("the frame to be held", async () => (await stopping.must("GET", `${path}/usage`)).waitingBytes > 0);
  await stopping.app.close();
  expect(await outcome).toBe("unavailable");
});

test("a library route's held frame is dropped when its caller leaves", async () => {
  const { http, tenant, holds } = await tenantWith({ appendBytesPerSecond: 1 });
  const leave = new AbortController();
  const reply = fetch(`${gateway.url}${http.path}/functions/app/work/invocations/1`, {
    method: "PUT",
    headers: { Authorization: `Bearer ${gateway.admin}`, "Content-Type": "application/json" },
    body: JSON.stringify({ input: "x".repeat(10_000) }),
    signal: leave.signal,
  });
  await holds();
  leave.abort();
  await expect(reply).rejects.toMatchObject({ name: "AbortError" });
  await until("the frame to be dropped", async () => (await tenant.usage()).waitingBytes === 0);
  expect(await tenant.usage()).toMatchObject({ appendedRecords: 0 });
});

test("bytes waiting refuse HTTP and slow the SDK", async () => {
  const { http, book } = await tenantWith({ waitingBytes: 1 });
  const post = (data) => gateway.ask("POST", http.records, { body: { records: [{ data }] } });
  const refused = await until("two appends to meet", async () => {
    return (await Promise.all(range(8).map(post))).find(({ status }) => status !== 200);
  });
  expectProblem(refused, "quota_exceeded", { field: "waitingBytes", limit: 1 });
  const appended = await Promise.all(range(8).map(() => book.append({ data: new Uint8Array(MIB / 4) })));
  expect(appended.map(({ last }) => last - appended[0].last)).toEqual(range(8));
});

test("reads, subscriptions and events are paced", async () => {
  const { http, tenant, book } = await tenantWith({ readBytesPerSecond: MIB });
  const { last } = await book.append(range(48).map(() => ({ data: "x".repeat(MIB / 128) })));
  const events = async () => {
    const stream = eventsOf(await gateway.send("GET", http.records, { headers: EVENTS }));
    while ((await stream.nextWithData()).id !== String(last));
  };
  const reads = [{}, { follow: true, before: last + 1 }].map((options) => async () => {
    expect(await collect(book.read(options))).toHaveLength(48);
  });
  // Of 1.125 MiB, the bucket and each reader's last page go without a wait.
  expect(await secondsOf(() => Promise.all([events, ...reads].map((read) => read())))).toBeGreaterThan(0.65);
  expect((await tenant.usage()).readBytes).toBeGreaterThan(1.125 * MIB);
});

test("readers who wait for their rate keep no other tenant's reads off the connection, and HTTP is refused", async () => {
  const slow = await tenantWith({ readBytesPerSecond: 1 });
  const quiet = await tenantWith({});
  for (const { book } of [slow, quiet]) await book.append({ data: "x".repeat(10_000) });
  await slow.book.readNext();
  const waiting = range(40).map(() => collect(slow.book.read()));
  expectProblem(await gateway.ask("GET", slow.http.records), "quota_exceeded", { field: "readBytesPerSecond" });
  expect(await collect(quiet.book.read())).toHaveLength(1);
  await slow.lift();
  expect((await Promise.all(waiting)).flat()).toHaveLength(40);
});

test("subscriptions are counted over the socket and events alike, and free their place when they end", async () => {
  const { http, tenant, book } = await tenantWith({ subscriptions: 2 });
  const counts = (count) => until(`${count}`, async () => (await tenant.usage()).subscriptions === count);
  const events = eventsOf(await gateway.send("GET", http.records, { headers: EVENTS }));
  const subscription = book.observe().subscribe();
  await counts(2);
  const details = { field: "subscriptions", limit: 2 };
  expectProblem(await gateway.ask("GET", http.records, { headers: EVENTS }), "quota_exceeded", details);
  await expect(collect(book.read({ follow: true }))).rejects.toMatchObject({ code: "quota_exceeded", details });
  subscription.unsubscribe();
  await events.leave();
  await counts(0);
});
