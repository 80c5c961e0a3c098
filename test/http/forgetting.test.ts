import { beforeAll, expect, test } from "vitest";
import { CALLS } from "../../apps/gateway/calls/calls.ts";
import { expectProblem, type Gateway, startGateway } from "./gateway.ts";
import { dial, frameOf, problemIn } from "./raw-socket.ts";

let gateway: Gateway;
beforeAll(async () => void (gateway = await startGateway()));

test("the admin reclaims and settles the clock, and a tenant's token may not", async () => {
  const tenant = await gateway.tenant();
  const { token } = await tenant.token();
  const { first } = await tenant.append({ data: "trimmed" }, { data: "kept" });
  await gateway.must("POST", `${tenant.book}/trim`, { through: first });
  for (const path of ["/v1/reclaim", "/v1/clock"]) {
    expectProblem(await gateway.ask("POST", path, { token }), "forbidden");
    expectProblem(await gateway.ask("POST", path, { token: null }), "unauthenticated");
  }
  expect(await gateway.must("POST", "/v1/reclaim")).toEqual({ absent: [] });
  for (const body of [undefined, { ignore: true }]) expect(await gateway.must("POST", "/v1/clock", body)).toEqual({});
  expectProblem(await gateway.ask("POST", "/v1/clock", { body: { ignore: "yes" } }), "invalid", { field: "ignore" });
  expect(await tenant.data()).toEqual(["kept"]);
});

test("a token with every scope is refused backups, exports, imports and cluster calls on the socket", async () => {
  const own = await gateway.tenant();
  const [tenant, book, log] = [own.name, "orders", "main"];
  const calls = {
    "backup.state": { log },
    "backup.entries": { log, from: 1 },
    "backup.batches": { log, segment: 1, from: 0, to: 1 },
    "export.begin": { tenant },
    "export.books": { tenant },
    "export.tagFloors": { tenant, book },
    "import.begin": { tenant, through: 2 ** 40 },
    "import.records": { tenant, frame: Buffer.from(frameOf("1")).toString("base64"), seqs: [1], times: [1] },
    "import.floor": { tenant, book, floor: 1 },
    "import.end": { tenant },
    "cluster.status": {},
    "cluster.interference": {},
    "cluster.clearAux": {},
    "cluster.reclaim": {},
    "cluster.confirmClock": { ignore: true },
  };
  const known = Object.keys(CALLS).filter((name) => /^(backup|export|import|cluster)\./.test(name));
  expect(Object.keys(calls).toSorted()).toEqual(known.toSorted());
  const socket = await dial(gateway.url, (await own.token()).token);
  for (const [name, params] of Object.entries(calls)) {
    expect(problemIn(await socket.ask({ type: "call", name, params }))?.code, name).toBe("forbidden");
  }
  expect((await own.append({ data: 1 })).last).toBeLessThan(2 ** 40);
});

test("of a tenant's tokens, only one that manages all its books sets the default retention", async () => {
  const [tenant, other] = [await gateway.tenant(), await gateway.tenant()];
  const retention = { seconds: 3600 };
  const patch = (token, body) => gateway.ask("PATCH", tenant.path, { token, body });
  const refused = [
    await tenant.token({ scopes: ["read", "append", "consume"] }),
    await tenant.token({ bookPrefix: "orders" }),
    await other.token(),
  ];
  for (const { token } of refused) {
    for (const body of [{ retention }, { retention: null }]) expectProblem(await patch(token, body), "forbidden");
  }
  const { token } = await tenant.token({ scopes: ["manage"] });
  for (const more of [{ weight: 2 }, { weight: null }, { quota: null }]) {
    expectProblem(await patch(token, { retention, ...more }), "forbidden");
  }
  expect((await gateway.must("GET", tenant.path)).retention).toBeUndefined();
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

test("a merge changes single limits, so changes that race all hold, and gives a token no more rights", async () => {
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

  const { token } = await tenant.token();
  expectProblem(await gateway.ask("PATCH", path, { token, body: { merge: merges[0] } }), "forbidden");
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
