import { afterAll, beforeAll, expect, test } from "vitest";
import { open } from "../../../apps/embedded/index.ts";
import { partitionOf } from "../../../packages/sdk/index.ts";
import {
  join,
  session,
  sliding,
  timedProcessor,
  tumbling,
  windows,
} from "../../../packages/sdk/libraries/streams/index.ts";
import { Random } from "../../../testbed/random.ts";
import { scratchDir } from "../../../testbed/scratch.ts";
import { until } from "../../../testbed/until.ts";
import { byKey, dataOf, drawEvents, modelWindows, watermarks } from "./event-time-model.ts";

const SEED = Number(process.env.SEED ?? Math.floor(Math.random() * 2 ** 31));
const PARTITIONS = 4;
const LATENESS_MS = 30;

let client;
let tenants = 0;
beforeAll(async () => void (client = await open({ data: scratchDir() })));
afterAll(() => client.close());

/**
 * Appends the events in slices while workers come and go, some of them stopped by a failure in the middle of a page, and
 * then ends the input. `start` is given a function for its handlers to call, which now and then throws.
 */
async function runWithChurn(random, events, expected, start) {
  const tenant = client.tenant(`churn-${tenants++}`);
  await tenant.create();
  for (const name of ["in", "other", "out", "late"]) await tenant.book(name).create();
  const planned = new Error("planned");
  const [workers, errors, handles] = [[], [], []];
  let endsAt = undefined;
  const mayFail = () => {
    if (endsAt === undefined && random.chance(0.02)) throw planned;
  };
  const launch = () => {
    const eventTime = { of: ({ data }) => data.at, latenessMs: LATENESS_MS, late: { book: "late" }, endsAt };
    const [handle, results] = start(tenant, { partitions: PARTITIONS, retry: { attempts: 1 }, eventTime }, mayFail);
    handles.push(handle);
    workers.push(results.subscribe({ error: (error) => error === planned || errors.push(error) }));
  };
  let last = 0;
  for (let sent = 0; sent < events.length;) {
    if (workers.length === 3 || random.chance(0.3)) workers.shift()?.unsubscribe();
    launch();
    const slice = events.slice(sent, (sent += random.integer(1, 100)));
    ({ last } = await tenant.append(slice.map((event) => ({ book: "in", ...event }))));
    await until("the slice, or a stop", async () => {
      const group = await handles[0].describe().catch(() => undefined);
      return workers.every((worker) => worker.closed) || group?.lag === 0;
    });
  }
  await Promise.all(handles.map((handle) => handle.close()));
  endsAt = last;
  launch();
  launch();
  const read = async () => ({ out: await dataOf(tenant.book("out")), late: await dataOf(tenant.book("late")) });
  await until("every output", async () => {
    const { out, late } = await read();
    return errors.length > 0 || (out.length >= expected.out.length && late.length >= expected.late.length);
  });
  await Promise.all(handles.map((handle) => handle.close()));
  expect(errors).toEqual([]);
  const { out, late } = await read();
  expect(expected.late.length).toBeGreaterThan(0);
  expect(late.map(({ id }) => id).toSorted((a, b) => a - b)).toEqual(expected.late);
  expect(byKey(out)).toEqual(byKey(expected.out));
}

const SHAPES = { tumbling: tumbling(40), sliding: sliding(50, 20), session: session(12) };

test.each(Object.keys(SHAPES).flatMap((kind) => ["source", "partition"].map((watermark) => [kind, watermark])))(
  `%s windows on the %s's watermark equal a naive model, SEED=${SEED}`,
  async (kind, watermark) => {
    const random = new Random(SEED + kind.length + watermark.length);
    const events = drawEvents(random, 300, 6);
    const clockOf = ({ key }) => (watermark === "source" ? 0 : partitionOf({ key, seq: 0 }, PARTITIONS));
    const model = modelWindows(events, SHAPES[kind], watermarks(events, LATENESS_MS, clockOf));
    await runWithChurn(random, events, { out: model.windows, late: model.late }, (tenant, options, mayFail) => {
      const eventTime = { ...options.eventTime, watermark };
      const handle = windows(tenant.book("in"), "ids", { ...options, eventTime, window: SHAPES[kind] });
      const add = (ids, { data }) => (ids.push(data.id), mayFail(), ids);
      const results = handle.aggregate({ initial: () => [], add, merge: (a, b) => [...a, ...b] }, (window, step) => {
        step.emit({ book: "out", data: { ...window, value: window.value.toSorted((a, b) => a - b) } });
        mayFail();
      });
      return [handle, results];
    });
  },
);

