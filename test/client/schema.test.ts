import { setTimeout as sleep } from "node:timers/promises";
import { firstValueFrom, lastValueFrom, take, toArray } from "rxjs";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { JsonText } from "../../packages/sdk/index.ts";
import { consumerGroup, joinTable, processor } from "../../packages/sdk/libraries/streams/index.ts";
import { sharedLog } from "../libraries/store/storing.ts";
import { collect, dataOf, range } from "./records.ts";

const newTenant = sharedLog();
const ORDER = z.object({ cost: z.number().positive(), at: z.iso.date().transform((text) => new Date(text)) });
const given = (cost) => ({ cost, at: "2024-05-01" });
const typed = (cost) => ({ cost, at: new Date("2024-05-01") });

describe.each([
  ["a schema", ORDER],
  ["a schema that gives promises", ORDER.refine(async ({ cost }) => sleep(cost % 3, true))],
])("a book with %s", (_, schema) => {
  async function setUp() {
    const tenant = await newTenant();
    await tenant.book("orders").create();
    return { tenant, plain: tenant.book("orders"), orders: tenant.book("orders", { schema }) };
  }

  test("stores JSON in call order, refuses a bad append whole, and types every kind of read", async () => {
    const { plain, orders } = await setUp();
    const changed = given(1);
    const appends = [
      orders.append({ data: changed }),
      ...range(5).map((n) => orders.append({ tags: ["t"], data: given(n + 2) })),
    ];
    changed.cost = -1;
    await expect(orders.append([{ data: given(9) }, { data: given(0) }])).rejects.toMatchObject({
      code: "invalid",
      message: expect.stringMatching(/^records\[1\]\.data does not fit the schema of book "orders": "cost": /),
    });
    await expect(orders.append({ data: new JsonText('{"cost":"4"}') })).rejects.toThrow(/does not fit/);
    await expect(orders.append({ data: Uint8Array.of(1) })).rejects.toThrow(/must be JSON/);
    await Promise.all(appends);
    const costs = [1, 2, 3, 4, 5, 6];
    expect((await collect(plain.read())).map(({ data, binary }) => [data, binary])).toEqual(
      costs.map((cost) => [given(cost), false]),
    );
    expect(await dataOf(orders.read())).toEqual(costs.map(typed));
    const firsts = [
      orders.readNext(),
      firstValueFrom(orders.observe()),
      orders.page().then(({ records }) => records[0]),
    ];
    expect(await Promise.all(firsts)).toMatchObject(range(3).map(() => ({ data: typed(1) })));
    expect((await orders.latest({ tags: ["t"] })).records[0].data).toEqual(typed(6));
  });

  test("reports a stored record that does not fit with its seq, or sends it to the dead letters", async () => {
    const { tenant, plain, orders } = await setUp();
    const seq = (await plain.append([given(1), given(-1), given(2)].map((data) => ({ key: "k", data })))).first + 1;
    const refusal = {
      code: "invalid",
      details: { book: "orders", seqs: [seq, seq] },
      message: expect.stringContaining(`seq ${seq}`),
    };
    const seen = [];
    await expect(lastValueFrom(orders.consume({}, ({ data }) => seen.push(data)))).rejects.toMatchObject(refusal);
    expect([seen, await dataOf(orders.read({ after: seq }))]).toEqual([[typed(1)], [typed(2)]]);
    const page = await orders.page();
    expect(page).toMatchObject({ records: [{ data: typed(1) }], cursor: seq - 1, more: true });
    await expect(orders.page({ after: page.cursor })).rejects.toMatchObject(refusal);
    const pages = orders.pages({ direction: "backward" });
    expect((await pages.next()).value.records).toMatchObject([{ data: typed(2) }]);
    await expect(pages.next()).rejects.toMatchObject(refusal);
    const once = { retry: { attempts: 1 } };
    await expect(lastValueFrom(consumerGroup(orders, "stops", once).consume(() => {}))).rejects.toMatchObject(refusal);

    const options = { ...once, deadLetter: "dead" };
    for (const results of [
      consumerGroup(orders, "each", options).consume(({ data }) => data),
      consumerGroup(orders, "batch", options).consumeBatch(([{ data }]) => data, { maxWaitMs: 0 }),
      processor(orders, "p", options).run(({ data }) => data),
    ]) {
      expect(await firstValueFrom(results.pipe(take(2), toArray()))).toEqual([typed(1), typed(2)]);
    }
    const letter = {
      data: given(-1),
      headers: { "weftlog-seq": `${seq}`, "weftlog-error": expect.stringMatching(/"cost"/) },
    };
    expect(await collect(tenant.book("dead").read())).toMatchObject([letter, letter, letter]);
  });

  test("types the rows that a join has kept, and null removes one", async () => {
    const { tenant, orders } = await setUp();
    await tenant.book("asks").create();
    const [row, ask] = [(data) => ({ book: "orders", key: "k", data }), { book: "asks", key: "k", data: 0 }];
    await tenant.append([row(given(1)), ask, row(null), ask]);
    const rows = joinTable(tenant.book("asks"), orders, "rows").run((_ask, found) => found?.data);
    expect(await firstValueFrom(rows.pipe(take(2), toArray()))).toEqual([typed(1), undefined]);
  });
});

test("data that would not fit after its trip through JSON is refused, and so are bad options", async () => {
  const tenant = await newTenant();
  const dates = tenant.book("dates", { schema: z.date() });
  await expect(dates.append({ data: new Date() })).rejects.toThrow(/data does not fit the schema/);
  expect(() => tenant.book("b", { schema: {} })).toThrow(/must be a Standard Schema/);
  expect(() => tenant.book("b", { schema: ORDER, codec: {} })).toThrow(/cannot be combined with a codec/);
});
