import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, expect, test } from "vitest";
import { localClient } from "../../../apps/gateway/socket/local-client.ts";
import type { Client } from "../../../packages/sdk/index.ts";
import { foldControl, initialState } from "../../../packages/sdk/libraries/membership/group-state.ts";
import { queue } from "../../../packages/sdk/libraries/queue/index.ts";
import { consumerGroup, processor } from "../../../packages/sdk/libraries/streams/index.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { until } from "../../../testbed/until.ts";
import { expectProblem, type Gateway, startGateway } from "../../http/gateway.ts";

/** Members stay live by their lease, and then count as stalled soon after. */
const SHORT = { leaseMs: 100, commitMs: 1 };
const hang = (_record: unknown, signal: AbortSignal) =>
  new Promise((_resolve, reject) => signal.addEventListener("abort", () => reject(signal.reason)));

let gateway: Gateway;
let client: Client;
beforeAll(async () => {
  gateway = await startGateway();
  client = await localClient(gateway.service, gateway.admin, { onWarning: () => {} });
  defer(() => client.close());
});

async function newBook(tenant: string, name: string = "orders") {
  const book = client.tenant(tenant).book(name);
  await book.tenant.create();
  await book.create();
  return book;
}

function running(observable) {
  const subscription = observable.subscribe({ error: () => {} });
  defer(() => subscription.unsubscribe());
}

const reaches = (handle, health: string) =>
  until(health, async () => {
    const description = await handle.describe();
    return description.health === health && description;
  });

test("lag with no members is stalled, and has the time of its oldest record, which is not read", async () => {
  const orders = await newBook("idle");
  const group = consumerGroup(orders, "billing", { partitions: 1 });
  await group.create();
  expect(await group.describe()).toEqual(expect.not.objectContaining({ since: expect.anything() }));
  expect((await group.describe()).health).toBe("caught_up");
  const { time } = await orders.append({ data: "x".repeat(100_000) });
  await orders.append({ data: 2 });
  expect(await group.describe()).toMatchObject({ health: "stalled", since: time, partitions: [{ since: time }] });
  expect((await orders.tenant.usage()).readBytes).toBeLessThan(10_000);
});

test("one key that hangs stalls a group, though its other keys go on", async () => {
  const orders = await newBook("hung");
  const group = consumerGroup(orders, "billing", SHORT);
  running(group.consume((record, signal) => record.key === "bad" && hang(record, signal)));
  const { time } = await orders.append({ key: "bad", data: 0 });
  const stalled = await until("a stall", async () => {
    await orders.append({ data: 1 });
    const description = await group.describe();
    return description.health === "stalled" && description.members.length === 1 && description;
  });
  expect(stalled.since).toBe(time);
});

test("a group that works through an old backlog is not stalled", async () => {
  const orders = await newBook("backlog");
  const { time } = await orders.append(Array.from({ length: 1000 }, () => ({ data: 1 })));
  const group = consumerGroup(orders, "billing", { ...SHORT, concurrency: 1 });
  await group.create();
  running(group.consume(() => sleep(20)));
  // Only a stall of this process would make it stalled, and then it recovers.
  await until("old lag that moves", async () => {
    const isOld = Date.now() - Date.parse(time) > 4 * SHORT.leaseMs;
    const { health, since } = await group.describe();
    return isOld && health === "working" && since === time;
  });
});

test("a partition that waits for its member's earlier records counts as moving", () => {
  const state = initialState({ partitions: 2, began: 0 });
  const commit = (n: number, ...cursors: number[]) => {
    const marks = cursors.map((cursor, partition): [number, number] => [partition, cursor]);
    foldControl(state, { type: "commit", member: "m", n, basis: 2, marks }, 100 + n, `t${n}`);
    return state.slots.map(({ movedAt }) => movedAt);
  };
  foldControl(state, { type: "beat", member: "m", name: "m", leaseMs: 100 }, 1, "t");
  foldControl(state, { type: "claim", member: "m", partitions: [0, 1] }, 2, "t");
  expect([commit(1, 5, 50), commit(2, 6, 50), commit(3, 6, 60)].join(" ")).toBe("t1,t1 t2,t2 t2,t2");
});

