import { beforeAll, expect, test } from "vitest";
import { functions } from "../../packages/sdk/libraries/functions/index.ts";
import { queue } from "../../packages/sdk/libraries/queue/index.ts";
import { store } from "../../packages/sdk/libraries/store/index.ts";
import { consumerGroup, processor } from "../../packages/sdk/libraries/streams/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { startCluster } from "../../testbed/cluster.ts";
import { Random } from "../../testbed/random.ts";
import { until } from "../../testbed/until.ts";
import { collect, dataOf, range } from "../client/records.ts";
import { ask, filesWith, makeBook } from "../forgetting/disk.ts";

let cluster;
/** One for each gateway. They index both logs, and only "second". */
let clients;

beforeAll(async () => {
  cluster = await startCluster({ policy: "replace", args: { gateway: ["--erase-within", "8s"] } });
  await (await cluster.connect()).logs.add("second");
  await cluster.add("gateway", { args: ["--logs", "second"] });
  await cluster.ready();
  await cluster.until("both logs' shards", ({ shards }) => shards.length === 2);
  clients = await Promise.all(cluster.urls.map((url) => cluster.connect({ url })));
  await Promise.all(range(1000).map((n) => clients[0].tenant(`idle-${n}`).create()));
});

async function moveOver(tenant) {
  const log = (await tenant.get()).log === "main" ? "second" : "main";
  expect(await tenant.move({ log })).toMatchObject({ log });
}

/** Runs `step` again and again, until the tenant has moved this often and `step` has run once more. */
async function whileMoving(tenant, moves, step) {
  let [isMoving, count] = [true, 0];
  const moving = async () => {
    for (let left = moves; left > 0; left--) {
      const goal = count + 3;
      await until("work between two moves", () => count > goal || !isMoving);
      await moveOver(tenant);
    }
  };
  const working = async () => {
    while (isMoving) await step(count++);
    await step(count++);
  };
  await Promise.all([moving, working].map((each) => each().finally(() => (isMoving = false))));
  return count;
}

test("seqs, cursors, tokens, idempotency keys, settings, usage and the audit trail hold, through any gateway", async () => {
  const tenant = clients[0].tenant("acme");
  await tenant.create({ log: "main", quota: { books: 9 }, weight: 2 });
  const book = await makeBook(clients[0], "acme", "book", { metadata: { a: 1 }, retention: { seconds: 9000 } });
  const [{ token }, revoked] = [await tenant.tokens.create(), await tenant.tokens.create()];
  const owners = await Promise.all(cluster.urls.map((url) => cluster.connect({ url, token })));
  await book.append(range(5000).map((data) => ({ data, key: `k${data % 7}`, tags: [`t${data % 50}`] })));
  const keyed = await book.append({ data: "once" }, { idempotencyKey: "key" });
  const viewOf = async (client) => {
    const own = client.tenant("acme");
    const { readBytes: _read, subscriptions: _open, ...usage } = await own.usage();
    const { log: _log, ...settings } = await own.get();
    const [books, tokens] = [await collect(own.books()), await collect(own.tokens.list())];
    return { usage, settings, books, tokens, records: await collect(own.read()) };
  };
  const [before, events, { cursor }] = [
    await viewOf(owners[0]),
    await collect(tenant.audit()),
    await book.page({ after: keyed.last }),
  ];
  const moved = await ask({ url: cluster.urls[1], token: cluster.token }, "tenant", "move", "acme", "--log", "second");
  expect(moved).toMatchObject({ log: "second" });
  for (const owner of owners) expect(await viewOf(owner)).toEqual(before);
  expect(await collect(tenant.audit())).toMatchObject([{ action: "tenant.move" }, ...events]);
  await tenant.tokens.delete(revoked.id);
  const newer = await tenant.tokens.create();
  await moveOver(tenant);
  for (const [n, url] of cluster.urls.entries()) {
    await expect(cluster.connect({ url, token: revoked.token })).rejects.toMatchObject({ code: "unauthenticated" });
    await (await cluster.connect({ url, token: newer.token })).tenant("acme").book("book").append({ data: n });
    const own = owners[n].tenant("acme").book("book");
    expect(await own.append({ data: "once" }, { idempotencyKey: "key" })).toEqual(keyed);
    expect(await dataOf(own.read({ after: cursor }))).toEqual(range(n + 1));
  }
  await expect(tenant.move({ log: "absent" })).rejects.toMatchObject({ code: "invalid" });
  await tenant.delete();
  await makeBook(clients[0], "acme", "book");
  await expect(owners[1].tenant("acme").book("book").get()).rejects.toMatchObject({ code: "unauthenticated" });
});

