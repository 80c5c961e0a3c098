import { lastValueFrom, take, toArray } from "rxjs";
import { beforeAll, beforeEach, expect, test } from "vitest";
import { type Book, connect, type ConnectOptions, type Tenant } from "../../../packages/sdk/index.ts";
import type { Assignment } from "../../../packages/sdk/libraries/membership/assignment.ts";
import { Control } from "../../../packages/sdk/libraries/membership/control.ts";
import { runMember } from "../../../packages/sdk/libraries/membership/member.ts";
import { consumerGroup } from "../../../packages/sdk/libraries/streams/index.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { startProxy } from "../../../testbed/proxy.ts";
import { type Server, startServer } from "../../../testbed/server.ts";
import { until } from "../../../testbed/until.ts";
import { ascending, caughtUp, ENDLESS_LEASE, fill, gate, range, spread, watch } from "./grouping.ts";

let server: Server;
let tenant: Tenant;
let book: Book<number>;
let tenants = 0;

beforeAll(async () => void (server = await startServer()));

beforeEach(async () => {
  tenant = (await dial()).tenant(`t${tenants++}`);
  await tenant.create();
  book = tenant.book("orders");
  await book.create();
});

async function dial(options: Partial<ConnectOptions> = {}) {
  const client = await connect({ url: server.url, token: server.token, ...options });
  defer(() => client.close());
  return client;
}

async function bookVia(options: Partial<ConnectOptions>) {
  return (await dial(options)).tenant(tenant.name).book<number>("orders");
}

/** A member whose commits the test makes itself. */
async function holdShare(source: Book<number>, leaseMs: number) {
  const shares: Assignment[] = [];
  const stop = new AbortController();
  const ended = runMember(new Control(source, "group", "billing", {}), { leaseMs, signal: stop.signal }, (share) => {
    shares.push(share);
    return new Promise((resolve) => share.leaving.addEventListener("abort", () => resolve()));
  });
  defer(() => (stop.abort(), ended));
  return until("a share", () => shares[0]);
}

const SHORT_LEASE = { leaseMs: 500, commitMs: 5 };
const dataOf = ({ data }: { data: number }) => data;

test("a member that unsubscribes from within and closes its client has handed over", async () => {
  await fill(book, range(10), 1);
  const client = await dial();
  const group = consumerGroup(client.tenant(tenant.name).book<number>("orders"), "billing", { leaseMs: 3_600_000 });
  expect(await lastValueFrom(group.consume(dataOf).pipe(take(3), toArray()))).toEqual([0, 1, 2]);
  await client.close();
  expect(await consumerGroup(book, "billing").describe()).toMatchObject({ members: [], lag: 7 });
});

test("a handler that runs for three leases keeps its partition", async () => {
  await fill(book, [0]);
  const leaseMs = 1500;
  const group = consumerGroup(book, "billing", { leaseMs, partitions: 1 });
  const slow = gate();
  let calls = 0;
  const handler = () => (calls++, slow.opened);
  watch(group.consume(handler));
  await until("the handler", () => calls === 1);
  watch(group.consume(handler));
  const startedAt = Date.now();
  await until("three leases of heartbeats", async () => {
    const { members } = await group.describe();
    return members.length === 2 && members.every(({ seenAt }) => Date.parse(seenAt) > startedAt + 3 * leaseMs);
  });
  slow.open();
  await caughtUp(group);
  expect(calls).toBe(1);
});

test("a member that lost its lease cannot commit", async () => {
  const proxy = await startProxy(server.url);
  const share = await holdShare(await bookVia({ url: proxy.url }), SHORT_LEASE.leaseMs);
  proxy.stall();
  const late = share.commit(share.cursors, { records: [{ book: "orders", data: -1 }] }).catch(() => "refused");
  await fill(book, range(10));
  const group = consumerGroup(book, "billing", SHORT_LEASE);
  watch(group.consume(dataOf));
  await caughtUp(group);
  proxy.resume();
  expect([await late, share.lost.aborted]).toEqual(["refused", true]);
  await spread(group, [8, 8]);
  expect((await book.count()).count).toBe(10);
});