test(`timers that are moved, cleared and set again fire as in a naive model, SEED=${SEED}`, async () => {
  const random = new Random(SEED);
  const events = drawEvents(random, 300, 6);
  const onRecord = ({ key, data: { id } }, step) => {
    step.emit({ book: "out", data: { key, id } });
    if (id % 7 === 0) step.clearTimer(`t${id % 3}`);
    else step.setTimer(step.time + (id % 100) - 40, `t${id % 3}`);
  };
  const onTimer = (timer, step) => {
    step.emit({ book: "out", data: timer });
    if (timer.name === "t0") step.setTimer(timer.at + 45, "t0");
  };

  const expected = { out: [], late: [] };
  let pending = [];
  const stepOf = (key, time, canSet = true) => {
    const clearTimer = (name) => (pending = pending.filter((timer) => timer.key !== key || timer.name !== name));
    const setTimer = (at, name) => canSet && clearTimer(name).push({ key, name, at });
    return { time, clearTimer, setTimer, emit: ({ data }) => expected.out.push(data) };
  };
  const fire = (mark) => {
    while (pending.sort((a, b) => a.at - b.at || a.name.localeCompare(b.name))[0]?.at <= mark) {
      const timer = pending.shift();
      onTimer(timer, stepOf(timer.key, timer.at, mark < Infinity));
    }
  };
  for (const [index, mark] of watermarks(events, LATENESS_MS).entries()) {
    const event = events[index];
    fire(mark);
    if (event.data.at < mark) expected.late.push(event.data.id);
    else onRecord(event, stepOf(event.key, event.data.at));
    fire(mark);
  }
  fire(Infinity);

  await runWithChurn(random, events, expected, (tenant, options, mayFail) => {
    const handle = timedProcessor(tenant.book("in"), "timers", options);
    const failing = (handler) => async (subject, step) => (handler(subject, step), mayFail());
    return [handle, handle.run({ onRecord: failing(onRecord), onTimer: failing(onTimer) })];
  });
});

test(`a join gives the pairs of a naive model, SEED=${SEED}`, async () => {
  const random = new Random(SEED);
  const withinMs = 20;
  const events = drawEvents(random, 300, 4).map((event) => ({ ...event, book: random.pick(["in", "other"]) }));
  const expected = { out: [], late: [] };
  const reached = { in: -Infinity, other: -Infinity };
  const seen = [];
  for (const event of events) {
    const { key, book, data } = event;
    reached[book] = Math.max(reached[book], data.at);
    if (data.at < Math.min(reached.in, reached.other) - LATENESS_MS) {
      expected.late.push(data.id);
      continue;
    }
    const near = seen.filter(
      (old) => old.key === key && old.book !== book && Math.abs(old.data.at - data.at) <= withinMs,
    );
    for (const old of near.toSorted((a, b) => a.data.at - b.data.at)) {
      expected.out.push({ key, pair: book === "in" ? [data, old.data] : [old.data, data] });
    }
    seen.push(event);
  }

  await runWithChurn(random, events, expected, (tenant, options, mayFail) => {
    const handle = join(tenant.book("in"), tenant.book("other"), "pairs", { ...options, withinMs });
    const results = handle.run((left, right, step) => {
      step.emit({ book: "out", data: { key: left.key, pair: [left.data, right.data] } });
      mayFail();
    });
    return [handle, results];
  });
});
