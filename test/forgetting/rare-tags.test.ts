import { rmSync } from "node:fs";
import { join as joinPath } from "node:path";
import { firstValueFrom } from "rxjs";
import { describe, expect, test } from "vitest";
import { open } from "../../apps/embedded/index.ts";
import { consumerGroup, join, processor, tumbling, windows } from "../../packages/sdk/libraries/streams/index.ts";
import { commandPart } from "../../packages/vlog/index/frame-header.ts";
import { MOST_BOOK_ROWS, MOST_WATCHED_TAGS } from "../../packages/vlog/janitor/watched-tags.ts";
import { defer } from "../../testbed/cleanup.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { until } from "../../testbed/until.ts";
import { dataOf, range } from "../client/records.ts";
import { unpackSample } from "../formats/sample.ts";
import { Pair, partOf } from "../index/pair.ts";
import { ENDLESS_LEASE } from "../libraries/streams/grouping.ts";
import { filesWith, makeBook } from "./disk.ts";

const ALL = { through: Number.MAX_SAFE_INTEGER };
const TRIMMED = { code: "trimmed" };
const OPTIONS = { tag: "rare", leaseMs: ENDLESS_LEASE.leaseMs };
const TIMED = { ...OPTIONS, eventTime: { of: ({ data }) => data, late: "drop" } };
const LATEST = { initial: () => 0, add: (_value, { data }) => data };

async function start(data = scratchDir()) {
  const client = await open({ data });
  defer(() => client.close());
  return { client, data };
}

const tagged = (tag, data = 0) => ({ data, key: "key", tags: [tag] });
const others = (count) => range(count).map((n) => tagged(`other ${n}`));
const outcomeOf = (promise) => promise.catch(({ code }) => code);

/** Where a reader that has seen all of the book stands. */
async function caughtUp(book) {
  const { position } = await book.count({ linearizable: true });
  return { after: position, trimsAfter: position };
}

const consuming = (group) => [group, group.consume(({ data }) => data)];

/** Each gives a handle, and results of which the first is the first new rare record's data. */
const CONSUMERS = {
  group: (book) => consuming(consumerGroup(book, "c", OPTIONS)),
  "group on a list of tags": (book) => consuming(consumerGroup(book, "c", { ...OPTIONS, tag: ["never", "rare"] })),
  "group over a tenant": (book) => consuming(consumerGroup(book.tenant, "c", OPTIONS)),
  processor(book) {
    const handle = processor(book, "c", OPTIONS);
    return [handle, handle.run(({ data }) => data)];
  },
  windows(book) {
    const handle = windows(book, "c", { ...TIMED, window: tumbling(10) });
    return [handle, handle.aggregate(LATEST, ({ value }) => value)];
  },
  join(book) {
    const handle = join(book.tenant.book("left"), book, "c", { ...TIMED, withinMs: 0 });
    return [handle, handle.run((_left, { data }) => data)];
  },
};

describe.concurrent.each(["listed", "purged"])("with the trimmed records %s", (state) => {
  test("a stopped consumer goes on, unless a record of its tag was trimmed", async () => {
    const data = scratchDir();
    let { client } = await start(data);
    const cases = Object.keys(CONSUMERS).flatMap((kind) => [`${kind}: spared`, `${kind}: overtaken`]);
    const consumerOf = (name) => CONSUMERS[name.split(":")[0]](client.tenant(name).book("book"));
    const append = async (name, at) => {
      await client
        .tenant(name)
        .book("left")
        .append(tagged(name.startsWith("join") ? "rare" : "other", at));
      // The second record closes the window of the first.
      const times = name.startsWith("windows") ? [at, at + 10] : [at];
      return client
        .tenant(name)
        .book("book")
        .append(times.map((time) => tagged("rare", time)));
    };
    const forAll = (run) => Promise.all(cases.map(run));

    await forAll(async (name) => {
      const book = await makeBook(client, name, "book");
      await makeBook(client, name, "left");
      await append(name, 10);
      const [handle, results] = consumerOf(name);
      const subscription = results.subscribe();
      await until("no lag", async () => (await handle.describe().catch(() => ({}))).lag === 0);
      await handle.close();
      subscription.unsubscribe();
      await book.append(others(name === "group: spared" ? 3000 : 3));
      if (name.endsWith("overtaken")) await book.append([tagged("rare"), ...others(1)]);
      await book.trim(ALL);
    });
    if (state === "purged") {
      await client.reclaim();
      await client.close();
      ({ client } = await start(data));
    }
    const outcomes = await forAll(async (name) => {
      const [handle, results] = consumerOf(name);
      const { first, last } = await append(name, 20);
      expect((await handle.describe()).lag).toBe(last - first + (name.startsWith("join") ? 2 : 1));
      const outcome = await outcomeOf(firstValueFrom(results));
      await handle.close();
      return `${name} ${outcome}`;
    });
    expect(outcomes).toEqual(cases.map((name) => `${name} ${name.endsWith("spared") ? 20 : "trimmed"}`));
  });

  test("only a later trim of the tag in a book that is read counts, and a book's earlier life is in doubt", async () => {
    const { client } = await start();
    const [book, outside, reborn] = await Promise.all(["a/1", "b/1", "b/2"].map((name) => makeBook(client, "t", name)));
    const { tenant } = book;
    await book.trim({ through: (await book.append(tagged("rare"))).last });
    await client.reclaim();
    await consumerGroup(tenant, "c", { tag: "rare", bookPrefix: "a/" }).create();
    const read = { ...(await caughtUp(book)), tag: "rare", after: 0 };
    await reborn.append(tagged("rare"));
    await reborn.delete();
    await reborn.create();
    await outside.append(tagged("rare"));
    for (const each of [book, outside, reborn]) await each.trim({ through: (await each.append(others(1))).last });
    await book.append(tagged("rare", 1));
    if (state === "purged") await client.reclaim();
    expect(await dataOf(book.read(read))).toEqual([1]);
    expect(await dataOf(tenant.read({ ...read, bookPrefix: "a/" }))).toEqual([1]);
    for (const source of [tenant, outside, reborn]) await expect(source.page(read)).rejects.toMatchObject(TRIMMED);
  });
});

