import { existsSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { readChanges } from "../../packages/sdk/internal.ts";
import { store } from "../../packages/sdk/libraries/store/index.ts";
import { consumerGroup } from "../../packages/sdk/libraries/streams/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { startCluster } from "../../testbed/cluster.ts";
import { until } from "../../testbed/until.ts";
import { collect, dataOf, range } from "../client/records.ts";
import { Load } from "./load.ts";

let cluster;
/** One for each gateway. They index all logs, only "main", and only "second". */
let clients;
/** A service token that is older than the second log. */
let early;

beforeAll(async () => {
  cluster = await startCluster({ policy: "replace" });
  for (const logs of ["main", "second"]) await cluster.add("gateway", { args: ["--logs", logs] });
  await cluster.ready();
  early = await (await cluster.connect()).tokens.create({ tenantPrefix: "early-" });
  const load = await Load.start(cluster);
  await (await cluster.connect()).logs.add("second");
  await load.finishAndVerify();
  await cluster.ready();
  clients = await Promise.all(cluster.urls.map((url) => cluster.connect({ url })));
  for (const client of clients) await until("both logs' shards", async () => (await client.shards.list()).length === 2);
});

/** A new tenant's book, through each gateway. */
async function booksOn(log, name) {
  const tenant = clients[2].tenant(`${name}-${log}`);
  await tenant.create({ log });
  await tenant.book("book").create();
  return { tenant, books: clients.map((client) => client.tenant(tenant.name).book("book")) };
}

async function adminGet(url, route) {
  return (await fetch(`${url}/v1/${route}`, { headers: { authorization: `Bearer ${cluster.token}` } })).json();
}

test("a log that was added under load has a leader and a shard, as every gateway says", async () => {
  for (const client of clients) {
    const { logs, shards } = await client.status();
    expect(logs).toMatchObject(["main", "second"].map((name) => ({ name, leader: "orderer-1" })));
    expect(shards).toMatchObject(["main", "second"].map((log) => ({ log, state: "active" })));
    expect(await client.logs.add("second")).toMatchObject({ created: false });
  }
});

test("a gateway keeps an index only of the logs that it is told to", () => {
  const indexesOf = ({ data }) => [0, 1].filter((log) => existsSync(join(data, "index", `${log}.mdb`)));
  expect(cluster.all("gateway").map(indexesOf)).toEqual([[0, 1], [0], [1]]);
});

test("each gateway's metrics have a service's lag on both logs, whichever it indexes", async () => {
  for (const log of ["main", "second"]) await (await booksOn(log, "watched")).books[0].append({ data: 1 });
  await consumerGroup(clients[0].allTenants({ prefix: "watched-" }).book("book"), "billing").create();
  const headers = { authorization: `Bearer ${cluster.token}` };
  const lag = 'weftlog_service_lag{kind="group",name="billing",book="book",tenant_prefix="watched-"} 2\n';
  const hasLag = async (url) => (await (await fetch(`${url}/metrics`, { headers })).text()).includes(lag);
  await Promise.all(cluster.urls.map((url) => until(`the lag at ${url}`, () => hasLag(url), undefined, 100)));
});

test("each gateway ranks the tenants of both logs, and sums all gateways' history", async () => {
  for (const [log, books] of [
    ["main", 4],
    ["second", 2],
  ]) {
    const ranked = await booksOn(log, "ranked");
    await ranked.tenant.update({ quota: { books } });
    await ranked.books[log === "main" ? 1 : 2].append({ data: 1 });
  }
  for (const url of cluster.urls) {
    const { tenants, total } = await adminGet(url, "usage?search=ranked&sort=quota");
    expect([total, ...tenants.map(({ name }) => name)]).toEqual([2, "ranked-second", "ranked-main"]);
    expect((await adminGet(url, "activity/history")).tenants).toEqual(
      expect.arrayContaining(["ranked-main", "ranked-second"]),
    );
  }
});

test("tenants are spread over the logs, or put on one by name", async () => {
  const spread = await Promise.all(range(16).map((n) => clients[n % 3].tenant(`spread-${n}`).create()));
  expect(new Set(spread.map(({ log }) => log))).toEqual(new Set(["main", "second"]));
  const named = await Promise.all(range(6).map((n) => clients[n % 3].tenant(`named-${n}`).create({ log: "second" })));
  expect(new Set(named.map(({ log }) => log))).toEqual(new Set(["second"]));
  for (const client of clients) expect(await collect(client.tenants({ prefix: "spread-" }))).toHaveLength(16);
  await expect(clients[2].tenant("lost").create({ log: "third" })).rejects.toMatchObject({ code: "invalid" });
});

test.each(["main", "second"])("a read of %s sees what any gateway has just answered", async (log) => {
  const { books } = await booksOn(log, "reads");
  for (const data of range(18)) {
    const { last } = await books[data % 3].append({ data });
    const consistency = data < 9 ? { position: last } : { linearizable: true };
    const seen = await Promise.all(books.map((book) => book.readPrev(consistency)));
    expect(seen).toMatchObject(books.map(() => ({ seq: last, data })));
  }
  for (const book of books)
    await expect(book.tail({ position: 2 ** 40 })).rejects.toMatchObject({ code: "stale_cursor" });
});

test("a gateway that has fallen behind catches up before it answers", async () => {
  const { books } = await booksOn("main", "behind");
  for (const consistency of [(last) => ({ position: last }), () => ({ linearizable: true })]) {
    const behind = cluster.member("gateway-2");
    behind.freeze();
    const { last } = await books[0].append({ data: 0 }).catch((error) => {
      behind.thaw();
      throw error;
    });
    const tail = books[1].tail(consistency(last));
    behind.thaw();
    expect(await tail).toMatchObject({ last });
  }
});

test.each(["main", "second"])("on %s, one of the writers that race through all gateways wins", async (log) => {
  const { books } = await booksOn(log, "race");
  const tries = await Promise.allSettled(books.map((book, data) => book.append({ data }, { unless: [{ after: 0 }] })));
  expect(tries.flatMap(({ reason }) => reason?.code ?? [])).toEqual(["condition_failed", "condition_failed"]);
  const winner = tries.findIndex(({ status }) => status === "fulfilled");
  for (const book of books) expect(await dataOf(book.read({ linearizable: true }))).toEqual([winner]);
});

test("a store's transactions through all gateways stay serializable while it is compacted", async () => {
  const { tenant } = await booksOn("second", "store");
  const stores = clients.map((client) => store<number>(client.tenant(tenant.name), "counts"));
  // Each reads both keys and writes one, so write skew would give a number twice.
  const next = async (tx, key) => {
    const number = Math.max((await tx.get("k0")) ?? 0, (await tx.get("k1")) ?? 0) + 1;
    tx.set(key, number);
    return number;
  };
  const numbers = [];
  const work = async (counts, at) => {
    for (const round of range(4)) {
      const number = await counts.transaction((tx) => next(tx, `k${(at + round) % 2}`));
      numbers.push(number);
      const seen = await stores[(at + 1) % 3].getMany(["k0", "k1"]);
      expect(Math.max(seen[0] ?? 0, seen[1] ?? 0)).toBeGreaterThanOrEqual(number);
      await counts.compact();
    }
  };
  await Promise.all(stores.map(work));
  expect(numbers.sort((a, b) => a - b)).toEqual(range(12).map((n) => n + 1));
});

test.each(["main", "second"])("a token of %s works at once on every gateway, until it is revoked", async (log) => {
  const { tenant, books } = await booksOn(log, "tokens");
  await books[0].append({ data: 0 });
  const { id, token } = await tenant.tokens.create();
  const [delivered, ends] = [[], []];
  for (const url of cluster.urls) {
    const book = (await cluster.connect({ url, token })).tenant(tenant.name).book("book");
    book.observe({}).subscribe({ next: ({ data }) => delivered.push(data), error: ({ code }) => ends.push(code) });
  }
  await until("each subscriber's record", () => delivered.length === 3);
  await tenant.tokens.delete(id);
  await until("the subscriptions to end", () => ends.length === 3);
  expect(new Set(ends)).toEqual(new Set(["unauthenticated"]));
  for (const url of cluster.urls) {
    await expect(cluster.connect({ url, token })).rejects.toMatchObject({ code: "unauthenticated" });
  }
});

test("a service token reaches both logs through every gateway, one added later too, until it is revoked", async () => {
  const late = await clients[2].tokens.create({ tenantPrefix: "late-" });
  for (const [name, { id, token }] of Object.entries({ early, late })) {
    const tenants = [(await booksOn("main", name)).tenant.name, (await booksOn("second", name)).tenant.name];
    const services = await Promise.all(cluster.urls.map((url) => cluster.connect({ url, token })));
    const shared = services.map((service) => service.tenant("$services").book(`q/$queue/$tenants/${name}-`));
    await Promise.all(shared.map((book) => book.create()));
    const books = [...shared, ...services.flatMap((each) => tenants.map((tenant) => each.tenant(tenant).book("book")))];
    const [delivered, ends] = [[], []];
    for (const book of books) {
      book.observe({}).subscribe({ next: ({ data }) => delivered.push(data), error: ({ code }) => ends.push(code) });
      await book.append({ data: 0 });
    }
    await until("each subscriber's three records", () => delivered.length === 3 * books.length);
    for (const service of services) {
      expect((await collect(service.tenants())).map((tenant) => tenant.name)).toEqual(tenants);
      await expect(service.tenant("absent").get()).rejects.toMatchObject({ code: "forbidden" });
    }
    await clients[1].tokens.delete(id);
    await until("the subscriptions to end", () => ends.length === books.length);
    const appends = await Promise.allSettled(books.map((book) => book.append({ data: 1 })));
    expect(new Set([...ends, ...appends.map(({ reason }) => reason?.code)])).toEqual(new Set(["unauthenticated"]));
  }
});

test("a name that passes to a tenant on another log is followed by every gateway", async () => {
  const { tenant, books } = await booksOn("main", "moved");
  for (const book of books) await book.append({ data: "old" });
  await clients[0].tenant(tenant.name).delete();
  await clients[0].tenant(tenant.name).create({ log: "second" });
  await books[0].create();
  await books[0].append({ data: "new" });
  for (const url of cluster.urls) {
    const client = await cluster.connect({ url });
    expect(await dataOf(client.tenant(tenant.name).book("book").read())).toEqual(["new"]);
  }
});

test("latest and auxiliary data work on a forwarded log, and clearing reaches every gateway", async () => {
  const { books } = await booksOn("second", "views");
  const { last } = await books[0].append({ data: 1, tags: ["t"] });
  for (const book of books) {
    const latest = async () => (await book.latest({ tags: ["t", "none"], aux: "view", linearizable: true })).records;
    await book.setAux(last, "view", { total: 1 });
    expect((await latest()).map((record) => record?.aux)).toEqual([{ total: 1 }, undefined]);
    await books[0].tenant.clearAux();
    expect((await latest())[0].aux).toBeUndefined();
  }
});

test("defaults reach every log, and a tenant's rate and subscriptions are shared among the gateways", async () => {
  const RATE = 2000;
  const { tenant, books } = await booksOn("second", "quota");
  await clients[1].updateDefaults({ quota: { appendRecordsPerSecond: RATE, subscriptions: 1 } });
  defer(() => clients[0].updateDefaults({ quota: null }));
  for (const client of clients) expect((await client.tenant(tenant.name).usage()).quota.subscriptions).toBe(1);

  // The second gateway forwards to one of the others. A starved machine only makes this take longer.
  const startMs = performance.now();
  const records = range(20).map((data) => ({ data }));
  const send = async (book) => {
    for (let sent = 0; sent < 60; sent += 4) await Promise.all(range(4).map(() => book.append(records)));
  };
  await Promise.all(books.map(send));
  const errorSeconds = 2 * 0.4;
  expect((performance.now() - startMs) / 1000).toBeGreaterThan(3600 / RATE - errorSeconds);
  for (const client of clients) expect((await client.tenant(tenant.name).usage()).appendedRecords).toBe(3600);

  const subscription = books[1].observe().subscribe();
  const counted = (count) => async () => {
    const usages = await Promise.all(clients.map((client) => client.tenant(tenant.name).usage()));
    return usages.every(({ subscriptions }) => subscriptions === count);
  };
  await until("every gateway to count the subscription", counted(1));
  for (const book of books) {
    await expect(collect(book.read({ follow: true }))).rejects.toMatchObject({ details: { field: "subscriptions" } });
  }
  subscription.unsubscribe();
  await until("every gateway to hear of its end", counted(0));
});

test.each(["main", "second"])("every gateway reads, follows and feeds %s across its tenants", async (log) => {
  const prefix = `across-${log}-`;
  const [one, two] = [await booksOn(log, `${prefix}1`), await booksOn(log, `${prefix}2`)];
  const elsewhere = await booksOn(log === "main" ? "second" : "main", `${prefix}3`);
  const handles = clients.map((client) => client.allTenants({ prefix, log }));
  const following = handles.map((all) => dataOf(all.read({ follow: true, limit: 3 })));
  const feeds = handles.map((all) => readChanges(all, { log, after: 0, streams: [{}], waitMs: 60_000 }));
  await elsewhere.books[0].append({ data: "elsewhere" });
  await two.books[0].append({ data: 0 });
  for (const { tenants } of await Promise.all(feeds)) expect(tenants).toMatchObject([{ name: two.tenant.name }]);
  await one.books[1].append({ data: 1 });
  await two.books[2].append({ data: 2 });
  for (const [at, all] of handles.entries()) {
    expect([await dataOf(all.read()), await following[at]]).toEqual([range(3), range(3)]);
    expect((await all.access()).logs).toEqual(["main", "second"]);
    await expect(clients[at].allTenants().page()).rejects.toThrow(/log is needed.*main, second/);
  }
});

test("requests are forwarded to another gateway when the one that answered them is killed", async () => {
  const { books } = await booksOn("second", "failover");
  for (const [round, name] of ["gateway-1", "gateway-3"].entries()) {
    const appends = range(50).map((n) => books[1].append({ data: 50 * round + n }));
    await cluster.member(name).kill();
    await Promise.all(appends);
    await cluster.member(name).restart();
    await cluster.member(name).ready();
  }
  expect(await dataOf(books[1].read())).toEqual(range(100));
});

test("a service token that was revoked while no gateway indexed a log ends there once one is back", async () => {
  const indexer = cluster.member("gateway-3");
  // A process that an earlier test restarted has ended with that test.
  await Promise.all([cluster.member("gateway-1").kill(), indexer.restart().then(() => indexer.ready())]);
  const tenant = await clients[1].tenant("missed").create({ log: "second" });
  const { id, token } = await clients[1].tokens.create();
  await indexer.kill();
  expect(await adminGet(cluster.member("gateway-2").url, "usage?search=ranked")).toMatchObject({
    tenants: [{ name: "ranked-main" }],
    absent: ["second"],
  });
  await expect(clients[1].tokens.delete(id)).rejects.toMatchObject({ code: "outcome_unknown" });
  await expect(clients[1].tokens.get(id)).rejects.toMatchObject({ code: "not_found" });
  await expect(clients[1].tokens.delete(id)).rejects.toMatchObject({ code: "outcome_unknown" });
  await indexer.restart();
  await indexer.ready();
  // This gateway has only the second log's copy to go by, unless that lacks the token.
  const headers = { authorization: `Bearer ${token}` };
  const status = async () => (await fetch(`${indexer.url}/v1/tenants/${tenant.name}`, { headers })).status;
  await until("the token to be refused", async () => (await status()) === 401);
});