test("a tenant that is changed at random while it moves ends up like its twin that stays", async () => {
  const [tenants, random] = [["restless", "twin"].map((name) => clients[0].tenant(name)), new Random(1)];
  for (const tenant of tenants) await tenant.create();
  const lastOf = async (book, back) =>
    (await book.page({ direction: "backward", limit: back })).records.at(-1)?.seq ?? 0;
  await whileMoving(tenants[0], 6, async (n) => {
    const [name, tag, back] = [`b${random.integer(0, 2)}`, `t${random.integer(0, 3)}`, random.integer(1, 9)];
    const records = range(random.integer(1, 30)).map((m) => ({
      data: [n, m],
      key: `k${m % 4}`,
      tags: [`t${m % 4}`, `t${4 + (m % 2)}`].slice(0, m % 3),
    }));
    const change = random.pick([
      (book) => book.append(records),
      (book) => book.append(records),
      async (book) => book.append(records, { unless: [{ after: await lastOf(book, back) }] }),
      async (book) => book.trim({ through: await lastOf(book, 4 * back) }),
      async (book) => book.trim({ through: await lastOf(book, back), tag }),
      (book) => book.erase({ tag }),
      (book) => book.update({ metadata: { n } }),
      (book) => (back < 4 ? book.delete() : book.erase({ key: "k1" })),
    ]);
    const outcomeIn = async (tenant) => {
      await tenant.book(name).create();
      return change(tenant.book(name)).then(
        () => "done",
        ({ code }) => code,
      );
    };
    const [moving, staying] = await Promise.all(tenants.map(outcomeIn));
    expect(moving, `step ${n}`).toBe(staying);
  });
  const viewOf = async (tenant) => ({
    books: (await collect(tenant.books())).map(({ name, metadata }) => ({ name, metadata })),
    records: await dataOf(tenant.read()),
    tagged: await Promise.all(range(6).map((n) => dataOf(tenant.read({ tag: `t${n}` })))),
    appended: (await tenant.usage()).appendedRecords,
  });
  expect(await viewOf(tenants[0])).toEqual(await viewOf(tenants[1]));
});

test.each(["its own handles", "services across tenants"])(
  "the libraries go on through moves, with %s",
  async (kind) => {
    const name = `shop-${kind.length}`;
    const book = await makeBook(clients[0], name, "orders");
    const { token } = await (kind === "its own handles"
      ? book.tenant.tokens.create()
      : clients[0].tokens.create({ tenantPrefix: name }));
    const client = await cluster.connect({ url: cluster.urls[1], token });
    const [tenant, source] = [book.tenant, kind === "its own handles" ? client.tenant(name) : client.allTenants()];
    await tenant.book("sums").create();
    const [handled, jobs, errors] = [new Set(), new Set(), []];
    const members = [
      consumerGroup(source.book("orders"), "group", { tag: "order" }).consume(({ data }) => void handled.add(data)),
      processor(source.book("orders"), "sum").run(({ data }, step) => {
        step.state.set((step.state.get() ?? 0) + 1);
        step.emit({ book: "sums", data: [data, step.state.get()] });
      }),
    ].map((member) => member.subscribe({ error: (error) => errors.push(error) }));
    defer(() => members.forEach((member) => member.unsubscribe()));
    queue(source, "mail").work((data) => void jobs.add(data));
    await functions(source, "app").serve({ double: (input, call) => call.step("double", () => 2 * input) });
    const [mail, counts, app] = [queue(tenant, "mail"), store(tenant, "counts"), functions(tenant, "app")];
    const count = await whileMoving(clients[0].tenant(name), 3, async (n) => {
      const [doubled] = await Promise.all([
        app.invoke("double", n),
        book.append({ data: n, key: "k", tags: ["order"] }),
        mail.push(n),
        counts.transaction(async (transaction) => transaction.set("n", ((await transaction.get("n")) ?? 0) + 1)),
      ]);
      expect(doubled).toBe(2 * n);
    });
    await until("all the work", async () => {
      expect(errors).toEqual([]);
      return handled.size === count && jobs.size === count && (await tenant.book("sums").count()).count >= count;
    });
    expect(await dataOf(tenant.book("sums").read())).toEqual(range(count).map((n) => [n, n + 1]));
    expect(await counts.get("n")).toBe(count);
    await Promise.all([client.close(), mail.close()]);
  },
);

test("a tenant that is deleted while it moves, or after, leaves both logs", async () => {
  for (const waits of [false, true]) {
    const book = await makeBook(clients[0], "doomed", "SECRET book");
    await book.append(range(9000).map(() => ({ data: "SECRET" })));
    const log = (await book.tenant.get()).log === "main" ? "second" : "main";
    const moving = book.tenant.move({ log }).catch((error) => expect(error).toMatchObject({ code: "not_found" }));
    await until("the move", async () => {
      const info = await book.tenant.get();
      return (waits ? info.log : (info.movingTo ?? info.log)) === log;
    });
    await book.tenant.delete();
    await moving;
    await expect(book.tenant.get()).rejects.toMatchObject({ code: "not_found" });
  }
  await until(
    "the erasure",
    () => cluster.members.every(({ data }) => filesWith(data, "SECRET").length === 0),
    undefined,
    500,
  );
});

test("what is erased just after a move has left the old log too, once status or reclaim says so", async () => {
  const byStatus = (erasedAtMs) =>
    cluster.until("the erasure", ({ logs }) => logs.every(({ erasedUntil }) => Date.parse(erasedUntil) > erasedAtMs));
  const book = await makeBook(clients[0], "leaving", "book");
  for (const wait of [() => clients[1].reclaim(), byStatus]) {
    await book.append({ data: "PRIVATE", tags: ["PRIVATE"] });
    await moveOver(book.tenant);
    await book.erase({ tag: "PRIVATE" });
    await wait(Date.now());
    expect(cluster.members.flatMap(({ data }) => filesWith(data, "PRIVATE"))).toEqual([]);
  }
});
