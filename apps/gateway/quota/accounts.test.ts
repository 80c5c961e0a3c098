import { expect, test } from "vitest";
import { timingFor } from "../../../packages/log/timing.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { Accounts } from "./accounts.ts";

const RATE = 100_000;
const FRAME = { records: 10, bytes: 100, producer: undefined };

/** Gateways on one clock, which hear each other a tick late. */
function gateways(count) {
  const tenant = { settings: { quota: { appendRecordsPerSecond: RATE, readBytesPerSecond: RATE } } };
  const submitted = [];
  const logs = {
    isSingleProcess: false,
    tenant: () => tenant,
    quota: () => tenant.settings.quota,
    noteThrottled: () => {},
    whyNotReady: () => undefined,
    command: (_tenant, command) => new Promise((_done, fail) => submitted.push({ command, fail })),
  };
  let nowMs = 0;
  const sent = [];
  const host = { monotonicMs: () => nowMs, send: (_to, message) => sent.push(message) };
  const all = Array.from({ length: count }, (_, id) => new Accounts(host, timingFor(), `${id}`, logs));

  /** Each gateway is asked for so many times the rate. Returns what each let through, in seconds' worth. */
  function run(seconds, demands) {
    const passed = all.map(() => 0);
    for (const endMs = nowMs + 1000 * seconds; nowMs < endMs; nowMs += 25) {
      for (const message of sent.splice(0)) for (const accounts of all) accounts.receive(message);
      for (const [at, accounts] of all.entries()) {
        passed[at] += offer(accounts, ((demands[at] ?? 0) * RATE) / 40) / RATE;
        accounts.tick();
      }
    }
    return passed;
  }
  return { all, run, sent, submitted };
}

function offer(accounts, records) {
  let passed = 0;
  try {
    for (; passed < records; passed += FRAME.records) {
      accounts.of(1).beginFrame(FRAME, undefined);
      accounts.of(1).endFrame(FRAME);
    }
  } catch (error) {
    expect(error.code).toBe("quota_exceeded");
  }
  return passed;
}

test.each([
  { demands: [5, 0, 0], shares: [1, 0, 0] },
  { demands: [5, 2, 9], shares: [1 / 3, 1 / 3, 1 / 3] },
  { demands: [5, 0.1, 5], shares: [0.45, 0.1, 0.45] },
  { demands: [0.6, 0.2, 0.1], shares: [0.6, 0.2, 0.1] },
])("demands of $demands are given $shares of the rate, within 2%", ({ demands, shares }) => {
  const { run } = gateways(3);
  run(1, [0, 5, 0]);
  run(1, demands);
  for (const [at, passed] of run(5, demands).entries()) expect(Math.abs(passed / 5 - shares[at])).toBeLessThan(0.02);
});

test.each([2, 3, 8])("%i gateways that start at once pass at most 0.4 seconds' worth each too much", (count) => {
  const passed = gateways(count).run(2, Array.from({ length: count }).fill(9));
  const total = passed.reduce((sum, each) => sum + each);
  expect(total).toBeGreaterThan(2);
  expect(total).toBeLessThan(2 + 0.4 * count);
});

test("a silent gateway's part goes to the others, and an idle tenant is forgotten", () => {
  const { all, run, sent } = gateways(2);
  run(1, [5, 5]);
  all.pop();
  run(3.5, [5]);
  expect(run(1, [5])[0]).toBeCloseTo(1, 1);
  const account = all[0].of(1);
  run(1, []);
  expect(all[0].of(1)).not.toBe(account);
  expect(sent).toEqual([]);
});

test("a read is paid for although its account was dropped as idle meanwhile", () => {
  const { all, run } = gateways(1);
  const account = all[0].of(1);
  account.pageBytes();
  run(1, []);
  expect(all[0].of(1)).not.toBe(account);
  all[0].of(1).countRead(10 * RATE);
  expect(() => all[0].of(1).pageBytes()).toThrow("readBytesPerSecond");
});

test.each([
  ["unavailable", 700],
  ["outcome_unknown", 0],
])("bytes read go to the log each minute; after %s, %i are still owed", async (code, owed) => {
  const { all, run, submitted } = gateways(1);
  all[0].of(1).countRead(700);
  run(61, []);
  expect(submitted).toMatchObject([{ command: { reads: [[1, 700]] } }]);
  submitted[0].fail(new WeftlogError(code, "it failed"));
  await Promise.resolve();
  expect(all[0].of(1).readBytes).toBe(owed);
});
