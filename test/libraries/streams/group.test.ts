import { setImmediate as turn } from "node:timers/promises";
import { lastValueFrom, take, toArray } from "rxjs";
import { beforeAll, beforeEach, expect, test } from "vitest";
import { open } from "../../../apps/embedded/index.ts";
import { type Book, type Client, JsonText, type Tenant } from "../../../packages/sdk/index.ts";
import { consumerGroup, listGroups } from "../../../packages/sdk/libraries/streams/index.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { scratchDir } from "../../../testbed/scratch.ts";
import { until } from "../../../testbed/until.ts";
import { ascending, caughtUp, ENDLESS_LEASE, fill, gate, range, spread, watch } from "./grouping.ts";

let client: Client;
let tenant: Tenant;
let book: Book<number>;
let tenants = 0;

beforeAll(async () => {
  client = await open({ data: scratchDir() });
  defer(() => client.close());
});

beforeEach(async () => {
  tenant = client.tenant(`t${tenants++}`);
  await tenant.create();
  book = tenant.book("orders");
  await book.create();
});

const billing = (options = {}) => consumerGroup(book, "billing", { ...ENDLESS_LEASE, ...options });
const dataOf = ({ data }: { data: unknown }) => data as number;

async function all<Item>(items: AsyncIterable<Item>) {
  const list = [];
  for await (const item of items) list.push(item);
  return list;
}

test("a key's records run in order, and different keys side by side up to the limit", async () => {
  await fill(book, range(700), 7);
  const running = new Set<string>();
  let most = 0;
  const results = billing({ concurrency: 4 }).consume(async ({ key, data }) => {
    expect(running.has(key!)).toBe(false);
    most = Math.max(most, running.add(key!).size);
    for (let turns = 0; turns < data % 3; turns++) await turn();
    running.delete(key!);
    return data;
  });
  const seen = await lastValueFrom(results.pipe(take(700), toArray()));
  for (const key of range(7))
    expect(seen.filter((n) => n % 7 === key)).toEqual(range(700).filter((n) => n % 7 === key));
  expect(most).toBe(4);
});

test("members come and go with the fewest moves, and each record is handled once", async () => {
  const seen: number[] = [];
  const join = () => watch(billing().consume(async ({ data }) => void (await turn(), seen.push(data))));
  let appended = 0;
  const more = () => fill(book, range(500, 500 * appended++));
  const moved = (from: unknown[], to: unknown[]) => from.filter((owner, at) => owner !== to[at]).length;
  const first = join();
  await more();
  const one = await spread(billing(), [16]);
  await more().then(join);
  const two = await spread(billing(), [8, 8]);
  await more().then(join);
  const three = await spread(billing(), [5, 5, 6]);
  await more().then(first.stop);
  const last = await spread(billing(), [8, 8]);
  await caughtUp(billing());
  expect([moved(one, two), moved(two, three), moved(three, last)]).toEqual([8, 5, 6]);
  expect(ascending(seen)).toEqual(range(2000));
});

test("a partition that is taken away and given back in mid-page resumes from its cursor", async () => {
  await fill(book, range(400));
  const seen: number[] = [];
  const held = gate();
  const handler = async ({ data }: { data: number }) => void (data >= 100 && (await held.opened), seen.push(data));
  watch(billing().consume(handler));
  await until("the first records", () => seen.length === 100);
  const visitor = billing();
  watch(visitor.consume(handler));
  await spread(billing(), [0, 16]);
  await visitor.close();
  held.open();
  await caughtUp(billing());
  expect(ascending(seen)).toEqual(range(400));
});

test("the cursor waits for a stuck record, reading stops, and the next owner repeats nothing else", async () => {
  const { first } = await fill(book, range(4000), 2);
  const group = billing({ partitions: 1 });
  const stuck = watch(
    group.consume(async ({ data }, signal) => {
      if (data === 10) await new Promise((_, reject) => signal.addEventListener("abort", reject));
      return data;
    }),
  );
  // A thousand records of the stuck key wait behind it, so the other key gets as far as 2009.
  await until("the look-ahead to be used up", () => stuck.seen.includes(2009));
  await until("a commit", async () => (await group.describe()).partitions[0]!.cursor === first + 9);
  await group.close();
  expect(Math.max(...stuck.seen)).toBe(2009);
  const next = watch(group.consume(dataOf));
  await caughtUp(group);
  expect(ascending([...stuck.seen, ...next.seen])).toEqual(range(4000));
});

test("timers, and so heartbeats, run while handlers that never wait work through a backlog", async () => {
  await fill(book, range(200));
  let hasFired = false;
  const results = billing().consume(async ({ data }) => {
    if (data === 0) setTimeout(() => (hasFired = true));
    for (const end = performance.now() + 0.5; performance.now() < end;);
    return hasFired;
  });
  expect(await lastValueFrom(results.pipe(take(200)))).toBe(true);
});

