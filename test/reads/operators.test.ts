import {
  concat,
  firstValueFrom,
  lastValueFrom,
  map,
  NEVER,
  Observable,
  of,
  range as emitRange,
  take,
  throwError,
  toArray,
} from "rxjs";
import { describe, expect, test, vi } from "vitest";
import { mergeOrdered, mergePages } from "../../packages/sdk/libraries/streams/rx/merge.ts";
import { sink } from "../../packages/sdk/libraries/streams/rx/sink.ts";
import { defer } from "../../testbed/cleanup.ts";
import { until } from "../../testbed/until.ts";
import { collect, dataOf, range, recordsOf } from "../client/records.ts";
import { sharedServer } from "./rig.ts";

const { connect, setUp } = sharedServer();
const all = (source) => lastValueFrom(source.pipe(toArray()));

describe.each([
  ["observe", (book, signal?) => book.observe({ signal })],
  ["consume", (book, signal?) => book.consume({ signal }, async (record) => record)],
  [
    "mergeOrdered",
    (book, signal?) =>
      mergeOrdered(
        range(2).map((index) => ({ source: book, partition: { index, of: 2 } })),
        { signal },
      ),
  ],
])("%s", (_name, observableOf) => {
  test("is cold, and frees its subscriptions on teardown", async () => {
    const { books, traffic } = await setUp("book");
    await books[0].append(recordsOf([1, 2, 3]));
    const { requests } = traffic;
    const firstTwo = observableOf(books[0]).pipe(
      map(({ data }) => data),
      take(2),
    );
    await books[0].get();
    expect(traffic.requests).toBe(requests + 1);
    expect([await all(firstTwo), await all(firstTwo)]).toEqual([
      [1, 2],
      [1, 2],
    ]);
    await new Promise(setImmediate);
    expect(traffic.subscriptions.size).toBe(0);
  });

  test("completes on its signal and on close, and fails on the error channel", async () => {
    const { client, books, traffic } = await setUp("book", "doomed");
    const controller = new AbortController();
    const [aborted, closed] = [all(observableOf(books[0], controller.signal)), all(observableOf(books[0]))];
    const failed = all(observableOf(books[1])).catch((error) => error.code);
    await until("the subscriptions", () => traffic.subscriptions.size >= 3);
    controller.abort();
    await books[1].delete();
    expect([await aborted, await failed]).toEqual([[], "not_found"]);
    await client.close();
    expect(await closed).toEqual([]);
  });
});

describe("a merge", () => {
  test("puts partitions, books and overlapping inputs of several clients into the total order", async () => {
    const { tenant, books } = await setUp("a", "b");
    await tenant.append(
      range(3000).map((at) => ({ book: "ab"[at % 7 ? 0 : 1], key: `${at % 50}`, data: "x".repeat(500) })),
    );
    const other = (await connect()).client.tenant(tenant.name);
    const inputs = [
      books[1],
      other.book("b"),
      ...range(3).map((index) => ({ source: books[0], partition: { index, of: 3 } })),
    ];
    const seqs = (await collect(tenant.read())).map(({ seq }) => seq);
    const pages = await collect(mergePages(inputs));
    expect(pages.flatMap(({ records }) => records.map(({ seq }) => seq))).toEqual(seqs);
    expect(pages.at(-1).more).toBe(false);
    const stretch = mergeOrdered(inputs, { after: seqs[9], before: seqs[2990] });
    expect(await all(stretch.pipe(map(({ seq }) => seq)))).toEqual(seqs.slice(10, 2990));
    expect(await collect(mergePages(inputs, { after: pages.at(-1).cursor }))).toEqual([]);
  });

  test("is not held up by an idle input, though its subscription never speaks again", async () => {
    const { books } = await setUp("busy", "idle");
    const pages = books[1].pages.bind(books[1]);
    vi.spyOn(books[1], "pages").mockImplementation(async function* (options) {
      for await (const page of pages(options)) {
        yield page;
        await new Promise((resolve) => options.signal.addEventListener("abort", resolve));
      }
    });
    const seen: unknown[] = [];
    const subscription = mergeOrdered(books).subscribe(({ data }) => seen.push(data));
    defer(() => subscription.unsubscribe());
    for (const data of range(5)) {
      await books[0].append({ data });
      await until("the record", () => seen.length > data);
    }
    expect(seen).toEqual(range(5));
  });

  test("fetches little ahead of a loop that has stopped", async () => {
    const { books, traffic } = await setUp("a", "b");
    for (const book of books) await book.append(recordsOf(range(600).map(() => new Uint8Array(10_000))));
    const pages = mergePages(books, { follow: true });
    await pages.next();
    for (const _ of range(25)) await books[0].append({ data: 0 });
    expect(traffic.receivedBytes).toBeLessThan(3.5 * 2 ** 20);
    await pages.return();
    expect(traffic.subscriptions.size).toBe(0);
  });

  test("refuses inputs that share no order, or are not inputs", async () => {
    const { client, books } = await setUp("book");
    for (const inputs of [
      [],
      [null],
      ["book"],
      [{ source: books[0], tags: "a" }],
      [books[0], client.tenant("other")],
    ]) {
      await expect(firstValueFrom(mergeOrdered(inputs))).rejects.toMatchObject({ code: "invalid" });
    }
  });
});

