import { expect, test, vi } from "vitest";
import { MemoryBus } from "../../apps/embedded/memory-bus.ts";
import { encodeMessage } from "../../packages/log/messages.ts";
import { partitionOf } from "../../packages/sdk/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { collect, dataOf, range, recordsOf } from "../client/records.ts";
import { sharedServer } from "./rig.ts";

const { connect, setUp } = sharedServer();

test.each([
  ["large", 2, 400],
  ["small", 100, 8],
])("each of 4 partitions moves a quarter of the bytes of %s batches", async (_size, batches, each) => {
  const { books, traffic } = await setUp("book");
  for (const batch of range(batches)) {
    await books[0].append(range(each).map((at) => ({ key: `key ${batch * each + at}`, data: new Uint8Array(900) })));
  }
  const hand = vi.spyOn(MemoryBus.prototype, "hand");
  defer(() => hand.mockRestore());
  const cost = async (partition) => {
    hand.mockClear();
    traffic.receivedBytes = 0;
    const { length } = await collect(books[0].read({ partition }));
    const bus = hand.mock.calls.reduce(
      (sum, [, sent]) => sum + ("type" in sent ? encodeMessage(sent) : sent).length,
      0,
    );
    return { records: length, bus, socket: traffic.receivedBytes };
  };
  const whole = await cost(undefined);
  expect(whole.bus).toBeGreaterThan(800 * 900);
  for (const index of range(4)) {
    const share = await cost({ index, of: 4 });
    expect(share.records).toBeGreaterThan(160);
    for (const way of ["bus", "socket"]) expect(share[way] / whole[way], way).toBeLessThan((1.1 * share.records) / 800);
  }
});

test("a list of partitions reads and counts what `partitionOf` puts in them", async () => {
  const { books, tenant } = await setUp("book");
  await books[0].append(range(300).map((data) => ({ data, ...(data % 3 && { key: `é${data}` }) })));
  const partition = { index: [5, 0, 3], of: 7 };
  const wanted = (await collect(books[0].read())).filter((record) => partition.index.includes(partitionOf(record, 7)));
  expect(await collect(books[0].read({ partition }))).toEqual(wanted);
  expect(await collect(tenant.read({ partition, direction: "backward" }))).toEqual(wanted.toReversed());
  expect(await tenant.count({ partition, limit: wanted.length })).toMatchObject({ count: wanted.length, more: false });
  expect(await books[0].count({ partition, limit: 9 })).toMatchObject({ count: 9, more: true });
  for (const index of [[], [7], [-1], ["1"], 1.5]) {
    await expect(books[0].page({ partition: { index, of: 7 } })).rejects.toMatchObject({ code: "invalid" });
    await expect(books[0].count({ partition: { index, of: 7 } })).rejects.toMatchObject({ code: "invalid" });
  }
});

test("a read finds its partition behind more of a hot key than one step looks at", async () => {
  const { books } = await setUp("book");
  const tags = range(64).map(String);
  await books[0].append(range(5000).map((data) => ({ data, key: "hot", tags: [tags[data % 2]] })));
  await books[0].append({ data: "found", key: "cold", tags: ["63"] });
  const partition = { index: partitionOf({ key: "cold", seq: 0 }, 1000), of: 1000 };
  expect(await dataOf(books[0].read({ partition, tag: tags }))).toEqual(["found"]);
  expect((await books[0].count({ tag: tags })).count).toBe(5001);
});

test("`bookPrefix` narrows a read across a tenant, and never widens a token", async () => {
  const { books, tenant } = await setUp("eu/a", "eu/b", "us/a", "eu/a/$group/g");
  for (const book of books) await book.append({ data: book.name });
  expect(await dataOf(tenant.read({ bookPrefix: "eu/a", hidden: true }))).toEqual(["eu/a", "eu/a/$group/g"]);
  const { token } = await tenant.tokens.create({ scopes: ["consume"], bookPrefix: "eu/" });
  const own = (await connect(token)).client.tenant(tenant.name);
  expect(await own.access()).toEqual({ scopes: ["consume"], bookPrefix: "eu/" });
  expect(await dataOf(own.read({ bookPrefix: "" }))).toEqual(["eu/a", "eu/b"]);
  expect([(await own.count()).count, (await own.count({ bookPrefix: "eu/b" })).count]).toEqual([2, 1]);
  for (const refused of [() => own.page({ bookPrefix: "us" }), () => own.book("us/a").count()]) {
    await expect(refused()).rejects.toMatchObject({ code: "forbidden" });
  }
  await expect(books[0].page({ bookPrefix: "eu" })).rejects.toMatchObject({ code: "invalid" });
});

