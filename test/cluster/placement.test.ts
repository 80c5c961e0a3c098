import { lastValueFrom, take, toArray } from "rxjs";
import { beforeAll, expect, test } from "vitest";
import { mergeOrdered, processor } from "../../packages/sdk/libraries/streams/index.ts";
import { hashText, partitionOfHash } from "../../packages/wire/partition.ts";
import { defer } from "../../testbed/cleanup.ts";
import { startCluster } from "../../testbed/cluster.ts";
import { collect, dataOf, range } from "../client/records.ts";

const SHARDS = ["s1", "s2", "s3"];

let cluster;
let client;
/** The same tenant, through the gateway that writes and through one that has none of the records in its cache. */
let writer;
let reader;

beforeAll(async () => {
  // No server may be suspected here, or a shard would move to another's.
  cluster = await startCluster({ shards: 3, policy: "replace", copies: 1, gateways: 2, detectMs: 5000 });
  client = await cluster.connect({ url: cluster.urls[0] });
  writer = client.tenant("acme");
  await writer.create();
  reader = (await cluster.connect({ url: cluster.urls[1] })).tenant("acme");
});

async function makeBook(name, placement) {
  await writer.book(name).create({ placement });
  return writer.book(name);
}

const onShard = (book, shard) => dataOf(reader.book(book.name).read({ shard, linearizable: true }));

test("a book with a set of shards stays within it", async () => {
  const book = await makeBook("set", { shards: ["s1", "s3"] });
  await Promise.all(range(40).map((data) => book.append({ data })));
  expect(await onShard(book, ["s1", "s3"])).toEqual(range(40));
  expect(await onShard(book, "s2")).toEqual([]);
  await expect(book.append({ data: 0 }, { shard: "s2" })).rejects.toMatchObject({ code: "invalid" });
  await expect(makeBook("nowhere", { shards: ["s9"] })).rejects.toMatchObject({ code: "invalid" });
});

test.each(["key", "tag"])("a book placed by %s keeps each one on one shard, in call order", async (by) => {
  const book = await makeBook(`by-${by}`, { by });
  const labelOf = (data) => `label-${data % 12}`;
  const recordOf = (data) => (by === "key" ? { data, key: labelOf(data) } : { data, tags: [labelOf(data), "all"] });
  await Promise.all(range(120).map((data) => book.append(recordOf(data))));
  const byLabel = (values) => values.toSorted((a, b) => (a % 12) - (b % 12));
  for (const [index, shard] of SHARDS.entries()) {
    const expected = range(120).filter((data) => partitionOfHash(hashText(labelOf(data)), 3) === index);
    expect(expected).not.toEqual([]);
    expect(byLabel(await onShard(book, shard))).toEqual(byLabel(expected));
  }
});

test("an append may name its shard, and a subscriber some of the shards", async () => {
  const book = await makeBook("named");
  const subscribed = reader.book("named").read({ shard: ["s1", "s3"], follow: true, limit: 20, linearizable: true });
  const live = dataOf(subscribed);
  await Promise.all(range(30).map((data) => book.append({ data }, { shard: SHARDS[data % 3] })));
  expect(await live).toEqual(range(30).filter((data) => data % 3 !== 1));
  expect(await onShard(book, "s2")).toEqual(range(30).filter((data) => data % 3 === 1));
  expect(await onShard(book, undefined)).toEqual(range(30));
});

test("shard subsets merge into the total order, and an idle one holds up nothing", async () => {
  const book = await makeBook("merged");
  const add = (values, shards) => Promise.all(values.map((data) => book.append({ data }, { shard: shards[data % 2] })));
  await add(range(20), ["s1", "s3"]);
  const source = reader.book("merged");
  const inputs = [["s1"], ["s2", "s3"]].map((shard) => ({ source, shard }));
  const merged = lastValueFrom(mergeOrdered(inputs).pipe(take(40), toArray()));
  await add(range(40).slice(20), ["s2", "s3"]);
  expect((await merged).map(({ data }) => data)).toEqual(range(40));
});

test("a processor commits to books of any placement", async () => {
  const input = await makeBook("input", { by: "key" });
  const outputs = [await makeBook("out-keyed", { by: "key" }), await makeBook("out-pinned", { shards: ["s3"] })];
  await Promise.all(range(20).map((data) => input.append({ data, key: `${data}` })));
  const copying = processor(input, "copy");
  const copied = copying.run(({ key, data }, step) =>
    outputs.forEach(({ name }) => step.emit({ book: name, key, data })),
  );
  await lastValueFrom(copied.pipe(take(20)));
  await copying.close();
  for (const book of outputs) expect(await onShard(book, undefined)).toEqual(await onShard(input, undefined));
});

test("a placement passes down the line of successors", async () => {
  for (const shard of ["first", "second"]) await client.shards.add({ shard });
  const book = await makeBook("inherited", { shards: ["first"] });
  await book.append({ data: "before" });
  await client.shards.finalize("first", { successor: "second" });
  await book.append({ data: "between" });
  await client.shards.finalize("second", { successor: "s2", graceSeconds: 0 });
  await book.append({ data: "after" });
  await book.append({ data: "by its old name" }, { shard: "first" });
  expect(await onShard(book, "first")).toEqual(["before"]);
  expect(await onShard(book, "second")).toEqual(["between"]);
  expect(await onShard(book, "s2")).toEqual(["after", "by its old name"]);
});

test("a pinned book is read with the servers of every other shard frozen", async () => {
  const [pinned, spread] = [await makeBook("pinned", { shards: ["s2"] }), await makeBook("spread", { by: "key" })];
  for (const data of range(30)) await Promise.all([pinned.append({ data }), spread.append({ data, key: `${data}` })]);
  await reader.book("pinned").tail({ linearizable: true });

  const { servers } = (await client.status()).shards.find(({ name }) => name === "s2");
  const others = cluster.all("storage").filter(({ name }) => !servers.includes(name));
  expect(others).toHaveLength(2);
  for (const server of others) {
    server.freeze();
    defer(() => server.thaw());
  }
  expect(await onShard(pinned, undefined)).toEqual(range(30));
  const needsOthers = collect(reader.book("spread").read({ signal: AbortSignal.timeout(300) }));
  await expect(needsOthers).rejects.toMatchObject({ name: "TimeoutError" });
});
