import { firstValueFrom, lastValueFrom, take, toArray } from "rxjs";
import { beforeAll, beforeEach, describe, expect, test } from "vitest";
import { type Book, type Client, JsonText, type Tenant, WeftlogError } from "../../packages/sdk/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { until } from "../../testbed/until.ts";
import { collect, dataOf, range, recordsOf } from "./records.ts";

const MIB = 1024 * 1024;

/** Counts over all the suites, so that two of them can share a server. */
let tenants = 0;

/** What every `Client` must do, whatever is behind it. `makeClient` gives one with the admin's token. */
export function clientConformance(name: string, makeClient: () => Promise<Client>): void {
  describe(name, () => {
    let client: Client;
    let tenant: Tenant;
    let book: Book;

    beforeAll(async () => {
      client = await makeClient();
      defer(() => client.close());
    });

    beforeEach(async () => {
      tenant = client.tenant(`tenant-${++tenants}`);
      book = tenant.book("book");
      await tenant.create();
      await book.create();
    });

    describe("tenants, books and tokens", () => {
      test("create changes nothing that exists; update and delete do", async () => {
        expect(await tenant.create({ weight: 5 })).toMatchObject({ name: tenant.name, created: false });
        await tenant.update({ weight: 3 });
        expect(await tenant.get()).toMatchObject({ weight: 3 });
        await book.update({ metadata: { owner: "sales" } });
        expect(await book.create({ metadata: {} })).toMatchObject({ created: false, metadata: { owner: "sales" } });
        expect((await book.update({ metadata: null })).metadata).toBeUndefined();
        await book.delete();
        await expect(book.get()).rejects.toMatchObject({ code: "not_found" });
        await tenant.delete();
        await expect(tenant.get()).rejects.toBeInstanceOf(WeftlogError);
      });

      test("lists go on over pages, within their limit", async () => {
        const names = range(1100).map((n) => `many/${`${n}`.padStart(4, "0")}`);
        await Promise.all(names.map((each) => tenant.book(each).create()));
        const listed = async (options: object) => (await collect(tenant.books(options))).map((each) => each.name);
        expect(await listed({ prefix: "many/" })).toEqual(names);
        expect(await listed({ after: names[9], limit: 2 })).toEqual(names.slice(10, 12));
        expect(await listed({ contains: "y/107" })).toEqual(names.slice(1070, 1080));
        expect((await collect(client.tenants({ prefix: tenant.name })))[0]!.name).toBe(tenant.name);
        expect((await client.status()).logs.length).toBeGreaterThan(0);
      });

      test("a token is made, shown without its secret, and revoked", async () => {
        const { id, token } = await tenant.tokens.create({ scopes: ["read"], bookPrefix: "b" });
        expect(await tenant.tokens.get(id)).toMatchObject({ id, scopes: ["read"], bookPrefix: "b" });
        expect(JSON.stringify(await collect(tenant.tokens.list()))).not.toContain(token);
        await tenant.tokens.delete(id);
        expect(await collect(tenant.tokens.list())).toEqual([]);
      });
    });

    describe("appends", () => {
      test.each([20, 25_000])("%i at once are stored in call order, each told its own seq", async (count) => {
        const results = await Promise.all(range(count).map((data) => book.append({ data })));
        const records = await collect(book.read());
        expect(records.map((record) => record.data)).toEqual(range(count));
        expect(results).toEqual(records.map(({ seq, time }) => ({ first: seq, last: seq, time })));
      });

      test("a refused one spares those that share its frame", async () => {
        const { last } = await book.append({ data: 0, tags: ["t"] });
        const unless = [{ tag: "t", after: last }];
        const results = await Promise.allSettled([
          book.append({ data: 1, tags: ["t"] }, { unless }),
          book.append(recordsOf([2, 3]), { unless }),
          tenant.book("missing").append({ data: 4 }),
          book.append({ data: new JsonText("{broken") }),
          book.append(recordsOf([5, 6])),
        ]);
        const records = await collect(book.read());
        expect(records.map((record) => record.data)).toEqual([0, 1, 5, 6]);
        expect(results).toMatchObject([
          { value: { last: records[1]!.seq } },
          { reason: { code: "condition_failed", details: { tag: "t", last: records[1]!.seq } } },
          { reason: { code: "not_found" } },
          { reason: { code: "invalid" } },
          { value: { first: records[2]!.seq, last: records[3]!.seq } },
        ]);
      });

      test("one to several books is all or nothing", async () => {
        await tenant.book("other").create();
        const both = [
          { book: "book", data: 1 },
          { book: "other", data: 2 },
        ];
        const unless = [{ book: "other", after: 0 }];
        await tenant.append(both, { unless });
        await expect(tenant.append(both, { unless })).rejects.toMatchObject({ code: "condition_failed" });
        expect(await collect(tenant.read())).toMatchObject(both);
      });

      test("an idempotency key gives the first result again, and keeps call order", async () => {
        const options = { idempotencyKey: "once" };
        const [, first] = await Promise.all([
          book.append({ data: 1 }),
          book.append({ data: 2 }, options),
          book.append({ data: 3 }),
        ]);
        expect(await book.append({ data: 2 }, options)).toEqual(first);
        await expect(book.append({ data: 9 }, options)).rejects.toMatchObject({ code: "idempotency_mismatch" });
        expect(await dataOf(book.read())).toEqual([1, 2, 3]);
      });

      test("naming shards keeps call order", async () => {
        const { log } = await tenant.get();
        const shards = (await client.status()).shards.filter((shard) => shard.log === log);
        await Promise.all(
          range(30).map((data) => book.append({ data }, { shard: shards[data % (shards.length + 1)]?.name })),
        );
        expect(await dataOf(book.read())).toEqual(range(30));
      });

      test("they work once a missing tenant is made, and again after it is deleted and made anew", async () => {
        const late = client.tenant(`${tenant.name}-late`);
        const notes = late.book("notes");
        for (const round of range(3)) {
          if (round < 2) await expect(notes.append({ data: "lost" })).rejects.toMatchObject({ code: "not_found" });
          await late.create();
          await notes.create();
          for (const data of [round, "kept"]) await notes.append({ data });
          expect(await dataOf(notes.read())).toEqual([round, "kept"]);
          await late.delete();
        }
      });

      test("the largest pass, more than a window of them, and larger ones are refused", async () => {
        const largest = recordsOf(range(7).map(() => new Uint8Array(MIB)));
        await Promise.all(range(5).map(() => book.append(largest)));
        for (const records of [
          [{ data: new Uint8Array(MIB + 1) }],
          [...largest, ...largest],
          recordsOf(range(10_001)),
        ]) {
          await expect(book.append(records)).rejects.toMatchObject({ code: "too_large" });
        }
        expect((await collect(book.read())).length).toBe(35);
      });

      test("a misspelt or misshapen option is refused, not dropped", async () => {
        const calls = [
          book.append({ data: 1 }, { unles: [] } as object),
          book.append({ data: 1 }, { unless: { after: 0 } } as object),
          book.append({ data: 1 }, { unless: [{ tags: ["t"], after: 0 }] } as object),
          book.append({ data: 1, tag: "t" } as { data: number }),
          book.append({ data: 1 }, { idempotencyKey: "" }),
          book.append([]),
          book.create({ retension: {} } as object),
          book.page({ tags: ["t"] } as object),
          book.page({ since: "yesterday" }),
          collect(book.read({ after: NaN })),
          firstValueFrom(book.observe({ from: 1 } as object)),
        ];
        for (const result of await Promise.allSettled(calls))
          expect(result).toMatchObject({ reason: { code: "invalid" } });
        expect((await book.tail()).last).toBe(0);
      });
    });

    describe("data", () => {
      test("a record is a plain object", async () => {
        const given = { data: { é: ["😀", null] }, tags: ["a", "b"], key: "k", headers: { trace: "1" } };
        const { last, time } = await book.append(given);
        const record = (await book.readNext())!;
        const expected = { seq: last, time, book: "book", ...given };
        for (const copy of [record, { ...record }, JSON.parse(JSON.stringify(record))])
          expect(copy).toStrictEqual(expected);
        expect(new Date(time).toISOString()).toBe(time);
        expect([new TextDecoder().decode(record.raw), record.binary]).toEqual([JSON.stringify(given.data), false]);
      });

      test("source text keeps every digit", async () => {
        const text = '{"id": 9007199254740993, "huge": 1e400}';
        await book.append({ data: new JsonText(text) });
        expect(new TextDecoder().decode((await book.readNext())!.raw)).toBe(text);
      });

      test("bytes and codecs", async () => {
        const codec = { encode: (n: number) => Uint8Array.of(n), decode: (bytes: Uint8Array) => bytes[0]! };
        const coded = tenant.book("book", { codec });
        await book.append({ data: Buffer.from([255]) });
        await coded.append({ data: 7 });
        expect(await dataOf(book.read())).toEqual([Uint8Array.of(255), Uint8Array.of(7)]);
        expect(await dataOf(coded.read())).toEqual([255, 7]);
        expect((await coded.readPrev())!.binary).toBe(true);
      });

      test("what JSON cannot hold is invalid", async () => {
        const cycle: unknown[] = [];
        cycle.push(cycle);
        const nested = [{ a: [Infinity] }, [undefined], { a: new Map() }, { a: Uint8Array.of(1) }, [new JsonText("1")]];
        for (const data of [undefined, NaN, 1n, cycle, () => 1, new Date(NaN), ...nested]) {
          await expect(book.append({ data })).rejects.toMatchObject({ code: "invalid", details: { field: "data" } });
        }
        await book.append({ data: { at: new Date(0), absent: undefined } });
        expect(await dataOf(book.read())).toStrictEqual([{ at: "1970-01-01T00:00:00.000Z" }]);
      });

      test("it is captured at the call", async () => {
        const record = { data: Buffer.from([0]), tags: ["0"], headers: { n: "0" } };
        for (const n of range(2)) {
          const appended = book.append(record);
          record.data[0] = n + 1;
          record.tags[0] = record.headers.n = `${n + 1}`;
          await appended;
        }
        const expected = range(2).map((n) => ({ data: Uint8Array.of(n), tags: [`${n}`], headers: { n: `${n}` } }));
        expect(await collect(book.read())).toMatchObject(expected);
      });
    });

    describe("reads", () => {
      const appendTagged = () =>
        book.append(range(10).map((data) => ({ data, tags: [`t${data % 3}`], key: `${data}` })));

      test("by tag, range, direction, time and partition", async () => {
        const { first, last, time } = await appendTagged();
        expect(await dataOf(book.read({ tag: ["t0", "t1"], after: first, before: last }))).toEqual([1, 3, 4, 6, 7]);
        expect(await dataOf(book.read({ direction: "backward", tag: "t2", linearizable: true }))).toEqual([8, 5, 2]);
        expect(await dataOf(book.read({ since: time, limit: 2 }))).toEqual([0, 1]);
        expect(await dataOf(book.read({ since: new Date(Date.parse(time) + 1) }))).toEqual([]);
        const parts = await Promise.all(range(3).map((index) => dataOf(book.read({ partition: { index, of: 3 } }))));
        expect(parts.flat().toSorted((a, b) => Number(a) - Number(b))).toEqual(range(10));
      });

      test("next, previous and tail", async () => {
        const { first, last } = await appendTagged();
        expect((await book.readNext({ tag: "t0", after: first }))!.data).toBe(3);
        expect((await book.readPrev({ tag: "t0", before: last }))!.data).toBe(6);
        expect(await book.readNext({ after: last })).toBeUndefined();
        expect(await book.tail({ tag: "t2" })).toMatchObject({ last, tags: [{ tag: "t2", last: last - 1 }] });
      });

      test("a page has a cursor, and may wait", async () => {
        const { first, last } = await appendTagged();
        expect(await book.page({ limit: 4 })).toMatchObject({ cursor: first + 3, more: true });
        const waiting = book.readNext({ after: last, waitMs: 60_000 });
        await book.append({ data: "late" });
        expect((await waiting)!.data).toBe("late");
      });

      test("a read stops at the end that it first saw, and its limit counts over pages", async () => {
        await Promise.all(range(3).map((part) => book.append(recordsOf(range(7000).map((n) => part * 7000 + n)))));
        let count = 0;
        for await (const { records } of book.pages()) {
          count += records.length;
          await book.append({ data: "more" });
        }
        expect(count).toBe(21_000);
        expect(await dataOf(book.read({ limit: 10_001 }))).toEqual(range(10_001));
        expect((await dataOf(book.read({ direction: "backward" }))).filter(Number.isInteger)).toEqual(
          range(21_000).reverse(),
        );
      });

      test("a cursor in what was trimmed, or past the end, is refused", async () => {
        const { first } = await appendTagged();
        await book.trim({ through: first + 4 });
        const trimmed = { code: "trimmed", details: { floor: first + 4 } };
        await expect(book.page({ after: first })).rejects.toMatchObject(trimmed);
        await expect(firstValueFrom(book.observe({ after: first }))).rejects.toMatchObject(trimmed);
        expect(await dataOf(book.read({ after: first, onTrimmed: "skip" }))).toEqual([5, 6, 7, 8, 9]);
        await expect(book.page({ after: 2 ** 50 })).rejects.toMatchObject({ code: "stale_cursor" });
      });
    });

    describe("subscriptions", () => {
      test("observe gives the backlog and then what is new", async () => {
        await book.append({ data: 0 });
        const seen = lastValueFrom(tenant.observe().pipe(take(50), toArray()));
        for (const data of range(50).slice(1)) await book.append({ data });
        expect((await seen).map((record) => record.data)).toEqual(range(50));
      });

      test("consume handles one record at a time, through more than its credit", async () => {
        await book.append(range(400).map((n) => ({ data: { n, padding: "x".repeat(16_000) } })));
        let running = 0;
        const results = tenant.book<{ n: number }>("book").consume({ limit: 399 }, async ({ data }) => {
          expect(++running).toBe(1);
          await new Promise(setImmediate);
          running--;
          return data.n;
        });
        expect(await lastValueFrom(results.pipe(toArray()))).toEqual(range(399));
      });

      test("a handler's failure ends it, and the cursor does not pass that record", async () => {
        const { first } = await book.append(recordsOf([0, 1]));
        let cursor = 0;
        const failing = book.consume({ onCursor: (seq) => (cursor = seq) }, () => Promise.reject(new Error("no")));
        await expect(lastValueFrom(failing)).rejects.toThrow("no");
        expect(cursor).toBeLessThan(first);
      });

      test("the cursor moves while nothing matches", async () => {
        const { last } = await book.append({ data: 0 });
        let cursor = 0;
        const subscription = book.observe({ tag: "none", onCursor: (seq) => (cursor = seq) }).subscribe();
        await until("the cursor", () => cursor >= last);
        subscription.unsubscribe();
      });

      test("following ends at `before`, on abort, and with an error when the book is deleted", async () => {
        const { last } = await book.append(recordsOf([0, 1, 2]));
        expect(await dataOf(book.read({ follow: true, before: last }))).toEqual([0, 1]);
        const controller = new AbortController();
        const aborted = collect(
          book.read({ follow: true, signal: controller.signal, onCursor: () => controller.abort() }),
        );
        await expect(aborted).rejects.toMatchObject({ name: "AbortError" });
        const following = book.read({ follow: true, after: last - 1 });
        await following.next();
        await book.delete();
        await expect(following.next()).rejects.toMatchObject({ code: "not_found" });
      });
    });
  });
}