test("a failing record is retried, and then stops the member short of it", async () => {
  await fill(book, range(5), 1);
  const failure = new Error("no funds");
  const calls: number[] = [];
  const group = billing({ retry: { attempts: 3, backoffMs: 1 } });
  const member = watch(
    group.consume(({ data }) => {
      if (calls.push(data) === 2 || data === 3) throw failure;
    }),
  );
  expect(await member.ended).toBe(failure);
  expect(calls).toEqual([0, 1, 1, 2, 3, 3, 3]);
  expect(await group.describe()).toMatchObject({ lag: 2, members: [] });
});

test("a handler that never ends holds back neither another's failure nor a rewind", async () => {
  const { first } = await fill(book, range(3));
  const { opened } = gate();
  const options = { leaseMs: 300, retry: { attempts: 1 } };
  const failing = billing(options).consume(({ data }) => (data === 0 ? opened : Promise.reject(new Error("no"))));
  expect(await watch(failing).ended).toMatchObject({ message: "no" });

  const group = billing(options);
  let isStuck = false;
  const { seen } = watch(group.consume(({ data }) => (data === 0 ? ((isStuck = true), opened) : data)));
  await until("the stuck handler", () => isStuck);
  await group.rewind({ after: first });
  await fill(book, [50]);
  await until("the stuck key's next record", () => seen.includes(50));
});

test("a dead letter keeps the record's bytes and labels, and a tenant's group passes over its own", async () => {
  const labels = { key: "k", tags: ["a", "b"], headers: { trace: "7" } };
  const { first } = await tenant.append([
    { book: "orders", data: new JsonText('{"id": 9007199254740993}'), ...labels },
    { book: "orders", data: new Uint8Array([0, 255]), key: "k" },
  ]);
  const group = consumerGroup(tenant, "all", {
    ...ENDLESS_LEASE,
    retry: { attempts: 2, backoffMs: 0 },
    deadLetter: "dead",
  });
  const member = watch(group.consume(({ data }) => (data === "good" ? data : Promise.reject(new Error("bad")))));
  await until("the letters", async () => (await tenant.count()).count === 4);
  await tenant.append({ book: "orders", data: "good", key: "k" });
  await until("the good record", () => member.seen.length === 1);
  const [text, bytes, ...rest] = await all(tenant.book("dead").read());
  const cause = {
    "weftlog-book": "orders",
    "weftlog-seq": `${first}`,
    "weftlog-error": "Error: bad",
    "weftlog-attempts": "2",
  };
  expect(text).toMatchObject({ ...labels, headers: { trace: "7", ...cause } });
  expect(new TextDecoder().decode(text!.raw)).toBe('{"id": 9007199254740993}');
  expect([bytes!.data, rest]).toEqual([new Uint8Array([0, 255]), []]);
  expect((await tenant.book("dead").get()).retention).toEqual({});
});

test("a record that the codec refuses is a dead letter too", async () => {
  await tenant.append([1, 0, 2].map((n) => ({ book: "orders", key: "k", data: new Uint8Array(n) })));
  const codec = { encode: () => new Uint8Array(), decode: (bytes: Uint8Array) => bytes[0]!.toFixed() + bytes.length };
  const group = consumerGroup(tenant.book("orders", { codec }), "g", { retry: { attempts: 1 }, deadLetter: "dead" });
  expect(await lastValueFrom(group.consume(dataOf).pipe(take(2), toArray()))).toEqual(["01", "02"]);
  expect(await all(tenant.book("dead").read())).toMatchObject([{ data: new Uint8Array() }]);
});

test.each(["book", "tenant"])("a trim past a stopped group over a %s names the floor, until a rewind", async (over) => {
  const old = await fill(book, range(5));
  await book.trim({ through: old.last });
  const group = consumerGroup(over === "book" ? (book as Book) : tenant, "billing", ENDLESS_LEASE);
  await fill(book, range(5, 5));
  expect(ascending(await lastValueFrom(group.consume(dataOf).pipe(take(5), toArray())))).toEqual(range(5, 5));
  await group.close();
  const { first } = await fill(book, range(5, 10));
  await book.trim({ through: first + 1 });
  for (const _ of range(2)) {
    const member = watch(group.consume(dataOf));
    expect(await member.ended).toMatchObject({ code: "trimmed", details: { floor: first + 1 } });
    expect(member.seen).toEqual([]);
  }
  await group.rewind({ after: 0 });
  expect(ascending(await lastValueFrom(group.consume(dataOf).pipe(take(3), toArray())))).toEqual([12, 13, 14]);
});

