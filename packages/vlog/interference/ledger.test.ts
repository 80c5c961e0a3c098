import { expect, test } from "vitest";
import { ManualHost } from "../../../testbed/manual-host.ts";
import { ByteWriter } from "../../wire/bytes.ts";
import { APPENDS, wrapHeader } from "../index/frame-header.ts";
import { InterferenceLedger } from "./ledger.ts";
import { Meter } from "./meter.ts";
import { activityOf, historyOf, interferenceOf, MAX_ROWS } from "./reports.ts";
import { ServiceHistory } from "./service-history.ts";

const MIB = 1024 * 1024;
const QUIET = Array.from({ length: 49 }, (_, index) => index + 1);
const [CULPRIT, OTHER] = [50, 51];

/** A gateway's ledger on a clock that only the test moves. Segment 1 is on one shard, and segment 2 on another. */
function gateway() {
  const host = new ManualHost();
  const deleted = new Set();
  const ledger = new InterferenceLedger({ host, nameOf: (tenant) => (deleted.has(tenant) ? undefined : `t${tenant}`) });
  const meter = new Meter(ledger, host, { segments: new Map([1, 2].map((id) => [id, { shard: `s${id}` }])) });
  const pass = (ms) => void (host.monotonic += ms);
  const frame = (tenant, slots = 1, size = 100) => {
    const content = new ByteWriter();
    for (const value of [APPENDS, 0, 0, 0, 1, 1, 98, 2 * slots, 0]) content.varint(value);
    for (let slot = 0; slot < slots; slot++) for (const value of [0, 4 * size]) content.varint(value);
    const header = wrapHeader(tenant, slots, content.view());
    return { tenant, slots, header, body: { length: slots * size }, isData: true, arrivedMs: host.monotonic };
  };
  /** Batches that leave together and are ordered `ms` later. */
  const commit = (ms, ...batches) => {
    const sentMs = host.monotonic;
    const heads = batches.map(({ frames, segment = 1 }) => ({
      segment,
      header: Buffer.concat(frames.map(({ header }) => header)),
      slots: frames.reduce((sum, { slots }) => sum + slots, 0),
      bodyBytes: frames.reduce((sum, { body }) => sum + body.length, 0),
    }));
    for (const head of heads) meter.heard(head);
    pass(ms);
    batches.forEach(({ frames, isForeign }, index) => {
      meter.folded(heads[index], isForeign ? undefined : { submissions: frames, sentMs }, host.monotonic);
    });
    meter.settle();
    host.drain();
  };
  const pairs = () => interferenceOf([ledger.recentCharges(MAX_ROWS)]).pairs;
  const culprits = () => [...new Set(pairs().map(({ culprit, resource }) => `${culprit} ${resource}`))];
  const work = (tenant, ms) => meter.run(tenant, () => pass(ms));
  return { host, ledger, meter, deleted, pass, frame, commit, work, pairs, culprits };
}

function repeat(times, step) {
  for (let turn = 0; turn < times; turn++) step(turn);
}

test("a wait is divided among those served during it, in proportion, and overlapping waits count once", () => {
  const { frame, commit, pairs } = gateway();
  const load = () => [frame(CULPRIT, 2, MIB), frame(OTHER, 1, MIB)];
  repeat(5, () => commit(100, { frames: load() }));
  commit(90, { frames: [frame(1), frame(1), frame(1), ...load()] });
  expect(pairs()).toEqual([
    { victim: "t1", culprit: "t50", resource: "window", seconds: expect.closeTo(0.06, 2) },
    { victim: "t1", culprit: "t51", resource: "window", seconds: expect.closeTo(0.03, 2) },
  ]);
});

test("a heavy tenant is not charged for a wait during which it was not served", () => {
  const { frame, commit, pairs } = gateway();
  repeat(5, () => commit(100, { frames: [frame(CULPRIT, 1, MIB)] }));
  commit(100, { frames: [frame(1)] });
  expect(pairs()).toEqual([]);
});

test.each([
  ["a flood", 1000, 100, false],
  ["1 MiB records", 1, MIB, false],
  ["a flood through another gateway", 1000, 100, true],
  ["1 MiB records through another gateway", 1, MIB, true],
])("%s is the only culprit of 49 quiet tenants, and never a victim", (_, slots, size, isForeign) => {
  const { frame, commit, pairs, culprits } = gateway();
  repeat(150, (turn) => {
    const loud = { frames: [frame(CULPRIT, slots, size), frame(OTHER)], isForeign };
    commit(10, loud, { frames: [frame(QUIET[turn % 49])] });
  });
  expect(culprits()).toEqual(["t50 window"]);
  const victims = pairs().map(({ victim }) => victim);
  expect(victims).toEqual(expect.arrayContaining(QUIET.map((tenant) => `t${tenant}`)));
  expect(victims).not.toContain("t50");
});

test("a busier tenant on another shard is not blamed", () => {
  const { frame, commit, culprits } = gateway();
  repeat(100, () =>
    commit(10, { frames: [frame(1), frame(CULPRIT, 500)] }, { frames: [frame(OTHER, 5000)], segment: 2 }),
  );
  expect(culprits()).toEqual(["t50 window"]);
});

test("a scan is blamed for the event loop and for its shard's storage, and no moment is charged twice", () => {
  const { host, meter, frame, commit, work, pass, pairs, culprits } = gateway();
  repeat(100, () => {
    const [waiting, fromMs] = [frame(1), host.monotonic];
    work(CULPRIT, 4);
    pass(6);
    meter.fetched(CULPRIT, [{ place: { segment: 1, bodyBytes: MIB }, slots: [0], bytes: MIB }], fromMs);
    commit(0, { frames: [waiting] });
  });
  expect(culprits()).toEqual(["t50 reads", "t50 cpu"]);
  expect(pairs()[0].seconds + pairs()[1].seconds).toSatisfy((seconds) => seconds > 0.8 && seconds <= 1);
  expect(meter.explain(1, host.monotonic - 10, "s2")).toEqual([{ culprit: "t50", resource: "cpu", ms: 4 }]);
});

