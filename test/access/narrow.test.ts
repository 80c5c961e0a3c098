import fc from "fast-check";
import { beforeAll, expect, test, vi } from "vitest";
import { within } from "../../packages/primitives/abort.ts";
import type { Client, TokenSettings } from "../../packages/sdk/index.ts";
import { queue } from "../../packages/sdk/libraries/queue/index.ts";
import { consumerGroup } from "../../packages/sdk/libraries/streams/index.ts";
import { GatewayRole } from "../../packages/vlog/role/gateway-role.ts";
import { SCOPES } from "../../packages/wire/calls.ts";
import { type Grant, Rights } from "../../packages/wire/rights.ts";
import { until } from "../../testbed/until.ts";
import { expectProblem, type Gateway, startGateway } from "../http/gateway.ts";
import { all, clientOf, outcomeOf } from "./clients.ts";

let gateway: Gateway;
let admin: Client;

beforeAll(async () => {
  gateway = await startGateway({}, "with lanes");
  admin = await clientOf(gateway.url, gateway.admin);
});

/** A new tenant with the book `orders`, as the admin has it and as a token with these limits has it. */
async function limitedTo(settings: TokenSettings) {
  const http = await gateway.tenant();
  const whole = admin.tenant(http.name);
  const { token } = await whole.tokens.create(settings);
  const own = (await clientOf(gateway.url, token)).tenant(http.name);
  return { http, token, whole, own, orders: whole.book("orders"), mine: own.book("orders") };
}

const dataOf = async (records: AsyncIterable<{ data: unknown }>) => (await all(records)).map(({ data }) => data);

test("exact books open those books and their hidden ones, and no book whose name is longer", async () => {
  const { whole, own } = await limitedTo({ books: ["user-1"] });
  for (const name of ["user-1", "user-12", "user-1/x", "user-1/$aside", "user-12/$aside"]) {
    await whole.book(name).create();
    await whole.book(name).append({ data: name });
  }
  expect(await dataOf(own.read())).toEqual(["user-1"]);
  expect(await dataOf(own.read({ hidden: true, bookPrefix: "user" }))).toEqual(["user-1", "user-1/$aside"]);
  expect((await own.count()).count).toBe(1);
  expect((await all(own.books({ hidden: true }))).map(({ name }) => name)).toEqual(["user-1", "user-1/$aside"]);
  expect(await outcomeOf(own.book("user-12").append({ data: 1 }))).toBe("forbidden");
  await consumerGroup(own.book("user-1"), "mine").create();
  // It would move its cursors past the records of user-12.
  expect(await outcomeOf(consumerGroup(own, "wide", { bookPrefix: "user-1" }).create())).toBe("forbidden");
});

test("reads, counts and tails under tags are those of a book that has only the token's records", async () => {
  const { own, whole, orders, mine } = await limitedTo({ tags: ["ann", "all"] });
  await whole.book("orders/$aside").create();
  const { first } = await orders.append([
    { tags: ["ann"], key: "k", data: 1 },
    { tags: ["bob"], key: "k", data: "secret" },
    { tags: ["all", "bob"], data: 2 },
    { key: "k", data: "secret" },
  ]);
  await whole.book("orders/$aside").append({ tags: ["ann"], data: "secret" });
  expect(await dataOf(mine.read())).toEqual([1, 2]);
  expect(await dataOf(own.read({ hidden: true }))).toEqual([1, 2]);
  expect(await dataOf(mine.read({ key: "k" }))).toEqual([1]);
  expect(await dataOf(mine.read({ direction: "backward", limit: 1 }))).toEqual([2]);
  expect(await dataOf(mine.read({ tag: "all" }))).toEqual([2]);
  expect([(await mine.count()).count, (await own.count({ hidden: true })).count]).toEqual([2, 2]);
  const lasts = [(await mine.tail()).last, (await mine.get()).last, (await all(own.books()))[0]!.last];
  expect(lasts).toEqual([first + 2, first + 2, first + 2]);
});

