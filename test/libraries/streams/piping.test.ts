import { bufferCount, concatMap, firstValueFrom, lastValueFrom, take, tap, toArray } from "rxjs";
import { describe, expect, test } from "vitest";
import { consumerGroup, processor } from "../../../packages/sdk/libraries/streams/index.ts";
import { until } from "../../../testbed/until.ts";
import { dataOf } from "../../client/records.ts";
import { sharedLog } from "../store/storing.ts";
import { ascending, caughtUp, ENDLESS_LEASE, fill, range, spread, watch } from "./grouping.ts";

const newTenant = sharedLog();
const numbersOf = (records) => records.map(({ data }) => data);

async function setUp(count, options = {}) {
  const tenant = await newTenant();
  const book = tenant.book("in");
  await book.create();
  await fill(book, range(count), 7);
  return { tenant, book, group: consumerGroup(book, "g", { ...ENDLESS_LEASE, retry: { attempts: 1 }, ...options }) };
}

const PIPELINES = {
  consumeBatch: (group, write) => group.consumeBatch((records) => write(numbersOf(records)), { maxWaitMs: 60_000 }),
  deliveries: (group, write) =>
    group.deliveries().pipe(
      bufferCount(100),
      concatMap(async (batch) => {
        await write(batch.map(({ record }) => record.data));
        for (const { ack } of batch) ack();
      }),
    ),
};

test.each(Object.keys(PIPELINES))(
  "%s commits only what was written, and the next member writes the rest",
  async (name) => {
    const { group } = await setUp(1000, { leaseMs: 400 });
    const written = [];
    const failing = async (numbers) =>
      written.length === 200 ? Promise.reject(new Error("down")) : written.push(...numbers);
    await expect(lastValueFrom(PIPELINES[name](group, failing))).rejects.toThrow("down");
    await group.close();
    expect((await group.describe()).lag).toBe(800);
    watch(PIPELINES[name](group, async (numbers) => written.push(...numbers)));
    await caughtUp(group);
    expect(written).toEqual(range(1000));
  },
);

describe("consumeBatch", () => {
  test("sends a batch that does not fill after maxWaitMs, and commits it before its result", async () => {
    const { group } = await setUp(25, { commitMs: 3_600_000 });
    const lags = group
      .consumeBatch((records) => records.length, { maxRecords: 10, maxWaitMs: 5 })
      .pipe(concatMap(async (size) => [size, (await group.describe()).lag]));
    const seen = await firstValueFrom(lags.pipe(take(3), toArray()));
    expect([seen.map(([size]) => size), seen.at(-1)[1]]).toEqual([[10, 10, 5], 0]);
  });

  test("tries a batch again whole, and then halves it until only the bad records are dead letters", async () => {
    const { tenant, group } = await setUp(40, { retry: { attempts: 2, backoffMs: 0 }, deadLetter: "dead" });
    const [sizes, written] = [[], []];
    const write = (records) => {
      const numbers = numbersOf(records.splice(0));
      sizes.push(numbers.length);
      if (numbers.includes(13) || numbers.includes(30)) throw new Error("bad");
      written.push(...numbers);
    };
    watch(group.consumeBatch(write, { maxWaitMs: 0 }));
    await until("the group", () => written.includes(39));
    await caughtUp(group);
    expect(sizes.slice(0, 4)).toEqual([40, 40, 20, 10]);
    expect(written).toEqual(range(40).filter((n) => n !== 13 && n !== 30));
    expect(await dataOf(tenant.book("dead").read())).toEqual([13, 30]);
  });
});

describe("deliveries", () => {
  test("are paced by what is unacknowledged, and the next member gets only those", async () => {
    const { group } = await setUp(50, { leaseMs: 400 });
    const { seen } = watch(group.deliveries({ maxUnacked: 10 }));
    await until("a full window", () => seen.length >= 10);
    for (const n of [1, 2, 8]) seen[n].ack();
    await until("three more", () => seen.length >= 13);
    await group.close();
    expect(seen.map(({ record }) => record.data)).toEqual(range(13));
    expect(seen[0].signal.aborted).toBe(true);
    seen[0].ack();
    const next = group.deliveries().pipe(
      tap(({ ack }) => ack()),
      take(47),
      toArray(),
    );
    expect((await firstValueFrom(next)).map(({ record }) => record.data)).toEqual(
      range(50).filter((n) => ![1, 2, 8].includes(n)),
    );
  });

  test("come again after a nack, until they are dead letters", async () => {
    const { tenant, group } = await setUp(3, { retry: { attempts: 2, backoffMs: 0 }, deadLetter: "dead" });
    const { seen } = watch(
      group
        .deliveries()
        .pipe(tap(({ record, ack, nack }) => (record.data === 1 ? nack(new RangeError("odd")) : ack()))),
    );
    await until("a delivery", () => seen.length > 0);
    await caughtUp(group);
    expect(seen.map(({ record }) => record.data)).toEqual([0, 1, 2, 1]);
    expect(await tenant.book("dead").readNext()).toMatchObject({
      data: 1,
      headers: { "weftlog-error": "RangeError: odd" },
    });
  });

  test("that wait in a buffer do not keep another member from its share", async () => {
    const { group } = await setUp(30, { leaseMs: 400 });
    const buffered = watch(group.deliveries());
    await until("the deliveries", () => buffered.seen.length === 30);
    const other = watch(group.consume(({ data }) => data));
    await spread(group, [8, 8]);
    buffered.stop();
    await caughtUp(group);
    expect(ascending(other.seen)).toEqual(range(30));
  });
});

test('a processor that a trim overtook names onTrimmed, and with "skip" goes on with its state', async () => {
  const { book, group } = await setUp(1);
  const counts = (options) => processor(book, "p", options);
  const count = (_record, step) => (step.state.set((step.state.get() ?? 0) + 1), step.state.get());
  const first = counts();
  await Promise.all([firstValueFrom(first.run(count)), group.create()]);
  await first.close();
  await book.trim({ through: (await book.append({ key: "k0", data: "lost" })).last });
  await book.append({ key: "k0", data: "kept" });
  const refusal = await firstValueFrom(counts().run(count)).catch((error) => error);
  expect([refusal.code, refusal.message]).toEqual(["trimmed", expect.stringMatching(/onTrimmed: "skip"/)]);
  expect(refusal.message).not.toMatch(/rewind/);
  expect(await firstValueFrom(counts({ onTrimmed: "skip" }).run(count))).toBe(2);
  expect(await firstValueFrom(consumerGroup(book, "g", { onTrimmed: "skip" }).consume(({ data }) => data))).toBe(
    "kept",
  );
  expect(() => counts({ onTrimmed: "ignore" })).toThrow(/onTrimmed must be/);
});
