import { rmSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { exportTenant } from "../../apps/cli/transfer/export-tenant.ts";
import { importTenant } from "../../apps/cli/transfer/import-tenant.ts";
import { open } from "../../apps/embedded/index.ts";
import { sessionOf } from "../../packages/sdk/handles/client.ts";
import { connect } from "../../packages/sdk/index.ts";
import { consumerGroup } from "../../packages/sdk/libraries/streams/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { until } from "../../testbed/until.ts";
import { collect, dataOf, range } from "../client/records.ts";
import { expectProblem, startGateway } from "../http/gateway.ts";

let gateway;
let client;

beforeAll(async () => {
  gateway = await startGateway();
  client = await clientOf();
});

async function clientOf() {
  const made = await connect({ url: gateway.url, token: gateway.admin });
  defer(() => made.close());
  return made;
}

async function tenantWith(quota) {
  const http = await gateway.tenant();
  const tenant = client.tenant(http.name);
  await tenant.update({ quota });
  return { http, tenant, book: tenant.book("orders") };
}

function over(field, limit) {
  const message = expect.stringMatching(new RegExp(`${field} of ${limit} .*; .+, or ask the admin`));
  return { code: "quota_exceeded", message, details: { field, limit } };
}

const outcomesOf = async (promises) => (await Promise.allSettled(promises)).map(({ reason }) => reason?.code ?? "ok");
const KILOBYTE = { data: "x".repeat(990) };

test("defaults hold at once for every tenant, whose own quota overrides them field by field", async () => {
  const { http, tenant } = await tenantWith({ books: 2 });
  const other = await tenantWith({});
  const quota = { books: 1, tags: 7 };
  expect(await client.updateDefaults({ quota })).toEqual({ quota });
  expect(await gateway.must("GET", "/v1/defaults")).toEqual({ quota });
  expect((await tenant.usage()).quota).toEqual({ books: 2, tags: 7 });
  await tenant.book("second").create();
  await expect(other.tenant.book("second").create()).rejects.toMatchObject(over("books", 1));
  const { token } = await http.token();
  expectProblem(await gateway.ask("PATCH", "/v1/defaults", { token, body: { quota: null } }), "forbidden");
  expect(await gateway.must("PATCH", "/v1/defaults", { quota: null })).toEqual({});
  await other.tenant.book("second").create();
});

test("books are limited exactly, hidden ones too, and a deletion makes room", async () => {
  const { tenant, book } = await tenantWith({ books: 3 });
  await tenant.book("orders/$group/billing").create();
  const made = await outcomesOf(range(5).map((n) => tenant.book(`book-${n}`).create()));
  expect(made.filter((outcome) => outcome === "ok")).toHaveLength(1);
  expect(await book.create()).toMatchObject({ created: false });
  await book.delete();
  expect(await tenant.usage()).toMatchObject({ books: 1 });
  await tenant.book("another").create();
});

test("tokens are limited exactly, and one that is revoked or has expired makes room", async () => {
  const { tenant } = await tenantWith({ tokens: 3 });
  const { id } = await tenant.tokens.create();
  const made = await outcomesOf(range(5).map(() => tenant.tokens.create({ expiresAt: "2999-01-01T00:00:00Z" })));
  expect(made.filter((outcome) => outcome === "ok")).toHaveLength(2);
  await expect(tenant.tokens.create()).rejects.toMatchObject(over("tokens", 3));
  await tenant.tokens.delete(id);
  await tenant.update({ quota: null });
  const expiresAt = new Date(Date.now() + 1000).toISOString();
  await Promise.all(range(1000).map(() => tenant.tokens.create({ expiresAt })));
  await until("their removal", async () => (await tenant.usage()).tokens === 2);
  expect(Date.now()).toBeGreaterThanOrEqual(Date.parse(expiresAt));
  expect(await collect(tenant.tokens.list())).toHaveLength(2);
});

test("a book takes thousands of hidden books with it, and their metadata leaves the usage", async () => {
  const { tenant, book } = await tenantWith({});
  await Promise.all(range(2100).map((n) => tenant.book(`orders/$group/${n}`).create({ metadata: {} })));
  await tenant.book("kept").create({ metadata: { a: 1 } });
  await tenant.book("kept").update({ metadata: { é: 10 } });
  expect(await tenant.usage()).toMatchObject({ books: 2102, metadataBytes: 2100 * 2 + 9, storedBytes: 0 });
  expect(new Set(await outcomesOf([book.delete(), book.delete()]))).toEqual(new Set(["ok", "not_found"]));
  expect(await tenant.usage()).toMatchObject({ books: 1, metadataBytes: 9 });
});

test("a full tenant reads, commits and trims, and then appends again", async () => {
  const { http, tenant, book } = await tenantWith({ storedBytes: 5500 });
  const keyed = await book.append(KILOBYTE, { idempotencyKey: "first" });
  const outcomes = await outcomesOf(range(6).map(() => book.append(KILOBYTE)));
  expect(outcomes).toEqual(["ok", "ok", "ok", "ok", "quota_exceeded", "quota_exceeded"]);
  await expect(book.append(KILOBYTE)).rejects.toMatchObject(over("storedBytes", 5500));
  expect(await book.append(KILOBYTE, { idempotencyKey: "first" })).toEqual(keyed);
  const { position, last } = await book.tail();
  const refused = await gateway.ask("POST", http.records, { body: { records: [KILOBYTE] } });
  expectProblem(refused, "quota_exceeded", { field: "storedBytes", position });

  await tenant.update({ quota: { storedBytes: 1 } });
  const member = consumerGroup(book, "billing", { partitions: 1 })
    .consume(async () => {})
    .subscribe();
  await until(
    "the group to commit",
    async () => (await gateway.ask("GET", `${http.book}/groups/billing`)).body.lag === 0,
  );
  member.unsubscribe();
  await tenant.update({ quota: { storedBytes: 5500 } });
  await book.trim({ through: last });
  await book.append(KILOBYTE);
  expect(await dataOf(book.read())).toEqual([KILOBYTE.data]);
});

test("tags are limited also among appends in flight, and those in use stay usable", async () => {
  const { http, tenant, book } = await tenantWith({ tags: 3 });
  await book.append({ data: 0, tags: ["a"] });
  const post = (n) => gateway.ask("POST", http.records, { body: { records: [{ data: n, tags: ["a", `new-${n}`] }] } });
  expect((await Promise.all(range(6).map(post))).filter(({ status }) => status === 200)).toHaveLength(2);
  const mixed = [["b"], ["a"], []].map((tags) => book.append({ data: 1, tags }));
  expect(await outcomesOf(mixed)).toEqual(["quota_exceeded", "ok", "ok"]);
  await expect(mixed[0]).rejects.toMatchObject(over("tags", 3));
  await book.trim({ tag: "a", through: (await book.tail()).last });
  await book.append({ data: 2, tags: ["b"] });
  expect(await tenant.usage()).toMatchObject({ tags: 3 });
});

test("producers are clients and idempotency keys, and those that are known go on", async () => {
  const { http, tenant, book } = await tenantWith({ producers: 2 });
  await book.append({ data: 0 });
  await book.append({ data: 1 }, { idempotencyKey: "first" });
  await expect(book.append({ data: "no" }, { idempotencyKey: "second" })).rejects.toMatchObject(over("producers", 2));
  const late = (await clientOf()).tenant(http.name).book("orders");
  for (const data of ["no", "no"]) await expect(late.append({ data })).rejects.toMatchObject(over("producers", 2));
  await book.append({ data: 2 });
  await http.append({ data: 3 });
  await tenant.update({ quota: { producers: 3 } });
  await late.append({ data: 4 });
  expect(await dataOf(book.read())).toEqual(range(5));
  expect(await tenant.usage()).toMatchObject({ producers: 3 });
});

test.each(["usage", "activity"])("%s is shown to the tenant's token, if that may look at all books", async (what) => {
  const { http } = await tenantWith({});
  const path = what === "usage" ? `${http.path}/usage` : "/v1/activity";
  const statusWith = async (settings) => (await gateway.ask("GET", path, await http.token(settings))).status;
  expect(
    await Promise.all([{ scopes: ["read"] }, { scopes: ["append"] }, { bookPrefix: "o" }].map(statusWith)),
  ).toEqual([200, 403, 403]);
});

test("an import is not refused, and counts as stored but not as appended", async () => {
  const { http, tenant, book } = await tenantWith({});
  const { first } = await book.append(["a", "b", "c"].map((tag) => ({ ...KILOBYTE, tags: [tag] })));
  await book.trim({ through: first });
  await tenant.book("second").create();
  await tenant.update({ quota: { storedBytes: 1, books: 1, tags: 1 } });
  const file = join(scratchDir(), "tenant.jsonl");
  await exportTenant(sessionOf(client), http.name, file);
  await importTenant(sessionOf(client), file, { name: "imported" });
  const { storedBytes } = await tenant.usage();
  expect(await client.tenant("imported").usage()).toMatchObject({ storedBytes, books: 2, tags: 2, appendedBytes: 0 });
});

test("usage and defaults are the same after a large trim, a restart, and a rebuild from a checkpoint", async () => {
  const data = scratchDir();
  let embedded = await open({ data });
  defer(() => embedded.close());
  const tenant = embedded.tenant("acme");
  await embedded.updateDefaults({ quota: { books: 9 } });
  await tenant.create();
  const book = tenant.book("orders");
  await book.create();
  const records = (round) => range(5000).map((n) => ({ data: 0, tags: [`${round}-${1000 + (n % 1250)}`] }));
  const appended = await Promise.all(range(5).map((round) => book.append(records(round))));
  const { storedBytes: allBytes } = await tenant.usage();
  await book.trim({ through: appended[3].last });
  const usage = await tenant.usage();
  expect(usage).toMatchObject({ storedBytes: allBytes / 5, appendedBytes: allBytes, appendedRecords: 25_000 });
  expect(usage).toMatchObject({ tags: 1250, books: 1, producers: 1, quota: { books: 9 } });
  await embedded.reclaim();
  for (const rebuilds of [false, true]) {
    await embedded.close();
    if (rebuilds) rmSync(join(data, "index"), { recursive: true });
    embedded = await open({ data });
    expect(await embedded.tenant("acme").usage()).toEqual(usage);
  }
});

test("frames with thousands of tags are held to a quota of tags exactly, and in order, after a restart too", async () => {
  const data = scratchDir();
  const tagged = (from) => range(3000).map((n) => ({ data: n, tags: [`${from + n}`] }));
  const first = await open({ data });
  await first.tenant("acme").create({ quota: { tags: 4000 } });
  await first.tenant("acme").book("book").create();
  await first.tenant("acme").book("book").append(tagged(0));
  await first.close();

  const second = await open({ data });
  defer(() => second.close());
  const [tenant, book] = [second.tenant("acme"), second.tenant("acme").book("book")];
  await book.append(tagged(0));
  await expect(book.append(tagged(1001))).rejects.toMatchObject(over("tags", 4000));
  const large = book.append(tagged(1000));
  await new Promise(setImmediate);
  const small = book.append({ data: "after", tags: ["0"] });
  expect((await small).first).toBeGreaterThan((await large).last);
  await expect(book.append({ data: 0, tags: ["one more"] })).rejects.toMatchObject(over("tags", 4000));
  expect((await tenant.usage()).tags).toBe(4000);
});