test("a commit whose answer is lost for longer than retryMs is written once", async () => {
  const proxy = await startProxy(server.url);
  const share = await holdShare(await bookVia({ url: proxy.url, retryMs: 0 }), ENDLESS_LEASE.leaseMs);
  await share.commit(share.cursors, { records: [{ book: "orders", data: 1 }] });
  // A commit that moves no cursor first waits to read the last one, which a stall would keep from it.
  await share.settled(share.lost);
  proxy.stall("replies");
  const commit = share.commit(new Map(), { records: [{ book: "orders", data: 2 }] });
  await until("the append", async () => (await book.count()).count === 2);
  proxy.cut();
  proxy.resume();
  expect(await commit).toBe((await book.tail()).last + 1);
  expect((await book.count()).count).toBe(2);
});

test("a member that is cut off starts no handler past its lease, and is not described as alive", async () => {
  await fill(book, range(20), 1);
  const proxy = await startProxy(server.url);
  const held = gate();
  const started: number[] = [];
  const cutOff = consumerGroup(await bookVia({ url: proxy.url }), "billing", SHORT_LEASE);
  watch(cutOff.consume(({ data }) => (started.push(data), held.opened)));
  await until("the handler", () => started.length === 1);
  proxy.stall();
  const group = consumerGroup(book, "billing", SHORT_LEASE);
  await until("no member", async () => (await group.describe()).members.length === 0);
  held.open();
  const heir = watch(group.consume(dataOf));
  await caughtUp(group);
  expect([started, heir.seen]).toEqual([[0], range(20)]);
  proxy.resume();
});

test("a member that wakes to its successor's trim joins again", async () => {
  const proxy = await startProxy(server.url);
  const control = new Control(await bookVia({ url: proxy.url }), "group", "billing", {});
  const [stop, woken, shares] = [new AbortController(), gate(), [] as Assignment[]];
  const ended = runMember(control, { leaseMs: 500, signal: stop.signal }, async (share) => {
    if (shares.push(share) > 1) return stop.abort();
    proxy.stall();
    await woken.opened;
    await book.readNext({ after: share.began }).finally(() => proxy.resume());
    throw new Error("the read should have met the trim");
  });
  await until("a share", () => shares[0]);
  const { last } = await fill(book, range(10));
  const successor = consumerGroup(book, "billing", SHORT_LEASE);
  watch(successor.consume(dataOf));
  await caughtUp(successor);
  await book.trim({ through: last });
  woken.open();
  await ended;
  expect(shares).toHaveLength(2);
});

test("a token that reaches only some of a group's books cannot join it", async () => {
  await consumerGroup(tenant, "billing", { bookPrefix: "eu" }).create();
  const { token } = await tenant.tokens.create({ bookPrefix: "eu/" });
  const narrow = consumerGroup((await dial({ token })).tenant(tenant.name), "billing", { bookPrefix: "eu" });
  expect(await watch(narrow.consume(() => {})).ended).toMatchObject({ code: "forbidden" });
});

test("a token that can only read is told to get the consume scope", async () => {
  const { token } = await tenant.tokens.create({ scopes: ["read"] });
  await expect(consumerGroup(await bookVia({ token }), "billing").create()).rejects.toThrow('"consume" scope');
});

test("the consume scope is enough, within its prefix, until the token is revoked", async () => {
  await tenant.book("other").create();
  await tenant.append(["other", "orders"].map((name) => ({ book: name, data: name })));
  const { id, token } = await tenant.tokens.create({ scopes: ["consume"], bookPrefix: "ord" });
  const group = consumerGroup((await dial({ token })).tenant(tenant.name), "billing", ENDLESS_LEASE);
  const member = watch(group.consume(({ data }) => data));
  await spread(group, [16]);
  await caughtUp(consumerGroup(tenant, "billing", { bookPrefix: "ord" }));
  expect(member.seen).toEqual(["orders"]);
  await tenant.tokens.delete(id);
  expect(await member.ended).toMatchObject({ code: "unauthenticated" });
});

test("members outlast a restart that is longer than their lease and retryMs", async () => {
  const seen = new Set<number>();
  for (const _ of range(2)) {
    const group = consumerGroup(await bookVia({ retryMs: 0 }), "billing", SHORT_LEASE);
    watch(group.consume(({ data }) => seen.add(data)));
  }
  const group = consumerGroup(book, "billing");
  await spread(group, [8, 8]);
  await fill(book, range(200));
  await server.kill();
  await server.restart();
  await fill(book, range(200, 200));
  await spread(group, [8, 8]);
  await caughtUp(group);
  expect(ascending(seen)).toEqual(range(400));
});
