import { firstValueFrom, take, toArray } from "rxjs";
import { afterAll, beforeAll, expect, test } from "vitest";
import { open } from "../../../apps/embedded/index.ts";
import { JsonText } from "../../../packages/sdk/index.ts";
import {
  calendar,
  join,
  joinTable,
  session,
  sliding,
  timedProcessor,
} from "../../../packages/sdk/libraries/streams/index.ts";
import { processor, tumbling, windows } from "../../../packages/sdk/libraries/streams/index.ts";
import { scratchDir } from "../../../testbed/scratch.ts";
import { until } from "../../../testbed/until.ts";
import { dataOf } from "./event-time-model.ts";

let client;
let tenants = 0;
beforeAll(async () => void (client = await open({ data: scratchDir() })));
afterAll(() => client.close());

const COUNT = { initial: () => 0, add: (count) => count + 1 };
const eventTime = { of: ({ data }) => data.at, late: { book: "late" } };
const window = tumbling(10);
const at = (time, key = "a") => ({ key, data: { at: time } });
const first = (count, results) => firstValueFrom(results.pipe(take(count), toArray()));
const brief = ({ key, start, value }) => `${key} ${start}: ${value}`;

async function setUp() {
  const tenant = client.tenant(`t${tenants++}`);
  await tenant.create();
  const [book, other] = [tenant.book("in"), tenant.book("other")];
  await Promise.all([book.create(), other.create()]);
  return { tenant, book, other };
}

test("a late record keeps its key, tags, headers and every byte, unless the user drops it", async () => {
  const { tenant, book } = await setUp();
  const text = '{ "at": 3, "id": 9007199254740993 }';
  const labels = { key: "b", tags: ["x"], headers: { trace: "7" } };
  const bytes = Uint8Array.of(0, 255, 10);
  await book.append([at(5), at(10), { ...labels, data: new JsonText(text) }, { key: "b", data: bytes }, at(20)]);
  for (const late of ["drop", { book: "late" }]) {
    const options = { window, eventTime: { of: ({ data }) => (data instanceof Uint8Array ? 0 : data.at), late } };
    const counts = windows(book, `counts-${late.book}`, options).aggregate(COUNT, brief);
    expect(await first(2, counts)).toEqual(["a 0: 1", "a 10: 1"]);
  }
  const { records } = await tenant.book("late").page();
  expect(records).toMatchObject([labels, { key: "b", data: bytes, binary: true }]);
  expect(new TextDecoder().decode(records[0].raw)).toBe(text);
});

test("a bad event time or a missing key fails its record, and leaves the watermark alone", async () => {
  const { tenant, book } = await setUp();
  const times = [undefined, null, "soon", "2024-02-30", "2024-05-01T10:00:00", 1e300, Date.now() + 86_400_000, [1e9]];
  const bad = [...times.map((time) => at(time)), { key: "a", data: null }, { data: { at: 1e9 } }];
  await book.append([at(1), ...bad, at("1970-01-01T01:00:00.002+01:00"), at(9.9), at(10)]);
  const options = { window, eventTime, retry: { attempts: 1 } };
  const kept = windows(book, "kept", { ...options, deadLetter: "dead" }).aggregate(COUNT, brief);
  expect(await first(1, kept)).toEqual(["a 0: 3"]);
  expect(await dataOf(tenant.book("dead"))).toEqual(bad.map(({ data }) => JSON.parse(JSON.stringify(data))));
  await expect(first(1, windows(book, "stops", options).aggregate(COUNT, brief))).rejects.toThrow(
    /event time must be.* at seq \d+ .*set deadLetter/,
  );
});

test("a window whose handler keeps failing goes to the dead letters with its value, and the rest go on", async () => {
  const { tenant, book } = await setUp();
  await book.append([at(1), at(2), at(3, "b"), at(10)]);
  const options = { window, eventTime, retry: { attempts: 2, backoffMs: 1 }, deadLetter: "dead" };
  const counts = windows(book, "counts", options).aggregate(COUNT, (closed) => {
    if (closed.key === "a") throw new Error("no");
    return brief(closed);
  });
  expect(await first(1, counts)).toEqual(["b 0: 1"]);
  expect(await dataOf(tenant.book("dead"))).toEqual([{ key: "a", name: "0", at: 10, value: 2 }]);
});

test("a record that the codec refuses goes to the dead letters, in windows and in a join", async () => {
  const { tenant, book, other } = await setUp();
  await book.append([at(1), { key: "a", data: Uint8Array.of(0) }, at(10)]);
  const codec = { encode: () => new Uint8Array(), decode: (bytes) => JSON.parse(Buffer.from(bytes).toString()) };
  const [coded, options] = [tenant.book("in", { codec }), { retry: { attempts: 1 }, deadLetter: "dead" }];
  const counts = windows(coded, "counts", { window, eventTime, ...options }).aggregate(COUNT, brief);
  expect(await first(1, counts)).toEqual(["a 0: 1"]);
  const joined = joinTable(coded, other, "joined", options).run(({ data }) => data.at);
  expect(await first(2, joined)).toEqual([1, 10]);
  expect(await dataOf(tenant.book("dead"))).toEqual([Uint8Array.of(0), Uint8Array.of(0)]);
});

