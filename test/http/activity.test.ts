/** Refusals in a tenant's activity, its history, and the ranking of all tenants. */
import { beforeAll, expect, test } from "vitest";
import { localClient } from "../../apps/gateway/socket/local-client.ts";
import type { Client } from "../../packages/sdk/index.ts";
import { queue } from "../../packages/sdk/libraries/queue/index.ts";
import { consumerGroup } from "../../packages/sdk/libraries/streams/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { range } from "../client/records.ts";
import { expectProblem, type Gateway, startGateway } from "./gateway.ts";

let gateway: Gateway;
let client: Client;
const namesIn = async (query: string) =>
  (await gateway.must("GET", `/v1/usage?${query}`)).tenants.map(({ name }) => name);

beforeAll(async () => {
  gateway = await startGateway();
  client = await localClient(gateway.service, gateway.admin);
  defer(() => client.close());
  await Promise.all([...range(600).map((n) => `idle-${n}`), "Globex Corp"].map((name) => client.tenant(name).create()));
});

async function newBook(tenant: string, quota?: object) {
  const book = client.tenant(tenant).book("b");
  await book.tenant.create({ quota });
  await book.create();
  return book;
}

test("tenants are searched in any case, and paged in the order of their names", async () => {
  expect(await namesIn("search=%20globex")).toEqual(["Globex Corp"]);
  expect(await namesIn("search=CORP")).toEqual(["Globex Corp"]);
  expect(await gateway.must("GET", "/v1/usage?search=idle&after=9&limit=2")).toEqual({
    tenants: [9, 10].map((n) => ({ name: `idle-${n}`, log: "main", storedBytes: 0 })),
    next: "11",
    total: 600,
    absent: [],
  });
  expect((await gateway.must("GET", "/v1/usage?search=idle&after=598&limit=2")).next).toBeUndefined();
  for (const query of ["after=x", "after=10000", "sort=age"])
    expectProblem(await gateway.ask("GET", `/v1/usage?${query}`), "invalid");
});

test("the busiest tenant and the fullest quota come first, wherever their names are", async () => {
  await (await newBook("y-light", { books: 4 })).append({ data: 1 });
  await (await newBook("z-heavy")).append({ data: "x".repeat(10_000) });
  await (await newBook("z-tagged", { books: 10, tags: 4 })).append({ tags: ["a", "b", "c"], data: 1 });
  expect(await namesIn("sort=load&limit=1")).toEqual(["z-heavy"]);
  expect((await gateway.must("GET", "/v1/usage?sort=quota&limit=3")).tenants).toMatchObject([
    { name: "z-tagged", fullest: { quota: "tags", used: 3, limit: 4 } },
    { name: "y-light", fullest: { quota: "books", used: 1, limit: 4 } },
    { name: "Globex Corp" },
  ]);
  await client.tenant("z-tagged").delete();
  expect(await namesIn("sort=quota&limit=1")).toEqual(["y-light"]);
});

test.each([
  ["storedBytes", 1, (book) => book.append({ data: "too long" })],
  ["tags", 1, (book) => book.append({ tags: ["a", "b"], data: 1 })],
  ["appendRecordsPerSecond", 0, (book) => book.append({ data: 1 })],
  ["books", 1, (book) => book.tenant.book("second").create()],
])(
  "a refusal by the quota %s shows in the tenant's activity, and only to it and the admin",
  async (quota, limit, act) => {
    const book = await newBook(`refused-${quota}`, { [quota]: limit });
    const { name } = book.tenant;
    await expect(act(book)).rejects.toMatchObject({ code: "quota_exceeded" });
    const refusalsPerSecond = expect.toSatisfy((rate) => rate >= 0.1 && rate <= 0.125);
    const refused = { refusedBy: quota, refusalsPerSecond, appendRecordsPerSecond: 0, appendBytesPerSecond: 0 };
    expect((await client.activity()).tenants.find(({ tenant }) => tenant === name)).toMatchObject(refused);
    expect((await namesIn("sort=load")).indexOf(name)).toBeLessThan(4);
    expect((await gateway.must("GET", "/v1/activity/history")).tenants).toContain(name);

    const [own, other] = [await book.tenant.tokens.create(), await client.tenant("idle-0").tokens.create()];
    const ask = (token: string) => gateway.ask("GET", `/v1/tenants/${name}/activity`, { token });
    for (const token of [own.token, gateway.admin])
      expect((await ask(token)).body.points.at(-1)).toMatchObject(refused);
    expectProblem(await ask(other.token), "forbidden");
  },
);

test("the admin's look at a tenant's work is not held by its read rate, and is not its activity", async () => {
  const book = await newBook("watched");
  const group = consumerGroup(book, "g");
  await group.create();
  await group.rewind({ after: 0 });
  await queue(book.tenant, "mail").push(1);
  await book.tenant.update({ quota: { readBytesPerSecond: 0 } });
  const readRate = async () =>
    (await gateway.must("GET", "/v1/tenants/watched/activity")).points.at(-1).readBytesPerSecond;
  for (const path of ["books/b/groups/g", "queues", "functions"])
    await gateway.must("GET", `/v1/tenants/watched/${path}`);
  expect(await readRate()).toBe(0);
  const { token } = await book.tenant.tokens.create();
  expectProblem(await gateway.ask("GET", "/v1/tenants/watched/books/b/groups/g", { token }), "quota_exceeded");
});