test("a rewind by seq or time moves members that are running", async () => {
  const early = await fill(book, range(100));
  const group = billing();
  const seen: number[] = [];
  for (const _ of range(2)) watch(group.consume(({ data }) => seen.push(data)));
  await spread(group, [8, 8]);
  await until("a later time", () => Date.now() > Date.parse(early.time) + 1);
  const late = await fill(book, range(100, 100));
  await caughtUp(group);
  for (const [to, expected] of [
    [{ after: early.first + 49 }, range(150, 50)],
    [{ since: late.time }, range(100, 100)],
    [{ since: "2999-01-01" }, []],
  ] as const) {
    seen.length = 0;
    await group.rewind(to);
    await caughtUp(group);
    expect(ascending(seen)).toEqual(expected);
  }
  await expect(group.rewind({ after: 2 ** 50 })).rejects.toMatchObject({ code: "stale_cursor" });
  await expect(group.rewind({})).rejects.toMatchObject({ code: "invalid" });
});

test("settings are fixed at creation, and a handle that names none takes them", async () => {
  await book.append(range(6).map((n) => ({ data: n, tags: [n % 2 ? "odd" : "even"] })));
  await billing({ tag: "odd", partitions: 3 }).create();
  expect(await billing().describe()).toMatchObject({ name: "billing", book: "orders", tags: ["odd"], lag: 3 });
  expect(ascending(await lastValueFrom(billing().consume(dataOf).pipe(take(3), toArray())))).toEqual([1, 3, 5]);
  for (const [field, value] of [
    ["partitions", 4],
    ["tag", "even"],
  ] as const) {
    expect(await watch(billing({ [field]: value }).consume(dataOf)).ended).toMatchObject({ details: { field } });
  }
  const sameName = consumerGroup(tenant, "billing", { bookPrefix: "orders" });
  await expect(sameName.create()).rejects.toMatchObject({ details: { field: "name" } });
  await billing({ partitions: 4 }).delete();
  await billing({ partitions: 4 }).create();
  expect((await billing().describe()).partitions).toHaveLength(4);
});

test.each([
  { lease: 1 },
  { leaseMs: 0 },
  { leaseMs: 2 ** 31 },
  { partitions: 1025 },
  { concurrency: 0 },
  { tag: [] },
  { retry: { tries: 1 } },
  { deadLetter: "orders" },
  { bookPrefix: "o" },
])("%j is refused", (options) => expect(() => billing(options)).toThrow(expect.objectContaining({ code: "invalid" })));

test("a missing or deleted book or group is not_found", async () => {
  const notFound = { code: "not_found" };
  expect(await watch(consumerGroup(tenant.book("typo"), "g").consume(dataOf)).ended).toMatchObject(notFound);
  await expect(billing().describe()).rejects.toMatchObject(notFound);
  await expect(billing().rewind({ after: 0 })).rejects.toMatchObject(notFound);
  for (const remove of [() => billing().delete(), () => book.delete()]) {
    const member = watch(billing().consume(dataOf));
    await spread(billing(), [16]);
    await remove();
    expect(await member.ended).toMatchObject(notFound);
    expect(await all(listGroups(tenant))).toEqual([]);
  }
});

test("names cannot collide", async () => {
  const names = ["a", "a/b", "a/$group/b", "a/%24group/b", "$", "__proto__"];
  for (const name of names) await consumerGroup(book, name).create();
  await consumerGroup(tenant, "a").create();
  await consumerGroup(book, "a").delete();
  expect((await all(listGroups(book))).map(({ name }) => name).sort()).toEqual(names.slice(1).sort());
  expect(await all(listGroups(tenant, { limit: 1 }))).toMatchObject([{ name: "a", bookPrefix: "", partitions: 16 }]);
});

test("the control book is trimmed behind snapshots, and a newer format is refused", async () => {
  const group = billing({ leaseMs: 400 });
  const member = watch(group.consume(dataOf));
  await spread(group, [16]);
  const control = tenant.book("orders/$group/billing");
  const filler = { data: { format: 1, id: (await control.get()).metadata!.id, type: "leave", member: "nobody" } };
  let count = 0;
  await until("a trim", async () => {
    await Promise.all([fill(book, [count++]), control.append(range(100).map(() => filler))]);
    return (await control.get()).floor > 0;
  });
  await group.close();
  const next = watch(billing().consume(dataOf));
  await fill(book, [count++]);
  await caughtUp(group);
  expect(ascending([...member.seen, ...next.seen])).toEqual(range(count));
  await control.append({ data: { format: 3 } });
  expect(String(await next.ended)).toMatch(/has format 3.*upgrade/);
});