test("a subscriber who keeps up with a busy book gets only its own tag", async () => {
  const { orders, mine } = await limitedTo({ tags: ["ann"] });
  const seen: unknown[] = [];
  const subscription = mine.observe().subscribe(({ data }) => seen.push(data));
  for (let round = 1; round <= 3; round++) {
    await orders.append({ tags: ["bob"], data: "secret" });
    await orders.append({ tags: ["ann"], data: round });
    await until("the record", () => seen.includes(round));
  }
  subscription.unsubscribe();
  expect(seen).toEqual([1, 2, 3]);
});

test("others' records do not wake a reader who waits under tags, and its own do", async () => {
  const gateway = await startGateway();
  const tenant = await gateway.tenant();
  const { token } = await tenant.token({ tags: ["änn"] });
  const reads = vi.spyOn(GatewayRole.prototype, "read");
  const waiting = gateway.ask("GET", `${tenant.records}?wait=100`, { token });
  await until("the read", () => reads.mock.calls.length > 0);
  for (let round = 0; round < 10; round++) await tenant.append({ tags: ["bob"], data: "secret" });
  await tenant.append({ tags: ["änn"], data: 1 });
  expect((await within(60_000, waiting))?.body.records).toMatchObject([{ data: 1 }]);
  expect(reads.mock.calls.length).toBeLessThan(5);
  reads.mockRestore();
});

test("a refusal under tags is the same whether or not others have records", async () => {
  const refusalsWith = async (others: object[]) => {
    const { http, token } = await limitedTo({ tags: ["ann"] });
    if (others.length > 0) await http.append(...others);
    const records = [{ tags: ["ann"], data: 1 }];
    const replies = await Promise.all([
      gateway.ask("POST", http.records, { token, body: { records, unless: [{ after: 0 }] } }),
      gateway.ask("POST", http.records, { token, body: { records, unless: [{ tag: "bob", after: 0 }] } }),
      gateway.ask("POST", http.records, { token, body: { records: [...records, { tags: ["bob"], data: 2 }] } }),
      gateway.ask("POST", http.records, { token, body: { records: [{ data: 2 }] } }),
      ...["records", "tail", "latest"].map((path) => gateway.ask("GET", `${http.book}/${path}?tag=bob`, { token })),
      gateway.ask("POST", `${http.book}/trim`, { token, body: { through: 2 ** 40 } }),
      gateway.ask("POST", `${http.book}/trim`, { token, body: { through: 2 ** 40, tag: "bob" } }),
      gateway.ask("DELETE", `${http.book}?unlessAfter=0`, { token }),
    ]);
    for (const reply of replies) expectProblem(reply, "forbidden");
    expect(await http.data()).toHaveLength(others.length);
    return replies.map(({ body }) => ({ ...body, position: 0 }));
  };
  expect(await refusalsWith([{ tags: ["bob"], data: 0 }])).toEqual(await refusalsWith([]));
});

test("one refused append does not fail the others of its frame, and conditions on the token's own tag work", async () => {
  const { orders, mine } = await limitedTo({ tags: ["ann"] });
  await orders.append({ tags: ["bob"], data: 0 });
  const unless = [{ tag: "ann", after: 0 }];
  const outcomes = [
    mine.append({ tags: ["bob"], data: 1 }),
    mine.append({ tags: ["note", "ann"], data: 2 }, { unless }),
    mine.append({ tags: ["ann"], data: 3 }, { unless }),
  ].map(outcomeOf);
  expect(await Promise.all(outcomes)).toEqual(["forbidden", "ok", "condition_failed"]);
  expect(await dataOf(orders.read())).toEqual([0, 2]);
});

test("an idempotency key shows nothing of other tags' keys, and still stops a repeat", async () => {
  const { orders, mine } = await limitedTo({ tags: ["ann"] });
  const options = { idempotencyKey: "first" };
  await orders.append({ tags: ["bob"], data: 0 }, options);
  expect(await outcomeOf(mine.append({ tags: ["bob"], data: 0 }, options))).toBe("forbidden");
  const appended = await mine.append({ tags: ["ann"], data: 1 }, options);
  expect(await mine.append({ tags: ["ann"], data: 1 }, options)).toEqual(appended);
});

