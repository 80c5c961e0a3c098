import { firstValueFrom, take, toArray } from "rxjs";
import { beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { sessionOf } from "../../packages/sdk/handles/client.ts";
import { partitionOf } from "../../packages/sdk/index.ts";
import { base64Of, findTenants, readChanges, servicesTenant } from "../../packages/sdk/internal.ts";
import { mergeOrdered, mergePages } from "../../packages/sdk/libraries/streams/index.ts";
import { collect, dataOf, range } from "../client/records.ts";
import { frameOf } from "../index/pair.ts";
import { sharedServer } from "./rig.ts";

const server = sharedServer();
let client;
let prefixes = 0;
beforeAll(async () => void ({ client } = await server.connect()));

const USAGE = [{ book: "usage" }];

/** New tenants with a prefix of their own, each with the books `usage` and `other`. */
async function tenantsOf(count: number, settings = {}) {
  const prefix = `p${++prefixes}-`;
  const tenants = range(count).map((n) => client.tenant(prefix + n));
  await Promise.all(tenants.map((tenant) => tenant.create(settings)));
  await Promise.all(tenants.flatMap((tenant) => ["usage", "other"].map((name) => tenant.book(name).create())));
  return { prefix, tenants, all: client.allTenants({ prefix }), books: tenants.map((tenant) => tenant.book("usage")) };
}

/** Appends the numbers in turn to the books, and gives the records that a read across tenants should give. */
async function appendAround(books, count: number) {
  const appending = range(count).map(async (data) => {
    const book = books[data % books.length];
    const labels = data % 3 === 0 ? {} : { key: `key ${data % 7}` };
    const { last: seq, time } = await book.append({ data, ...labels });
    return { seq, time, tenant: book.tenant.name, book: "usage", tags: [], ...labels, data };
  });
  return (await Promise.all(appending)).sort((a, b) => a.seq - b.seq);
}

test("reads every tenant's records in the log's order, either way", async () => {
  const { all, books, tenants } = await tenantsOf(5);
  await appendAround((await tenantsOf(2)).books, 4);
  const records = await appendAround(books, 40);
  await tenants[0].book("other").append({ data: "other" });
  expect(await collect(all.book("usage").read())).toEqual(records);
  expect(await collect(all.book("usage").read({ direction: "backward" }))).toEqual(records.toReversed());
  expect(await dataOf(all.read({ after: records[38].seq }))).toEqual([records[39].data, "other"]);
  expect(await all.page({ limit: 3 })).toMatchObject({
    records: records.slice(0, 3),
    cursor: records[2].seq,
    more: true,
  });
  expect(await collect(all.book("nobody's").read())).toEqual([]);
  const doubled = all.book("usage", { schema: z.number().transform((n) => 2 * n) });
  expect(await dataOf(doubled.read())).toEqual(records.map(({ data }) => 2 * data));
});

test.each(["key", "tenant"] as const)("partitions by %s merge back into the order, also live", async (by) => {
  const { all, books } = await tenantsOf(8);
  const source = all.book("usage");
  const inputs = range(3).map((index) => ({ source, partition: { index, of: 3, by } }));
  const records = await appendAround(books, 60);
  for (const { partition } of inputs) {
    const indexOf = (record) => partitionOf(by === "key" ? record : { key: record.tenant, seq: 0 }, 3);
    expect(await collect(source.read({ partition }))).toEqual(
      records.filter((each) => indexOf(each) === partition.index),
    );
  }
  expect((await collect(mergePages(inputs))).flatMap((page) => page.records)).toEqual(records);
  const merged = firstValueFrom(mergeOrdered(inputs).pipe(take(70), toArray()));
  records.push(...(await appendAround(books, 10)));
  expect(await merged).toEqual(records);
  await expect(collect(mergePages([source, books[0]]))).rejects.toMatchObject({ details: { field: "inputs" } });
});

test("a follower gets new tenants, and goes on past trims and deletions", async () => {
  const { all, prefix, books, tenants } = await tenantsOf(3);
  const { last } = await books[0].append({ data: "first" });
  const trimmed = await books[0].append({ data: "trimmed" });
  await books[1].append({ data: "deleted" });
  await Promise.all([books[0].trim({ through: trimmed.last }), tenants[1].delete()]);
  const handled = all.book("usage").consume({ after: last, limit: 2 }, ({ tenant, data }) => [tenant, data]);
  const results = firstValueFrom(handled.pipe(toArray()));
  await books[2].append({ data: "old" });
  const late = client.tenant(`${prefix}late`);
  await late.create();
  await late.book("usage").create();
  await late.book("usage").append({ data: "new" });
  expect(await results).toEqual([
    [tenants[2].name, "old"],
    [late.name, "new"],
  ]);
});

test("it uses none of a tenant's quotas for readers", async () => {
  const { all, books, tenants } = await tenantsOf(1, { quota: { readBytesPerSecond: 1, subscriptions: 0 } });
  await appendAround(books, 20);
  expect(await firstValueFrom(all.observe({ limit: 20 }).pipe(toArray()))).toHaveLength(20);
  expect(await collect(all.read())).toHaveLength(20);
  expect(await tenants[0].usage()).toMatchObject({ readBytes: 0, subscriptions: 0 });
});

test("the feed lists who moved, waits for a match, and passes over all else", async () => {
  const { all, books, tenants } = await tenantsOf(3, { weight: 2 });
  const { time } = await books[1].append({ data: 1 });
  const { last } = await books[1].append({ data: 2 });
  const first = await readChanges(all, { log: "main", after: 0, streams: USAGE });
  const listed = { id: expect.any(Number), name: tenants[1].name, weight: 2 };
  expect(first).toEqual({ tenants: [{ ...listed, seq: last, time: Date.parse(time) }], cursor: last, more: false });

  const other = await tenants[0].book("other").append({ data: 3 });
  const idle = await readChanges(all, { log: "main", after: last, streams: USAGE, waitMs: 1 });
  expect(idle).toEqual({ tenants: [], cursor: other.last, more: false });
  const waiting = readChanges(all, { log: "main", after: last, streams: USAGE, waitMs: 60_000 });
  await tenants[0].book("other").append({ data: 4 });
  const woken = await books[2].append({ data: 5 });
  expect((await waiting).tenants).toMatchObject([{ name: tenants[2].name, seq: woken.last }]);

  const ids = [first.tenants[0].id, (await waiting).tenants[0].id, 999_999];
  await tenants[2].delete();
  expect(await findTenants(all, "main", ids)).toEqual([listed]);
  expect(await findTenants(client.allTenants({ prefix: "none" }), "main", ids)).toEqual([]);
});

test("the feed lists a tenant whose records were all trimmed, also after a purge, and only once", async () => {
  const { all, books, tenants } = await tenantsOf(2);
  const { last: after } = await books[1].append({ data: "read" });
  const { last } = await books[0].append({ data: "lost", tags: ["t"] });
  await Promise.all(books.map((book) => book.trim({ through: last })));
  for (const isPurged of [false, true]) {
    if (isPurged) await client.reclaim();
    for (const stream of [{ book: "usage" }, { book: "usage", tags: ["t"] }, { bookPrefix: "us" }, { tags: ["t"] }]) {
      const query = { log: "main", streams: [stream] };
      expect((await readChanges(all, { after, ...query })).tenants).toMatchObject([
        { name: tenants[0].name, seq: last },
      ]);
      expect((await readChanges(all, { after: last, ...query })).tenants).toEqual([]);
    }
    const others = [{ book: "other" }, { bookPrefix: "o" }];
    expect((await readChanges(all, { log: "main", after, streams: others })).tenants).toEqual([]);
  }
});

test("imported records stand where they arrived, and the feed lists their tenant once the import ends", async () => {
  const { all, prefix, books } = await tenantsOf(1);
  const [session, tenant] = [sessionOf(client), `${prefix}moved`];
  const before = await books[0].append({ data: "before" });
  await client.tenant(tenant).create();
  await session.call("import.begin", { tenant, through: before.last });
  await client.tenant(tenant).book("usage").create();
  const frame = base64Of(frameOf([{ records: ["1", "2"].map((data) => ({ book: "usage", data })) }]));
  await session.call("import.records", { tenant, frame, seqs: [2, before.last], times: [1000, 2000] });
  const during = await readChanges(all, { log: "main", after: before.last, streams: USAGE });
  expect(during.tenants).toEqual([]);
  await session.call("import.end", { tenant });
  const ended = await readChanges(all, { log: "main", after: during.cursor, streams: USAGE });
  expect(ended.tenants).toMatchObject([{ name: tenant, seq: ended.cursor }]);
  expect((await readChanges(all, { log: "main", after: ended.cursor, streams: USAGE })).tenants).toEqual([]);

  const own = await client.tenant(tenant).book("usage").append({ data: "own" });
  const records = await collect(all.read());
  expect(records.map(({ seq, data, imported }) => [seq, data, imported])).toEqual([
    [before.last, "before", undefined],
    [during.cursor - 1, 1, { seq: 2, time: "1970-01-01T00:00:01.000Z" }],
    [during.cursor, 2, { seq: before.last, time: "1970-01-01T00:00:02.000Z" }],
    [own.last, "own", undefined],
  ]);
  for (const [at, { seq }] of records.entries()) {
    expect(await collect(all.read({ after: seq }))).toEqual(records.slice(at + 1));
    expect(await collect(all.read({ before: seq, direction: "backward" }))).toEqual(records.slice(0, at).reverse());
  }
});

test("a tenant's token gets none of it", async () => {
  const { tenants } = await tenantsOf(1);
  const all = (await server.connect((await tenants[0].tokens.create()).token)).client.allTenants();
  const tries = [
    all.page(),
    firstValueFrom(all.observe()),
    all.access(),
    readChanges(all, { log: "nowhere", after: 0, streams: USAGE }),
    findTenants(all, "main", [1]),
  ];
  await Promise.all(tries.map((attempt) => expect(attempt).rejects.toMatchObject({ code: "forbidden" })));
  expect(await client.allTenants().access()).toEqual({ scopes: expect.arrayContaining(["read"]), logs: ["main"] });
});

test("a service token sees its own tenants and books, until it is revoked", async () => {
  const [{ prefix, books, tenants }, others] = [await tenantsOf(2), await tenantsOf(1)];
  const grant = { scopes: ["read"], tenantPrefix: prefix, bookPrefix: "us" };
  const { id, token } = await client.tokens.create({ name: "billing", ...grant });
  const service = (await server.connect(token)).client;
  const all = service.allTenants();
  await Promise.all([others.books[0].append({ data: "theirs" }), tenants[0].book("other").append({ data: "other" })]);
  const { last: after } = await books[1].append({ data: "mine" });
  expect(await all.access()).toEqual({ ...grant, logs: ["main"] });
  expect(await dataOf(all.read())).toEqual(["mine"]);
  expect(await dataOf(service.allTenants({ prefix: "p" }).read())).toEqual(["mine"]);
  expect((await readChanges(all, { log: "main", after: 0, streams: [{}] })).tenants).toMatchObject([{ seq: after }]);
  expect((await findTenants(all, "main", range(1000))).map(({ name }) => name)).toEqual(
    tenants.map(({ name }) => name),
  );
  const refused = [
    all.book("other").page(),
    all.page({ bookPrefix: "o" }),
    service.allTenants({ prefix: others.prefix }).page(),
    readChanges(all, { log: "main", after, streams: [{ book: "other" }] }),
  ];
  await Promise.all(refused.map((attempt) => expect(attempt).rejects.toMatchObject({ code: "forbidden" })));

  const waits = [
    firstValueFrom(all.observe({ after })),
    readChanges(all, { log: "main", after, streams: USAGE, waitMs: 300_000 }),
  ];
  const ended = waits.map((wait) => expect(wait).rejects.toMatchObject({ code: "unauthenticated" }));
  await all.page();
  await client.tokens.delete(id);
  await Promise.all(ended);
});

test("a token's expiry ends its wait on a quiet log", async () => {
  const expiresAt = new Date(Date.now() + 1000).toISOString();
  const { token } = await client.tokens.create({ name: "brief", scopes: ["read"], expiresAt });
  const all = (await server.connect(token)).client.allTenants({ prefix: "nobody" });
  const waiting = readChanges(all, { log: "main", after: 0, streams: USAGE, waitMs: 300_000 });
  await expect(waiting).rejects.toMatchObject({ code: "unauthenticated" });
});

test("the services' own tenant is in no read and no feed", async () => {
  const all = client.allTenants();
  const shared = servicesTenant(all).book("usage/$group/billing/$tenants/");
  await shared.create();
  const { last } = await shared.append({ data: "shared" });
  expect(await collect(all.read({ after: last - 1, hidden: true }))).toEqual([]);
  expect((await readChanges(all, { log: "main", after: 0, streams: [{ book: shared.name }] })).tenants).toEqual([]);
});

test("bad input is refused by its field", async () => {
  const { all, books } = await tenantsOf(1);
  const changes = (query) => readChanges(all, { log: "main", after: 0, streams: USAGE, ...query });
  const tries = {
    log: () => client.allTenants({ log: "other" }).page(),
    prefix: async () => client.allTenants({ prefix: 1 }),
    book: () => all.book("$x").page(),
    bookPrefix: () => all.book("usage").page({ bookPrefix: "u" }),
    onTrimmed: () => all.page({ onTrimmed: "fail" }),
    trimsAfter: () => all.page({ trimsAfter: 1 }),
    aux: () => all.page({ aux: "state" }),
    "partition.by": () => all.page({ partition: { index: 0, of: 2, by: "book" } }),
    partition: () => books[0].page({ partition: { index: 0, of: 2, by: "tenant" } }),
    tenant: () => client.tenant("$all").page(),
    streams: () => changes({ streams: range(17).map(() => ({})) }),
    tag: () => changes({ streams: [{ tags: [""] }] }),
    ids: () => findTenants(all, "main", range(1001)),
  };
  for (const [field, attempt] of Object.entries(tries))
    await expect(attempt()).rejects.toMatchObject({ details: { field } });
  await expect(changes({ partition: { index: [2], of: 2 } })).rejects.toMatchObject({ code: "invalid" });
  await expect(changes({ after: 2 ** 40 })).rejects.toMatchObject({ code: "stale_cursor" });
  await expect(all.page({ after: 2 ** 40 })).rejects.toMatchObject({ code: "stale_cursor" });
});
