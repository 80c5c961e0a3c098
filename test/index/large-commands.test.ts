import { expect, test, vi } from "vitest";
import { commandPart } from "../../packages/vlog/index/frame-header.ts";
import { FLUSH_LIMITS } from "../../packages/vlog/index/log-index.ts";
import { usageOf } from "../../packages/vlog/index/usage.ts";
import { range } from "../client/records.ts";
import { partOf } from "./pair.ts";
import { Rig } from "./rig.ts";

function stage(books, settings = {}) {
  const rig = new Rig(FLUSH_LIMITS);
  const command = (each) => rig.write([commandPart(1, each)])[0].effect;
  command({ type: "openTenant", name: "acme", settings: {} });
  rig.write(books.map((book) => commandPart(1, { type: "createBook", book, settings })));
  return { rig, command, usage: () => usageOf(rig.index.catalog, 1) };
}

const HIDDEN = range(5000).map((n) => `orders/$group/${n}`);

test("a book with thousands of hidden books is deleted by several commands, and goes last", () => {
  const { rig, command, usage } = stage(["orders", "other", ...HIDDEN], { metadata: "{}" });
  const unlessAfter = rig.index.position;
  expect(command({ type: "deleteBook", book: "orders", from: "", unlessAfter }).problem.code).toBe("too_large");
  const left = [];
  for (let from = ""; from !== undefined; left.push(usage().books)) {
    expect(rig.index.catalog.book(1, "orders")).toBeDefined();
    ({ from } = command({ type: "deleteBook", book: "orders", from }));
  }
  expect(left).toEqual([5002 - 2048, 5002 - 4096, 1]);
  expect(usage().metadataBytes).toBe(2);
  expect([...rig.index.catalog.books.slices(Infinity)].flat()).toHaveLength(1);
});

test("a deletion as the first format wrote it still takes all at once", () => {
  const { rig, command, usage } = stage(["orders", ...HIDDEN]);
  expect(command({ type: "deleteBook", book: "orders", unlessAfter: rig.index.position })).toEqual({});
  expect(usage().books).toBe(0);
});

test("a few hundred rows of large metadata are worth a flush", async () => {
  const { rig, command } = stage(range(600).map(String));
  await rig.flush();
  const changes = { metadata: "x".repeat(16_000) };
  for (const _ of range(600)) command({ type: "updateBook", book: "0", changes });
  expect(rig.index.isFlushing).toBe(false);
  for (const n of range(600)) command({ type: "updateBook", book: String(n), changes });
  expect(rig.index.isFlushing).toBe(true);
});

test("a short scan costs no more for the rows that wait for a flush", async () => {
  const { rig } = stage([]);
  await rig.flush();
  const { trimmedBytes } = rig.index.catalog;
  for (const n of range(10_000)) trimmedBytes.set(`key ${n}`, {});
  trimmedBytes.first();
  const sort = vi.spyOn(Array.prototype, "sort");
  const [key] = trimmedBytes.first("key 5");
  const sorts = sort.mock.calls.length;
  sort.mockRestore();
  expect([key, sorts]).toEqual(["key 5", 0]);
});

test.each([
  ["the book", (through) => [{ through }]],
  ["its tags", (through) => range(3000).map((tag) => ({ through, tag: `${tag}` }))],
])("tags are counted exactly while their records are copied, and a trim of %s takes the old", async (_, trimsOf) => {
  const { rig } = stage(["store"]);
  const records = range(3000).map((tag) => ({ book: "store", tags: [`${tag}`], data: "1" }));
  const count = () => new Promise((done) => rig.index.tagCounts.recount(1, done));
  const copy = () => rig.write([partOf({ tenant: 1, appends: [{ records }] })]);
  const trim = (through) =>
    rig.write(trimsOf(through).map((each) => commandPart(1, { type: "trim", book: "store", ...each })));
  copy();
  await rig.flush();
  const [old, duringCopy] = [rig.index.position, count()];
  copy();
  trim(old);
  expect(await duringCopy).toBe(3000);

  await rig.flush();
  const duringRefill = count();
  trim(rig.index.position);
  copy();
  expect([await duringRefill, await count()]).toEqual([3000, 3000]);
});