test.concurrent("retention of other tags' records spares a stopped group", async () => {
  const { client } = await start();
  const book = await makeBook(client, "t", "book", { retention: { bytes: 100 } });
  const group = consumerGroup(book, "c", OPTIONS);
  await group.create();
  await book.append([...others(100), tagged("rare", 1)]);
  await until("the trim", async () => (await book.get()).floor > 0);
  expect(await firstValueFrom(group.consume(({ data }) => data))).toBe(1);
  await group.close();
});

test.concurrent("a tag is in doubt for what was purged before a group named it, and is erased with its last group", async () => {
  const { client, data } = await start();
  const book = await makeBook(client, "t", "book");
  const doomed = await makeBook(client, "doomed", "book");
  const tag = "SECRET tag";
  const trimAfter = async (each, records) => each.trim({ through: (await each.append(records)).last });
  const early = { ...(await caughtUp(book)), tag };
  await trimAfter(book, tagged(tag));
  await client.reclaim();
  await expect(book.page(early)).rejects.toMatchObject(TRIMMED);

  const group = consumerGroup(book, "c", { tag });
  await group.create();
  await consumerGroup(doomed, "c", { tag }).create();
  const late = { ...(await caughtUp(book)), tag };
  await trimAfter(book, others(1));
  await trimAfter(doomed, tagged(tag));
  await client.reclaim();
  await client.close();
  // So that the evidence has to come from a checkpoint.
  rmSync(joinPath(data, "index"), { recursive: true });
  const again = (await start(data)).client;
  const same = again.tenant("t").book("book");
  for (const source of [same, same.tenant]) {
    await expect(source.page(early)).rejects.toMatchObject(TRIMMED);
    expect(await dataOf(source.read(late))).toEqual([]);
  }

  await consumerGroup(same, "c").delete();
  await again.tenant("doomed").delete();
  await again.reclaim();
  expect(filesWith(data, tag)).toEqual([]);
  await expect(same.page(late)).rejects.toMatchObject(TRIMMED);
});

test.concurrent("past a tenant's bounds reads fail, and a tag that was watched before keeps its place", async () => {
  const { client } = await start();
  const tags = range(MOST_WATCHED_TAGS).map((n) => `tag ${n}`);
  const books = await Promise.all(
    range(MOST_BOOK_ROWS / MOST_WATCHED_TAGS + 1).map((n) => makeBook(client, "t", `book ${n}`)),
  );
  const quiet = await makeBook(client, "t", "quiet");
  await consumerGroup(quiet, "c", { tag: "rare" }).create();
  await quiet.trim({ through: (await quiet.append(others(1))).last });
  await client.reclaim();
  await makeBook(client, "t", "a/$group/malformed", { metadata: { tags: [7, "", "x".repeat(3000)] } });
  await makeBook(client, "t", "a/$group/many", { metadata: { tags } });
  const from = await caughtUp(quiet);
  for (const book of books) await book.trim({ through: (await book.append(tags.map((tag) => tagged(tag)))).last });
  await quiet.trim({ through: (await quiet.append(others(1))).last });
  await client.reclaim();
  expect(await dataOf(quiet.read({ ...from, tag: "rare" }))).toEqual([]);
  await expect(quiet.page({ ...from, tag: tags.at(-1) })).rejects.toMatchObject(TRIMMED);
  // The books' rows run out before the last tags, whose losses then count for every book.
  expect(await dataOf(quiet.read({ ...from, tag: "tag 0" }))).toEqual([]);
  await expect(quiet.page({ ...from, tag: tags.at(-2) })).rejects.toMatchObject(TRIMMED);
  for (const book of books) {
    for (const tag of tags.slice(-3)) await expect(book.page({ ...from, tag })).rejects.toMatchObject(TRIMMED);
  }
});

test.concurrent("what format 1 trimmed is in doubt, and what is trimmed after the upgrade is not", async () => {
  const { client } = await start(joinPath(unpackSample(1), "data"));
  for (const name of ["acme", "imported"]) {
    const book = client.tenant(name).book("orders");
    const { floor } = await book.get();
    await book.trim({ through: (await book.readNext()).seq });
    const read = { tag: "never", trimsAfter: 0 };
    await expect(book.page({ ...read, after: floor - 1 })).rejects.toMatchObject(TRIMMED);
    expect(await dataOf(book.read({ ...read, after: floor }))).toEqual([]);
  }
});

test("an imported floor stays in doubt under a later trim", async () => {
  const pair = new Pair().open(2, "filler", "more").open(1);
  const { rig } = pair;
  const command = (each) => rig.write([commandPart(1, each)]);
  command({ type: "beginImport", through: 3 });
  command({ type: "createBook", book: "book", settings: {} });
  command({ type: "importFloor", book: "book", floor: 2 });
  command({ type: "endImport" });
  rig.write([partOf({ tenant: 1, appends: [{ records: [{ book: "book", tags: ["other"], data: "0" }] }] })]);
  expect(command({ type: "trim", book: "book", ...ALL })).toEqual([{ effect: { floor: rig.index.position - 1 } }]);
  const read = { tenant: 1, book: "book", tags: ["rare"], trimsAfter: 1 };
  expect(await rig.read({ ...read, after: 1 })).toMatchObject(TRIMMED);
  expect(await rig.read({ ...read, after: 2 })).toMatchObject({ count: 0 });
});