test("a jump that closes more windows than an append holds survives a failure on the way", async () => {
  const { tenant, book } = await setUp();
  await book.append([...Array.from({ length: 12 }, (_, key) => at(0, `k${key}`)), at(1e6)]);
  const counts = windows(book, "counts", { window: sliding(1000, 1), eventTime, retry: { attempts: 1 } });
  const emit = ({ key, start }, step) => step.emit({ book: "out", data: `${key} ${start}` });
  const failing = (closed, step) =>
    closed.start === -900 ? Promise.reject(new Error("on the way")) : emit(closed, step);
  await expect(first(12_000, counts.aggregate(COUNT, failing))).rejects.toThrow("on the way");
  await first(12_000 - 99 * 12, counts.aggregate(COUNT, emit));
  await counts.close();
  const out = await dataOf(tenant.book("out"));
  expect([out.length, new Set(out).size]).toEqual([12_000, 12_000]);
});

test.concurrent.each(["source", "partition"])(
  "with an idleMs that is set later, the %s's time runs on in a silence, and what that closed stays closed",
  async (watermark) => {
    const { tenant, book } = await setUp();
    const counts = (idleMs) =>
      windows(book, "counts", { window, leaseMs: 600, eventTime: { ...eventTime, idleMs, watermark } });
    await book.append([at(-5), at(1), at(2)]);
    expect(await first(1, counts(undefined).aggregate(COUNT, brief))).toEqual(["a -10: 1"]);
    expect(await first(1, counts(50).aggregate(COUNT, brief))).toEqual(["a 0: 2"]);
    await book.append([at(3), at(1e9), at(2e9)]);
    expect(await first(1, counts(1e9).aggregate(COUNT, brief))).toEqual(["a 1000000000: 1"]);
    expect(await dataOf(tenant.book("late"))).toEqual([{ at: 3 }]);
  },
);

test.concurrent("a silent book is not waited for while another is busy", async () => {
  const { book, other } = await setUp();
  const options = { window, eventTime: { ...eventTime, idleMs: 400 } };
  const closed = first(1, windows([book, other], "counts", options).aggregate(COUNT, brief));
  let [time, isClosed] = [0, false];
  void closed.then(() => (isClosed = true));
  await until("a window to close", () => book.append(at((time += 10))).then(() => isClosed), undefined, 40);
  expect(await closed).toEqual(["a 10: 1"]);
});

test("a record that is stamped 50 minutes ahead makes none of the next 100 late", async () => {
  const { tenant, book } = await setUp();
  const { time } = await book.append(at(Date.now() + 50 * 60_000, "fast"));
  const { last } = await book.append(Array.from({ length: 100 }, (_, n) => at(Date.parse(time) + n)));
  const options = { window: session(1000), eventTime: { ...eventTime, endsAt: last } };
  const counts = windows(book, "counts", options).aggregate({ ...COUNT, merge: (a, b) => a + b }, ({ value }) => value);
  expect(await first(2, counts)).toEqual([100, 1]);
  await expect(tenant.book("late").get()).rejects.toMatchObject({ code: "not_found" });
});

test("New York's days of 9 to 11 March 2013 have 24, 23 and 24 hours, and peek shows the open one", async () => {
  const { book } = await setUp();
  const start = Date.parse("2013-03-09T00:00:00-05:00");
  const hours = Array.from({ length: 73 }, (_, hour) => at(start + hour * 3_600_000));
  await book.append([...hours, at(start + 72 * 3_600_000, "ab")]);
  const days = windows(book, "days", { window: calendar("day", { timeZone: "America/New_York" }), eventTime });
  expect(
    await first(
      3,
      days.aggregate(COUNT, ({ value }) => value),
    ),
  ).toEqual([24, 23, 24]);
  await days.close();
  const [opens, ends] = ["2013-03-12T00:00:00-04:00", "2013-03-13T00:00:00-04:00"].map(Date.parse);
  expect(await days.peek("a")).toEqual([{ key: "a", start: opens, end: ends, value: 2 }]);
  expect(await days.peek("none")).toEqual([]);
  expect(() => calendar("day", { timeZone: "Mars/Olympus" })).toThrow(/timeZone must name a time zone/);
  expect(() => calendar("year")).toThrow(/unit must be/);
});

