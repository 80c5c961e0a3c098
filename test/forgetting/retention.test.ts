import { afterEach, expect, test, vi } from "vitest";
import { until } from "../../testbed/until.ts";
import { dataOf, range } from "../client/records.ts";
import { embed, makeBook } from "./disk.ts";

const DAY_MS = 24 * 3600 * 1000;
const realNow = Date.now.bind(Date);

afterEach(() => void vi.restoreAllMocks());

const setClock = (offsetMs) => vi.spyOn(Date, "now").mockImplementation(() => realNow() + offsetMs);
const held = (book) => dataOf(book.read());

/** Returns once a whole sweep has begun and ended since the call. */
async function swept(client) {
  const sentinel = await makeBook(client, "sentinel", "book", { retention: { bytes: 0 } });
  for (let sweeps = 0; sweeps < 2; sweeps++) {
    const { last } = await sentinel.append({ data: 0 });
    await until("a sweep", async () => (await sentinel.get()).floor >= last);
  }
}

test("retention by bytes keeps the newest records that fit, as the book grows", async () => {
  const { client } = await embed();
  // A record counts its data and one byte of flags.
  const book = await makeBook(client, "acme", "book", { retention: { bytes: 10 * 5 } });
  for (const start of [1000, 2000]) {
    await book.append(range(100).map((n) => ({ data: start + n })));
    await swept(client);
    expect(await held(book)).toEqual(range(10).map((n) => start + 90 + n));
  }
  await expect(book.page({ after: 4 })).rejects.toMatchObject({ code: "trimmed" });
});

test("retention by age goes on in a log that takes no appends", async () => {
  const { client } = await embed();
  const book = await makeBook(client, "acme", "book", { retention: { seconds: 1 } });
  const { last, time } = await book.append({ data: 1 });
  await until("the trim", async () => (await book.get()).floor === last);
  expect(Date.now() - Date.parse(time)).toBeGreaterThanOrEqual(1000);
});

test("a tenant's default covers its books, but not those with their own, nor libraries' books", async () => {
  const { client } = await embed();
  const names = ["plain", "own", "plain/$group/billing"];
  const books = await Promise.all(
    names.map((name) => makeBook(client, "acme", name, name === "own" ? { retention: {} } : {})),
  );
  for (const book of books) await book.append({ data: "old" });
  setClock(10 * DAY_MS);
  for (const book of books) await book.append({ data: "new" });
  await client.tenant("acme").update({ retention: { seconds: 7 * 24 * 3600 } });
  await swept(client);
  expect(await Promise.all(books.map(held))).toEqual([["new"], ["old", "new"], ["old", "new"]]);
});

test("a clock that is set back keeps the order of times, and removes nothing", async () => {
  const { client } = await embed();
  const book = await makeBook(client, "acme", "book", { retention: { seconds: 3600 } });
  const first = await book.append({ data: 1 });
  setClock(-400 * DAY_MS);
  const second = await book.append({ data: 2 });
  vi.restoreAllMocks();
  await swept(client);
  expect(Date.parse(second.time)).toBeGreaterThanOrEqual(Date.parse(first.time));
  expect(await held(book)).toEqual([1, 2]);
});

test.each([
  [false, ["after"]],
  [true, ["before", "after"]],
])(
  "a leap of years pauses retention by age, over a restart, until it is settled (ignore: %s)",
  async (ignore, kept) => {
    const first = await embed();
    await (await makeBook(first.client, "acme", "book", { retention: { seconds: 3600 } })).append({ data: "before" });
    setClock(3 * 365 * DAY_MS);
    await first.client.tenant("acme").book("book").append({ data: "after" });
    await first.client.close();
    const { client, events } = await embed({ data: first.data });
    const book = client.tenant("acme").book("book");
    await swept(client);
    expect(await held(book)).toEqual(["before", "after"]);
    expect(events.filter((event) => event.includes("the clock leapt"))).toHaveLength(1);
    await client.confirmClock({ ignore });
    await swept(client);
    expect(await held(book)).toEqual(kept);
    setClock(3 * 365 * DAY_MS + 2 * 3600 * 1000);
    await swept(client);
    expect(await held(book)).toEqual([]);
  },
);