describe("a sink", () => {
  const numbers = (count) => emitRange(0, count).pipe(map((data) => ({ data })));

  test("is cold, appends in order, and lets go of its source on teardown", async () => {
    const { books } = await setUp("book");
    const poured = numbers(3).pipe(sink(books[0]));
    const results = [...(await all(poured)), ...(await all(poured))];
    const records = await collect(books[0].read());
    expect(records.map(({ data }) => data)).toEqual([0, 1, 2, 0, 1, 2]);
    expect(results.map(({ last }) => last)).toEqual(records.map(({ seq }) => seq));
    const teardown = vi.fn();
    new Observable(() => teardown).pipe(sink(books[0])).subscribe().unsubscribe();
    expect(teardown).toHaveBeenCalledOnce();
    expect(await all(NEVER.pipe(sink(books[0], { signal: AbortSignal.abort() })))).toEqual([]);
  });

  test("past its bound stops an endless source and fails, or hands over what it leaves out", async () => {
    const { books } = await setUp("fails", "drops");
    await expect(all(numbers(Infinity).pipe(sink(books[0], { maxPending: 4 })))).rejects.toMatchObject({
      code: "quota_exceeded",
    });
    expect(await dataOf(books[0].read())).toEqual(range(4));
    const left: unknown[] = [];
    await all(numbers(6).pipe(sink(books[1], { maxPending: 4, onOverflow: ({ data }) => left.push(data) })));
    expect([await dataOf(books[1].read()), left]).toEqual([range(4), [4, 5]]);
  });

  test("makes an iterable wait", async () => {
    const { tenant } = await setUp("book");
    let [answered, mostAhead] = [0, 0];
    function* source() {
      for (const data of range(100)) {
        mostAhead = Math.max(mostAhead, data + 1 - answered);
        yield { book: "book", data };
      }
    }
    await sink(tenant, { maxPending: 10 })(source()).forEach(() => answered++);
    expect([await dataOf(tenant.read()), mostAhead]).toEqual([range(100), 10]);
  });

  test("reports what it has written before any error", async () => {
    const { books } = await setUp("book");
    const broken = [
      [throwError(() => new Error("source broke")), /source broke/],
      [concat(of({ data: NaN }), NEVER), /NaN/],
    ];
    for (const [end, message] of broken) {
      let answered = 0;
      await expect(
        concat(numbers(2), end)
          .pipe(sink(books[0]))
          .forEach(() => answered++),
      ).rejects.toThrow(message);
      expect(answered).toBe(2);
    }
    await expect(all(NEVER.pipe(sink(books[0], { max: 1 })))).rejects.toMatchObject({ code: "invalid" });
  });
});
