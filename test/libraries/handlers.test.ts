/** What every library does with a handler that returns an Observable, or never settles. */
import { fromEvent, takeUntil } from "rxjs";
import { concat, defer, firstValueFrom, ignoreElements, map, NEVER, of, take, throwError, timer, toArray } from "rxjs";
import { describe, expect, test } from "vitest";
import { functions } from "../../packages/sdk/libraries/functions/index.ts";
import { queue } from "../../packages/sdk/libraries/queue/index.ts";
import { store } from "../../packages/sdk/libraries/store/index.ts";
import {
  consumerGroup,
  join,
  joinTable,
  processor,
  timedProcessor,
} from "../../packages/sdk/libraries/streams/index.ts";
import { tumbling, windows } from "../../packages/sdk/libraries/streams/index.ts";
import { until } from "../../testbed/until.ts";
import { collect } from "../client/records.ts";
import { sharedLog } from "./store/storing.ts";
import { gate, watch } from "./streams/grouping.ts";

const newTenant = sharedLog();
const ONCE = { retry: { attempts: 1 } };
const eventTime = { of: ({ data }) => data, late: "drop", endsAt: 1e9 };

async function setUp() {
  const tenant = await newTenant();
  const [book, other] = [tenant.book("in"), tenant.book("other")];
  await Promise.all([book.create(), other.create()]);
  await other.append({ key: "k", data: 1 });
  await book.append([1, 20].map((data) => ({ key: "k", data })));
  return { tenant, book, other };
}

async function invoked(tenant, f) {
  const worker = await functions(tenant, "app").serve({ f }, ONCE);
  return functions(tenant, "app")
    .invoke("f")
    .finally(() => worker.close());
}

/** Each runs a handler once, and gives its result or fails with its error. */
const WAYS = {
  "book.consume": ({ book }, handler) => firstValueFrom(book.consume({}, handler)),
  "group.consume": ({ book }, handler) => firstValueFrom(consumerGroup(book, "g", ONCE).consume(handler)),
  consumeBatch: ({ book }, handler) =>
    firstValueFrom(consumerGroup(book, "g", ONCE).consumeBatch(handler, { maxWaitMs: 0 })),
  processor: ({ book }, handler) => firstValueFrom(processor(book, "p", ONCE).run(handler)),
  "concurrent steps": ({ book }, handler) =>
    firstValueFrom(processor(book, "p", { ...ONCE, concurrency: 2 }).run(handler)),
  timers: ({ book }, handler) =>
    firstValueFrom(timedProcessor(book, "p", { ...ONCE, eventTime }).run({ onRecord: handler, onTimer: handler })),
  windows: ({ book }, handler) =>
    firstValueFrom(
      windows(book, "p", { ...ONCE, eventTime, window: tumbling(10) }).aggregate(
        { initial: () => 0, add: () => 0 },
        handler,
      ),
    ),
  join: ({ book, other }, handler) =>
    firstValueFrom(join(book, other, "p", { ...ONCE, eventTime, withinMs: 1 }).run(handler)),
  joinTable: ({ book, other }, handler) => firstValueFrom(joinTable(book, other, "p", ONCE).run(handler)),
  transaction: ({ tenant }, handler) => store(tenant, "s").transaction(handler),
  function: ({ tenant }, handler) => invoked(tenant, handler),
  step: ({ tenant }, handler) =>
    invoked(tenant, (_, call) => call.step("s", handler).then((value) => value.at(0) + "ast")),
  lock: ({ tenant }, handler) => invoked(tenant, (_, call) => call.lock("l", { ttlMs: 1e6 }, handler).then(String)),
};

describe("an Observable from a handler is subscribed to, and awaited to its end", () => {
  test.each(Object.keys(WAYS))("in %s", async (way) => {
    const slowly = (end) => concat(of("first"), timer(2).pipe(ignoreElements()), end);
    expect(await WAYS[way](await setUp(), () => slowly(of("last")))).toBe("last");
    const failing = async () => slowly(throwError(() => new Error("not written")));
    await expect(WAYS[way](await setUp(), failing)).rejects.toThrow("not written");
  });

  test("in a queue's worker", async () => {
    const jobs = queue(await newTenant(), "jobs", { maxAttempts: 1 });
    await Promise.all([jobs.push("good"), jobs.push("bad")]);
    const done = [];
    jobs.work((data) => timer(2).pipe(map(() => (data === "bad" ? data.missing() : done.push(data)))));
    await until("the dead letter", async () => (await jobs.depth()).dead === 1 && done.length > 0);
    expect([done, await collect(jobs.deadLetters())]).toMatchObject([["good"], [{ data: "bad" }]]);
    await jobs.close();
  });

  test("and one that a stop cuts short commits nothing, even if it then completes", async () => {
    const { book } = await setUp();
    for (const handle of [consumerGroup(book, "g"), processor(book, "p")]) {
      const begun = gate();
      const handler = (_record, scope) =>
        defer(() => (begun.open(), NEVER)).pipe(takeUntil(fromEvent(scope.signal ?? scope, "abort")));
      watch(handle.consume?.(handler) ?? handle.run(handler));
      await begun.opened;
      await handle.close();
      expect((await handle.describe()).lag).toBe(2);
    }
  });
});

describe("timeoutMs aborts a handler that never settles, and fails its attempt", () => {
  const hanging = (signals, signal) => new Promise(() => signals.push(signal));

  test("in a queue, whose key and close are freed", async () => {
    const jobs = queue(await newTenant(), "jobs", { maxAttempts: 2 });
    await Promise.all(["hangs", "next"].map((data) => jobs.push(data, { key: "k" })));
    const [signals, next] = [[], gate()];
    const handler = (data, { signal }) => (data === "hangs" ? hanging(signals, signal) : next.open());
    const worker = jobs.work(handler, { timeoutMs: 5, backoffMs: 0 });
    await next.opened;
    await worker.close();
    expect(signals.map(({ reason }) => reason.name)).toEqual(["TimeoutError", "TimeoutError"]);
    expect(await collect(jobs.deadLetters())).toMatchObject([
      { data: "hangs", reason: expect.stringMatching(/timeoutMs/) },
    ]);
  });

  test.each([
    ["group", (book, options, handler) => consumerGroup(book, "g", options).consume(handler)],
    [
      "processor",
      (book, options, handler) => processor(book, "p", options).run((record, step) => handler(record, step.signal)),
    ],
  ])("in a %s", async (_, run) => {
    const [{ tenant, book }, signals] = [await setUp(), []];
    const handler = ({ data }, signal) => (data === 1 ? hanging(signals, signal) : data);
    const results = run(book, { ...ONCE, timeoutMs: 5, deadLetter: "dead" }, handler);
    expect(await firstValueFrom(results.pipe(take(1), toArray()))).toEqual([20]);
    expect(signals.map(({ reason }) => reason.name)).toEqual(["TimeoutError"]);
    expect((await tenant.book("dead").readNext()).headers["weftlog-error"]).toMatch(/^TimeoutError/);
  });

  test("in a function's step", async () => {
    const signals = [];
    const f = (_, call) => call.step("s", ({ signal }) => hanging(signals, signal), { timeoutMs: 5 });
    await expect(invoked(await newTenant(), f)).rejects.toMatchObject({ name: "TimeoutError" });
    expect(signals.map(({ aborted }) => aborted)).toEqual([true]);
  });
});
