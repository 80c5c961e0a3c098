import { beforeAll, expect, test } from "vitest";
import { expectProblem, type Gateway, startGateway } from "./gateway.ts";

let gateway: Gateway;
beforeAll(async () => void (gateway = await startGateway()));

test("the admin reclaims and settles the clock", async () => {
  const tenant = await gateway.tenant();
  const { first } = await tenant.append({ data: "trimmed" }, { data: "kept" });
  await gateway.must("POST", `${tenant.book}/trim`, { through: first });
  expect(await gateway.must("POST", "/v1/reclaim")).toEqual({ absent: [] });
  for (const body of [undefined, { ignore: true }]) expect(await gateway.must("POST", "/v1/clock", body)).toEqual({});
  expectProblem(await gateway.ask("POST", "/v1/clock", { body: { ignore: "yes" } }), "invalid", { field: "ignore" });
  expect(await tenant.data()).toEqual(["kept"]);
});

test("a tenant's token sets and removes the default retention", async () => {
  const tenant = await gateway.tenant();
  const retention = { seconds: 3600 };
  const patch = (token, body) => gateway.ask("PATCH", tenant.path, { token, body });
  const { token } = await tenant.token({ scopes: ["manage"] });
  expect((await patch(token, { retention })).body).toMatchObject({ retention });
  expect((await patch(token, { retention: null })).status).toBe(200);
  expect((await gateway.must("GET", tenant.path)).retention).toBeUndefined();
});

test("a read across a tenant has hidden books only on request, and only within the token's prefix", async () => {
  const tenant = await gateway.tenant();
  const book = "orders/$group/billing";
  await gateway.must("PUT", `${tenant.path}/books/${encodeURIComponent(book)}`);
  await gateway.must("POST", `${tenant.path}/records`, { records: [{ book, data: 1 }] });
  const booksIn = async (query, settings = {}) => {
    const { token } = await tenant.token({ scopes: ["read"], ...settings });
    const { body } = await gateway.ask("GET", `${tenant.path}/records${query}`, { token });
    return body.records.map((record) => record.book);
  };
  expect(await booksIn("")).toEqual([]);
  expect(await booksIn("?hidden=true")).toEqual([book]);
  expect(await booksIn("?hidden=true", { bookPrefix: "shop" })).toEqual([]);
});

test("a merge changes single limits, so changes that race all hold", async () => {
  const tenant = await gateway.tenant();
  const path = `/v1/tenants/${tenant.name}`;
  await gateway.must("PATCH", path, { quota: { books: 5, tags: 6, tokens: 7 }, retention: { seconds: 3600 } });
  const merges = [{ quota: { books: 50 } }, { quota: { tags: null } }, { retention: { bytes: 9000 } }];
  await Promise.all(merges.map((merge) => gateway.must("PATCH", path, { merge })));
  const { quota, retention } = await gateway.must("GET", path);
  expect([quota, retention]).toEqual([
    { books: 50, tokens: 7 },
    { seconds: 3600, bytes: 9000 },
  ]);

  expectProblem(await gateway.ask("PATCH", tenant.book, { body: { merge: merges[0] } }), "invalid");
  const negative = { merge: { quota: { books: -1 } } };
  expectProblem(await gateway.ask("PATCH", path, { body: negative }), "invalid", { field: "merge.quota.books" });

  await tenant.append({ data: "x".repeat(100) }, { data: 1 });
  const book = await gateway.must("PATCH", tenant.book, { merge: { retention: { bytes: 50 } } });
  expect(book.retention).toEqual({ seconds: 3600, bytes: 50 });
  await expect.poll(() => tenant.data(), { timeout: 60_000 }).toEqual([1]);
});

test("a read takes a key", async () => {
  const tenant = await gateway.tenant();
  await tenant.append({ data: 1, key: "a b+c" }, { data: 2, key: "a" }, { data: 3 }, { data: 4, key: "a b+c" });
  const { records } = await gateway.must("GET", `${tenant.book}/records?key=a+b%2Bc&direction=backward`);
  expect(records.map(({ data }) => data)).toEqual([4, 1]);
  expectProblem(await gateway.ask("GET", `${tenant.book}/records?key=`), "invalid", { field: "key" });
});