test("calm tenants blame nobody, even when the disk and the process stall", () => {
  const { frame, commit, work, pairs } = gateway();
  repeat(500, (turn) => {
    const frames = [frame(QUIET[turn % 49]), frame(CULPRIT, 5)];
    work(CULPRIT, turn % 100 === 0 ? 400 : 0.05);
    commit(turn % 100 === 50 ? 2000 : 10, { frames });
  });
  expect(pairs()).toEqual([]);
});

test("equals do not blame each other, and a tenant does not blame itself", () => {
  const { frame, commit, pairs } = gateway();
  repeat(100, () => commit(10, { frames: [frame(1, 1000), frame(2, 1500)] }, { frames: [frame(3, 1000)], segment: 2 }));
  expect(pairs()).toEqual([]);
});

test("the last minute slides, and a deleted tenant leaves it at once", () => {
  const { frame, commit, pass, pairs, deleted } = gateway();
  const victims = () => pairs().map(({ victim }) => victim);
  commit(300, { frames: [frame(1), frame(CULPRIT, 1, MIB)] });
  pass(40_000);
  commit(200, { frames: [frame(2), frame(CULPRIT, 1, MIB)] });
  pass(15_000);
  expect(victims()).toEqual(["t1", "t2"]);
  pass(5000);
  expect(victims()).toEqual(["t2"]);
  deleted.add(CULPRIT);
  expect(victims()).toEqual([]);
});

test("of 30,000 victims a bounded number is kept, and the worst is among them", () => {
  const { ledger, frame, commit, pairs } = gateway();
  commit(400, { frames: [frame(1), frame(CULPRIT, 1, MIB)] });
  const crowd = Array.from({ length: 30_000 }, (_, index) => frame(100 + index, 1, 1));
  commit(200, { frames: [...crowd, frame(CULPRIT, 30, MIB)] });
  expect(ledger.recentCharges(Infinity).length).toBeLessThanOrEqual(2000);
  expect(ledger.recentCounts(Infinity).tenants.length).toBeLessThanOrEqual(10_000);
  expect([pairs().length, pairs()[0].victim]).toEqual([MAX_ROWS, "t1"]);
});

test("gateways' rates and latencies add up, and overlapping delays by a quota count once", () => {
  const [first, second] = [gateway(), gateway()];
  for (const [{ frame, commit, pass, meter }, ms] of [
    [first, 2],
    [second, 40],
  ]) {
    repeat(398, (turn) => {
      const isSent = ms === 2 || turn % 2 === 0;
      commit(ms, { frames: [frame(isSent ? 1 : 2, 10)] });
      pass(50 - ms);
    });
    for (const delayMs of [300, 500]) meter.throttled(1, delayMs);
  }
  const { tenants } = activityOf([first, second].map(({ ledger }) => ledger.recentCounts(MAX_ROWS, 1)));
  const near = (value) => expect.toSatisfy((found) => Math.abs(found / value - 1) < 0.1);
  const rates = { appendRecordsPerSecond: near(300), appendBytesPerSecond: near(30_000), readBytesPerSecond: 0 };
  const times = { appendP50Ms: near(2), appendP99Ms: near(40), throttledSeconds: 1, waitedSeconds: 0 };
  expect(tenants).toMatchObject([{ tenant: "t1", ...rates, ...times }]);
});

test("the history has five minutes of every gateway's counts, for all tenants and for one", () => {
  const gateways = [gateway(), gateway()];
  const history = (only?) =>
    historyOf(
      gateways.map(({ ledger }) => ledger.recentHistory(MAX_ROWS, only)),
      1e12,
    );
  const rates = (only?) => history(only).points.map((point) => point.appendRecordsPerSecond);
  for (const { frame, commit, pass } of gateways) {
    repeat(20, () => (commit(4, { frames: [frame(1, 3), frame(2, 1)] }), pass(996)));
    repeat(10, () => (commit(4, { frames: [frame(2, 1)] }), pass(996)));
    pass(60_000);
  }
  const idle = (count) => Array(count).fill(0);
  expect(rates()).toEqual([...idle(21), 8, 8, 2, ...idle(7)]);
  expect(rates(1)).toEqual([...idle(21), 6, 6, ...idle(8)]);
  expect(history().points[21]).toMatchObject({ time: new Date(1e12 - 80_000).toISOString(), appendP99Ms: 4 });
  expect([history().tenants, history(1).tenants]).toEqual([["t2", "t1"], []]);
  for (const { pass } of gateways) pass(240_000);
  expect([rates(), history().tenants]).toEqual([idle(31), []]);
});

test("a refused tenant is listed among any number of busier ones", () => {
  const { ledger, frame, commit } = gateway();
  ledger.refused(1, "storedBytes");
  commit(1, { frames: Array.from({ length: 12_000 }, (_, index) => frame(100 + index)) });
  const { tenants } = activityOf([ledger.recentCounts(MAX_ROWS)]);
  expect(tenants.at(-1)).toMatchObject({ tenant: "t1", refusedBy: "storedBytes" });
});

test("a timeline that has grown coarse still answers for a long wait", () => {
  const timeline = new ServiceHistory();
  repeat(100_000, (turn) => timeline.add(2 * turn, 2 * turn + 1, 1));
  expect(timeline.servedSince(199_990)).toBeCloseTo(5, 0);
  expect(timeline.servedSince(50_000) / 75_000).toBeCloseTo(1, 2);
});
