import { expect, test } from "vitest";
import { connect } from "../../packages/sdk/index.ts";
import { MAX_PAGE_RECORDS } from "../../packages/wire/limits.ts";
import { defer } from "../../testbed/cleanup.ts";
import { startServer } from "../../testbed/server.ts";
import { dataOf, range } from "../client/records.ts";
import { sharedServer } from "./rig.ts";

const { setUp } = sharedServer();

test("1,000 subscribers cost one read of a backlog from storage, and none of new records", async () => {
  const server = await startServer();
  const client = await connect({ url: server.url, token: server.token });
  defer(() => client.close());
  const storageBytes = async (what) => {
    const reply = await fetch(`${server.url}/metrics`, { headers: { authorization: `Bearer ${server.token}` } });
    return Number(new RegExp(`^weftlog_storage_${what}_bytes_total\\S* (\\d+)`, "m").exec(await reply.text())[1]);
  };
  const book = client.tenant("acme").book("book");
  await client.tenant("acme").create();
  await book.create();
  const append = async (from, to) => {
    for (let first = from; first < to; first += 20) await book.append(range(20).map((at) => ({ data: first + at })));
  };
  const emptyBytes = await storageBytes("written");
  await append(0, 40);
  const backlogBytes = (await storageBytes("written")) - emptyBytes;
  await server.restart();

  const readers = range(1000).map(() => book.read({ follow: true }));
  const follow = async (reader, from, to) => {
    for (let data = from; data < to; data++) if ((await reader.next()).value.data !== data) throw new Error("a gap");
  };
  await Promise.all(readers.map((reader) => follow(reader, 0, 40)));
  expect(await storageBytes("read")).toBe(backlogBytes);
  await Promise.all([append(40, 60), ...readers.map((reader) => follow(reader, 40, 60))]);
  expect(await storageBytes("read")).toBe(backlogBytes);
});

test("a page may start and end anywhere in a run of neighbours, which ends with its book and its batch", async () => {
  const { books, tenant } = await setUp("a", "b");
  const written = [];
  for (const [nth, count] of [5, 1, 4, 3, 3].entries()) {
    const book = books[nth % 3 === 2 ? 1 : 0];
    const records = range(count).map((at) => ({ data: `${nth}.${at}`.padEnd(900 * at), tags: at === 2 ? [] : ["t"] }));
    const { first, time } = await book.append(records);
    written.push(...records.map((record, at) => ({ ...record, seq: first + at, time, book: book.name })));
  }
  for (const tag of [undefined, "t"]) {
    for (const { seq: after } of written) {
      const rest = written.filter(({ seq, tags }) => seq > after && (tag === undefined || tags.includes(tag)));
      for (const limit of [1, 2, 3, 7, 20]) {
        const page = await tenant.page({ tag, after, limit });
        expect(page).toMatchObject({ records: rest.slice(0, limit), more: rest.length > limit });
        if (page.more) expect(page.cursor).toBe(rest[limit - 1].seq);
      }
    }
  }
});

test("a long read asks one page ahead from its second on, within its limit", async () => {
  const { books, traffic } = await setUp("book");
  const count = 3 * MAX_PAGE_RECORDS + 5;
  for (let first = 0; first < count; first += MAX_PAGE_RECORDS) {
    await books[0].append(range(Math.min(MAX_PAGE_RECORDS, count - first)).map((at) => ({ data: first + at })));
  }
  const requestsByPage = async (options) => {
    const requests = [];
    traffic.requests = 0;
    for await (const _ of books[0].pages(options)) requests.push(traffic.requests);
    return requests;
  };
  expect(await requestsByPage({})).toEqual([1, 3, 4, 4]);
  expect(await requestsByPage({ limit: 2 * MAX_PAGE_RECORDS })).toEqual([1, 2]);
  expect((await dataOf(books[0].read())).join()).toBe(range(count).join());
  expect((await dataOf(books[0].read({ direction: "backward" }))).join()).toBe(range(count).toReversed().join());
});
