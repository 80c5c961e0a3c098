import fc from "fast-check";
import { firstValueFrom, take, toArray } from "rxjs";
import { expect, test } from "vitest";
import { KEY_SEARCH_RECORDS } from "../../packages/vlog/read/posting-scan.ts";
import { hashText } from "../../packages/wire/partition.ts";
import { sharedServer } from "./rig.ts";

const { setUp } = sharedServer();

/** Two keys with one hash, which the index cannot tell apart. */
const [KEY, TWIN] = ["user-36153", "user-226846"];

async function dataOf(records) {
  const found = [];
  for await (const { data } of records) found.push(data);
  return found;
}

test("a read by key gives exactly that key's records, with any other selection and any size of page", async () => {
  expect(hashText(KEY)).toBe(hashText(TWIN));
  const { client, tenant, books } = await setUp("a");
  const labels = fc.record({ key: fc.constantFrom(KEY, TWIN, "other", undefined), tags: fc.subarray(["x", "y"]) });
  const records = fc.sample(labels, { seed: 1, numRuns: 120 }).map((each, data) => ({ ...each, data }));
  const { first } = await books[0].append(records);
  const sources = [books[0], tenant, client.allTenants({ prefix: tenant.name })];
  const query = fc.record({
    key: fc.constantFrom(KEY, "other", "absent"),
    tag: fc.constantFrom(undefined, ["x"], ["x", "y"]),
    direction: fc.constantFrom("forward", "backward"),
    limit: fc.integer({ min: 1, max: 40 }),
  });
  const agrees = fc.asyncProperty(fc.nat(2), query, async (source, options) => {
    const { key, tag, direction } = options;
    const wanted = records.filter((each) => each.key === key && (tag?.some((t) => each.tags.includes(t)) ?? true));
    const seqs = [];
    for (let from = {}, more = true; more;) {
      const page = await sources[source].page({ ...options, ...from });
      seqs.push(...page.records.map(({ seq }) => seq));
      [from, more] = [{ [direction === "forward" ? "after" : "before"]: page.cursor }, page.more];
    }
    expect(direction === "forward" ? seqs : seqs.toReversed()).toEqual(wanted.map(({ data }) => first + data));
  });
  await fc.assert(agrees, { seed: 1, numRuns: 60 });
  await expect(books[0].count({ key: KEY })).rejects.toMatchObject({ code: "invalid" });
});

test("a subscriber by key gets only that key's records", async () => {
  const [book] = (await setUp("a")).books;
  const followed = firstValueFrom(book.observe({ key: KEY }).pipe(take(3), toArray()));
  for (let data = 0; data < 9; data++) await book.append({ data, key: [TWIN, undefined, KEY][data % 3] });
  expect((await followed).map(({ data }) => data)).toEqual([2, 5, 8]);
});

test("a page by key searches a bounded range and says how far it got, and whole reads go on from there", async () => {
  const { client, tenant, books } = await setUp("a");
  const [book] = books;
  const { first } = await book.append({ data: "old", key: "old" });
  const filler = Array.from({ length: 10_000 }, () => ({ data: 0 }));
  for (let count = 0; count < KEY_SEARCH_RECORDS * 1.1; count += filler.length) await book.append(filler);
  const { last } = await book.append({ data: "new", key: "new" });

  const forward = await book.page({ key: "new" });
  expect(forward).toMatchObject({ records: [], more: true, cursor: first + KEY_SEARCH_RECORDS - 1 });
  const backward = await book.page({ key: "old", direction: "backward" });
  expect(backward).toMatchObject({ records: [], more: true, cursor: last - KEY_SEARCH_RECORDS + 1 });
  for (const source of [book, client.allTenants({ prefix: tenant.name })]) {
    expect(await dataOf(source.read({ key: "new" }))).toEqual(["new"]);
    expect(await dataOf(source.read({ key: "old", direction: "backward" }))).toEqual(["old"]);
  }
  expect(await dataOf(book.read({ key: "new", follow: true, limit: 1 }))).toEqual(["new"]);
  expect([(await book.readNext({ key: "new" })).seq, (await book.readPrev({ key: "old" })).seq]).toEqual([last, first]);
});

test("records whose key only shares the hash end a page before they cost more than a full one", async () => {
  const [book] = (await setUp("a")).books;
  const twins = Array.from({ length: 6 }, () => ({ data: new Uint8Array(1_000_000), key: TWIN }));
  await book.append(twins);
  await book.append([...twins, { data: 1, key: KEY }]);
  expect(await book.page({ key: KEY })).toMatchObject({ records: [], more: true });
  expect(await dataOf(book.read({ key: KEY }))).toEqual([1]);
});
