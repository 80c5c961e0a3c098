import { expect, test, vi } from "vitest";
import { open } from "../../apps/embedded/index.ts";
import { JournaledDisk } from "../../packages/log/journal/journaled-disk.ts";
import { ENTRY_SERIES } from "../../packages/log/ports.ts";
import { defer } from "../../testbed/cleanup.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { collect, range } from "../client/records.ts";

async function setUp() {
  const client = await open({ data: scratchDir() });
  defer(() => client.close());
  const book = client.tenant("acme").book("book");
  await book.tenant.create();
  await book.create();
  const get = vi.spyOn(JournaledDisk.prototype, "get");
  defer(() => get.mockRestore());
  const addBatch = () => book.append(range(200).map(() => ({ data: new Uint8Array(1024) })));
  return { book, addBatch, batchesRead: () => get.mock.calls.filter(([series]) => series !== ENTRY_SERIES).length };
}

test("a large batch is cached as it is written only once its tenant reads", async () => {
  const { book, addBatch, batchesRead } = await setUp();
  await addBatch();
  expect([(await collect(book.read())).length, batchesRead()]).toEqual([200, 1]);
  await addBatch();
  expect([(await collect(book.read())).length, batchesRead()]).toEqual([400, 1]);
});

test("a scan in small pages reads each batch once", async () => {
  const { book, addBatch, batchesRead } = await setUp();
  for (const _ of range(4)) await addBatch();
  let records = 0;
  for (let page = { cursor: 0, more: true }; page.more;) {
    const next = await book.page({ after: page.cursor, limit: 41 });
    [page, records] = [next, records + next.records.length];
  }
  expect([records, batchesRead()]).toEqual([800, 4]);
});