test("the end of the input is remembered: later records are late, also for a run without endsAt", async () => {
  const { tenant, book } = await setUp();
  const { last } = await book.append([at(1), at(25)]);
  const ended = windows(book, "counts", { window, eventTime: { ...eventTime, endsAt: last } });
  expect(await first(2, ended.aggregate(COUNT, brief))).toEqual(["a 0: 1", "a 20: 1"]);
  await tenant.book("late").create();
  await book.append(at(26));
  const running = windows(book, "counts", { window, eventTime }).aggregate(COUNT, brief).subscribe();
  expect((await until("the late record", () => tenant.book("late").readNext())).data).toEqual({ at: 26 });
  running.unsubscribe();
});

test("a join waits for the slower book, keeps records as stored, and forgets those that have expired", async () => {
  const { tenant, book } = await setUp();
  const codec = { encode: ({ at }) => Uint8Array.of(at), decode: ([at]) => ({ at }) };
  const coded = tenant.book("other", { codec });
  await coded.append([{ ...at(10), tags: ["x"], headers: { h: "1" } }, at(200)]);
  await book.append([at(5), at(4), at(15), at(16), at(195)]);
  await coded.append(at(190));
  const pairs = await first(
    4,
    join(book, coded, "pairs", { partitions: 1, withinMs: 5, eventTime: { ...eventTime, latenessMs: 10 } }).run(
      (...pair) => pair,
    ),
  );
  expect(pairs.map(([left, right]) => `${left.data.at} ${right.data.at}`).join()).toBe("5 10,15 10,195 200,195 190");
  expect(pairs[0][1]).toEqual(await coded.readNext());
  const changes = await dataOf(tenant.book("in/$processor/pairs/$state/0"));
  const stored = changes.map((bytes) => new TextDecoder().decode(bytes)).join();
  expect(stored).toContain('{\\"at\\":195}');
  expect(stored).not.toContain('{\\"at\\":15}');
});

test("a table's row is the newest in the log, and null removes it", async () => {
  const { tenant, book, other } = await setUp();
  const row = (data) => ({ book: "other", key: "a", data });
  const ask = (key = "a") => ({ book: "in", key, data: key });
  await tenant.append([ask(), row(1), ask(), ask("b"), row(2), ask(), row(null), ask(), row(3)]);
  const joined = joinTable<string, number>(book, other, "rows");
  const rows = joined.run((record, found) => `${record.data} ${found?.data}`);
  expect(await first(5, rows)).toEqual(["a undefined", "a 1", "b undefined", "a 2", "a undefined"]);
  await tenant.append(ask());
  expect(await first(1, rows)).toEqual(["a 3"]);
  await joined.close();
  await tenant.append([row(4), row(5), ask()]);
  expect((await processor(book, "rows").describe()).lag).toBe(3);
});

test("a timer cannot set itself for the same time", async () => {
  const { book } = await setUp();
  await book.append(at(1));
  const again = (_subject, step) => step.setTimer(step.time);
  const timed = timedProcessor(book, "loop", { eventTime, retry: { attempts: 1 } });
  await expect(first(2, timed.run({ onRecord: again, onTimer: again }))).rejects.toThrow(/must be after the timer/);
});

test("bad options, and a change of what gives the state its meaning, are refused", async () => {
  const { book, other } = await setUp();
  const make = (changes) => windows(book, "counts", { window, eventTime, ...changes });
  expect(() => sliding(10, 20)).toThrow(/everyMs must be at most/);
  expect(() => tumbling(0.5)).toThrow(/sizeMs must be a whole number/);
  expect(() => make({ window: undefined })).toThrow(/window must be tumbling/);
  expect(() => make({ size: 1 })).toThrow(/size is not known/);
  expect(() => make({ eventTime: { of: eventTime.of } })).toThrow(/late must be/);
  expect(() => make({ eventTime: { ...eventTime, late: { book: "in" } } })).toThrow(/late.book must not be/);
  await expect(first(1, make({ window: session(5) }).aggregate(COUNT, brief))).rejects.toThrow(/merge must be a/);
  expect(() => join(book, book, "pairs", { withinMs: 1, eventTime })).toThrow(/another book/);
  expect(() => join(book, other, "pairs", { eventTime })).toThrow(/withinMs must be/);

  await book.append([at(1), at(10)]);
  await first(1, make({}).aggregate(COUNT, brief));
  await expect(first(1, make({ window: tumbling(20) }).aggregate(COUNT, brief))).rejects.toThrow(/was fixed as/);
  const later = make({ eventTime: { ...eventTime, latenessMs: 1 } });
  await expect(first(1, later.aggregate(COUNT, brief))).rejects.toThrow(/latenessMs was fixed as 0/);
  await book.append(at(20));
  await expect(
    first(
      1,
      processor(book, "counts").run(() => {}),
    ),
  ).rejects.toThrow(/is taken.*"windows"/);
});