test.each(["listed", "purged"])("across a tenant, only a later trim fails a read, its records %s", async (state) => {
  const { client, tenant, books } = await setUp("a/kept", "a/old", "a/new", "a/kept/$group/g", "b/other");
  const [kept, old, recent, ...unseen] = books;
  const trim = async (...doomed) => {
    for (const book of doomed) await book.trim({ through: Number.MAX_SAFE_INTEGER });
    if (state === "purged") await client.reclaim();
  };
  const { first } = await kept.append(recordsOf([1, 2]));
  const { last: floor } = await recent.append({ data: 3 });
  for (const book of [old, ...unseen]) await book.append({ data: "trimmed" });
  await trim(old);
  const page = await tenant.page({ limit: 1 });
  await trim(...unseen);
  const read = (after) => dataOf(tenant.read({ after, trimsAfter: page.position, bookPrefix: "a/" }));
  expect(await read(first)).toEqual([2, 3]);
  await expect(tenant.page({ after: first, onTrimmed: "fail" })).rejects.toMatchObject({ code: "trimmed" });
  await trim(recent);
  for (const after of [0, first]) {
    await expect(read(after)).rejects.toMatchObject({ code: "trimmed", details: { book: "a/new", floor } });
  }
  expect(await read(floor)).toEqual([]);
});

test.each([false, true])(
  "a failing read from the start passes older trims on every page (follow: %s)",
  async (follow) => {
    const { tenant, books } = await setUp("kept", "old");
    await books[0].append(recordsOf(range(5).map(() => new Uint8Array(1024 * 1024))));
    await books[1].trim({ through: (await books[1].append({ data: 0 })).last });
    await books[0].append({ data: "last" });
    expect((await dataOf(tenant.read({ onTrimmed: "fail", follow, limit: 6 }))).at(-1)).toBe("last");
  },
);

test("with `trimsAfter`, a later trim of any one tag fails a read, even from 0", async () => {
  const { tenant, books } = await setUp("book");
  const { first, last } = await books[0].append(["a", "b", "c"].map((tag) => ({ data: tag, tags: [tag] })));
  await books[0].trim({ through: last, tag: "a" });
  const options = { tag: ["a", "b", "c"], trimsAfter: (await tenant.count()).position };
  for (const source of [books[0], tenant]) expect(await dataOf(source.read(options))).toEqual(["b", "c"]);
  await books[0].trim({ through: last, tag: "b" });
  for (const source of [books[0], tenant]) {
    await expect(source.page(options)).rejects.toMatchObject({ details: { tag: "b", floor: first + 1 } });
    expect((await source.count({ tag: options.tag })).count).toBe(1);
  }
  await books[0].trim({ through: last });
  await expect(books[0].page({ trimsAfter: options.trimsAfter })).rejects.toMatchObject({ details: { floor: last } });
});

test("a record is plain data, whatever its neighbours hold", async () => {
  const { books } = await setUp("book");
  const values = [null, new Uint8Array([91, 44]), "é],[", { a: [1] }, new Uint8Array(0), "x".repeat(40_000), 7];
  await books[0].append(recordsOf(values));
  const records = await collect(books[0].read());
  expect(records.map(({ data }) => data)).toEqual(values);
  const plain = { seq: records[3].seq, time: records[3].time, book: "book", tags: [], data: { a: [1] } };
  expect(records[3]).toStrictEqual(plain);
  expect([{ ...records[3] }, JSON.parse(JSON.stringify(records[3]))]).toStrictEqual([plain, plain]);
  expect([new TextDecoder().decode(records[3].raw), records[3].binary, records[1].binary]).toEqual([
    '{"a":[1]}',
    false,
    true,
  ]);
});

test("`close` waits for its hooks, which can still read and write", async () => {
  const { client, tenant, books } = await setUp("book");
  const seen: unknown[] = [];
  tenant.beforeClose(() => seen.push("taken back"))();
  tenant.beforeClose(() => Promise.reject(new Error("this one fails")));
  books[0].tenant.beforeClose(async () => {
    await books[0].append({ data: "handed over" });
    seen.push(tenant.closing.aborted, ...(await dataOf(books[0].read({ follow: true, limit: 1 }))));
  });
  await client.close();
  expect(seen).toEqual([true, "handed over"]);
  await expect(books[0].append({ data: "late" })).rejects.toMatchObject({ code: "unavailable" });
});