test.each([
  ["a book", (book) => consumerGroup(book, "g"), {}, true],
  ["a tenant", (book) => consumerGroup(book.tenant, "g"), {}, true],
  ["its tag", (book) => consumerGroup(book, "g", { tag: "a" }), {}, true],
  ["its tag, by that tag", (book) => consumerGroup(book, "g", { tag: "a" }), { tag: "a" }, true],
  ["its tag in a tenant", (book) => consumerGroup(book.tenant, "g", { tag: "a" }), {}, true],
  ["another tag", (book) => consumerGroup(book, "g", { tag: "b" }), {}, false],
])("a trim of unread records of %s shows just when it would fail a member", async (name, groupOf, trim, isMissed) => {
  const orders = await newBook(`trim ${name}`);
  await orders.trim({ through: (await orders.append({ tags: ["a"], data: 0 })).last });
  const group = groupOf(orders);
  await group.create();
  expect((await group.describe()).health).toBe("caught_up");
  await orders.trim({ through: (await orders.append({ tags: ["a"], data: 1 })).last, ...trim });
  expect(await group.describe()).toMatchObject({ health: isMissed ? "missed_records" : "caught_up", lag: 0 });
  await orders.append({ tags: ["a", "b"], data: 2 });
  const outcome = await new Promise((end) => group.consume(() => "handled").subscribe({ next: end, error: end }));
  expect(outcome).toEqual(isMissed ? expect.objectContaining({ code: "trimmed" }) : "handled");
  await group.close();
  await group.rewind({ since: "9999-01-01T00:00:00Z" });
  expect((await group.describe()).health).toBe("caught_up");
});

test("a processor whose step hangs is stalled, and has missed records once a trim passes it", async () => {
  const orders = await newBook("totals");
  const totals = processor(orders, "totals", { leaseMs: SHORT.leaseMs });
  let release!: () => void;
  const released = new Promise<void>((resolve) => (release = resolve));
  const { last } = await orders.append({ data: 1 });
  await new Promise<void>((started) => running(totals.run(() => (started(), released))));
  await reaches(totals, "stalled");
  await orders.trim({ through: last });
  expect(await totals.describe()).toMatchObject({ health: "missed_records", lag: 0 });
  release();
});

test("a service has the health of its worst tenant, and is rewound over HTTP", async () => {
  const [good, bad] = [await newBook("s-good", "usage"), await newBook("s-bad", "usage")];
  const all = client.allTenants({ prefix: "s-" }).book("usage");
  const service = consumerGroup(all, "billing", { ...SHORT, retry: { attempts: 1 } });
  await service.create();
  expect((await service.describe()).health).toBe("caught_up");
  await good.append([{ data: "fine" }, { data: "fine" }]);
  await bad.append({ data: "hang" });
  expect(await service.describe()).toMatchObject({ health: "stalled", members: [] });

  running(
    service.consume((record, signal) => {
      if (record.data === "throw") throw new RangeError("no");
      return record.data === "hang" && hang(record, signal);
    }),
  );
  await until("only the hung tenant", async () => {
    const { health, members, behind } = await service.describe();
    return health === "stalled" && members.length === 1 && behind.map(({ tenant }) => tenant).join() === "s-bad";
  });
  const path = "/v1/services/group/billing/rewind?book=usage&tenantPrefix=s-";
  const body = { since: "9999-01-01T00:00:00Z" };
  const reader = await gateway.must("POST", "/v1/tokens", { scopes: ["read"] });
  expectProblem(await gateway.ask("POST", path, { body, token: reader.token }), "forbidden");
  expectProblem(await gateway.ask("POST", path, { body: {} }), "invalid");
  expect(await gateway.must("POST", path, body)).toEqual({ tenants: 2 });
  await reaches(service, "caught_up");

  const { last } = await bad.append({ data: "throw" });
  expect((await reaches(service, "failing")).behind).toMatchObject([{ tenant: "s-bad", health: "failing" }]);
  await bad.trim({ through: last });
  await reaches(service, "missed_records");
});

test("a queue's service is stalled once jobs wait behind one that hangs", async () => {
  const { tenant } = await newBook("q-hung");
  const service = queue(client.allTenants({ prefix: "q-" }), "mail");
  let release!: () => void;
  const released = new Promise<void>((resolve) => (release = resolve));
  await queue(tenant, "mail").push(1);
  await new Promise<void>((started) => service.work(() => (started(), released), { concurrency: 1, leaseMs: 100 }));
  await reaches(service, "working");
  await queue(tenant, "mail").push(2);
  await until("a stall", async () => {
    const { health, members } = await service.describe();
    return health === "stalled" && members.length === 1;
  });
  release();
  await reaches(service, "caught_up");
  await service.close();
});

test("a queue's service is stalled by one job that hangs, though none waits", async () => {
  const { tenant } = await newBook("lone-hung");
  const service = queue(client.allTenants({ prefix: "lone-" }), "mail");
  let release!: () => void;
  const released = new Promise<void>((resolve) => (release = resolve));
  await queue(tenant, "mail").push(1);
  await new Promise<void>((started) => service.work(() => (started(), released), { leaseMs: 100 }));
  await until("a stall", async () => {
    await sleep(200);
    const { health, members } = await service.describe();
    return health === "stalled" && members.length === 1;
  });
  release();
  await service.close();
});