test("under exact books, an idempotency key shows nothing of other books' keys", async () => {
  const { whole, own, mine } = await limitedTo({ books: ["orders"] });
  const options = { idempotencyKey: "first" };
  await whole.book("other").create();
  await whole.book("other").append({ data: 0 }, options);
  expect(await outcomeOf(own.book("other").append({ data: 0 }, options))).toBe("forbidden");
  const appended = await mine.append({ data: 1 }, options);
  expect(await mine.append({ data: 1 }, options)).toEqual(appended);
  expect(await queue(own, "orders").push(2, options)).toEqual(await queue(whole, "orders").push(2, options));
});

test("a token with tags has no auxiliary data, which may sum up others' records", async () => {
  const { orders, mine } = await limitedTo({ tags: ["ann"] });
  const { last } = await orders.append({ tags: ["ann"], data: 1 });
  expect(await outcomeOf(mine.setAux(last, "sum", 1))).toBe("forbidden");
  expect(await outcomeOf(all(mine.read({ aux: "sum" })))).toBe("forbidden");
});

test("a service token's books and tags narrow its reads across tenants", async () => {
  const { whole, orders } = await limitedTo({});
  await whole.book("orders-old").create();
  await whole.book("orders-old").append({ tags: ["billed"], data: "secret" });
  await orders.append([{ data: "secret" }, { tags: ["billed"], data: 1 }]);
  const { token } = await admin.tokens.create({ books: ["orders"], tags: ["billed"] });
  expect(await dataOf((await clientOf(gateway.url, token)).allTenants().read())).toEqual([1]);
});

test("a token passes its limits on, and cannot make a wider one", async () => {
  const { own } = await limitedTo({ name: "parent", books: ["a", "b"], tags: ["x", "y"] });
  expect(await own.tokens.create({ tags: ["x"] })).toMatchObject({
    books: ["a", "b"],
    tags: ["x"],
    createdBy: { name: "parent" },
  });
  for (const wider of [{ books: ["a", "ab"] }, { tags: ["z"] }])
    expect(await outcomeOf(own.tokens.create(wider))).toBe("forbidden");
  expect(await outcomeOf(own.tokens.create({ bookPrefix: "c" }))).toBe("invalid");
});

test.each([
  [{ books: [] }, "invalid"],
  [{ tags: [] }, "invalid"],
  [{ tags: [""] }, "invalid"],
  [{ books: ["a"], bookPrefix: "b" }, "invalid"],
  [{ name: "two\nlines" }, "invalid"],
  [{ tags: Array.from({ length: 101 }, (_, n) => `${n}`) }, "too_large"],
  [{ books: Array.from({ length: 20 }, (_, n) => `${n}`.padEnd(255, "x")) }, "too_large"],
] as const)("bad limits are refused: case %#", async (body, code) => {
  expectProblem(await gateway.ask("POST", `${(await gateway.tenant()).path}/tokens`, { body }), code);
});

test("a grant that another covers can do nothing that the other cannot", () => {
  const BOOKS = ["a", "ab", "b", "a/$queue", "a/$group/g", "ab/$group/g", "a/$stream"];
  const some = (names: string[]) => fc.option(fc.subarray(names, { minLength: 1 }), { nil: undefined, freq: 2 });
  const grants: fc.Arbitrary<Grant> = fc.record({
    scopes: fc.subarray([...SCOPES], { minLength: 1 }),
    bookPrefix: fc.constantFrom(undefined, undefined, "a", "ab", "a/$"),
    books: some(BOOKS),
    tags: some(["x", "y"]),
  });
  let covered = 0;
  const property = fc.property(grants, grants, (wide, narrow) => {
    const [maker, made] = [new Rights(wide), new Rights(narrow)];
    if (!maker.covers(narrow)) return;
    covered++;
    for (const action of ["read", "append", "inspect", "create", "trim", "manage"] as const)
      for (const book of BOOKS) if (!made.refusal(action, book)) expect(maker.refusal(action, book)).toBeUndefined();
    for (const tag of [undefined, "x", "y"])
      if (!made.refusalOfTag(tag)) expect(maker.refusalOfTag(tag)).toBeUndefined();
  });
  fc.assert(property, { numRuns: 3000 });
  expect(covered).toBeGreaterThan(20);
});
