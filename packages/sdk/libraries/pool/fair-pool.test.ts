import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Random } from "../../../../testbed/random.ts";
import { FairPool } from "./fair-pool.ts";

beforeEach(() => void vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "setImmediate", "performance"] }));
afterEach(() => void vi.useRealTimers());

/** A pool whose tenants each keep `loops` handlers coming, of the times that `takesMs` gives. */
function poolOf(limits: { concurrency: number; tenantConcurrency?: number; tenantRate?: number }) {
  const pool = new FairPool({ tenantConcurrency: Infinity, tenantRate: Infinity, ...limits });
  const { signal } = new AbortController();
  const all = { running: 0, peak: 0 };
  let tenants = 0;
  function add(weight: number, takesMs: () => number, loops = 2 * limits.concurrency, restMs = 0) {
    const seat = pool.join(tenants++, weight);
    const own = { started: 0, usedMs: 0, running: 0, peak: 0 };
    const loop = async () => {
      for (;;) {
        const reservation = await seat.reserve(1, signal);
        const slot = seat.acquire();
        reservation.end();
        const ms = takesMs();
        own.started++;
        for (const each of [own, all]) each.peak = Math.max(each.peak, ++each.running);
        await new Promise((resolve) => ms < Infinity && setTimeout(resolve, ms));
        for (const each of [own, all]) each.running--;
        own.usedMs += ms;
        slot.release();
        if (restMs > 0) await new Promise((resolve) => setTimeout(resolve, restMs));
      }
    };
    for (let count = 0; count < loops; count++) void loop();
    return own;
  }
  return { add, all };
}

test.each([1, 2, 3, 4, 5])("tenants share the handlers' time by weight, within the limit (seed %i)", async (seed) => {
  const random = new Random(seed);
  const concurrency = random.integer(1, 8);
  const { add, all } = poolOf({ concurrency });
  const weights = Array.from({ length: random.integer(2, 6) }, () => random.integer(1, 4));
  const tenants = weights.map((weight) => {
    const usualMs = random.integer(5, 55);
    return add(weight, () => random.integer(usualMs, 2 * usualMs));
  });
  await vi.advanceTimersByTimeAsync(20_000);
  const totalWeight = weights.reduce((sum, weight) => sum + weight);
  const shares = tenants.map(({ usedMs }, at) => (usedMs * totalWeight) / (weights[at]! * 20_000 * concurrency));
  for (const share of shares) expect(Math.abs(share - 1)).toBeLessThan(0.15);
  expect(all.peak).toBe(concurrency);
});

test("a lone tenant gets every slot, and a newcomer the first that comes free, having saved nothing up", async () => {
  const { add } = poolOf({ concurrency: 8 });
  const old = add(1, () => 100);
  await vi.advanceTimersByTimeAsync(10_000);
  expect(old.peak).toBe(8);
  const [before, newcomer] = [old.started, add(1, () => 100)];
  await vi.advanceTimersByTimeAsync(105);
  expect(newcomer.started).toBeGreaterThan(0);
  await vi.advanceTimersByTimeAsync(2000);
  expect(Math.abs(old.started - before - newcomer.started)).toBeLessThanOrEqual(8);
});

test("a tenant keeps to its concurrency and its rate, and leaves the rest to others", async () => {
  const byCount = poolOf({ concurrency: 8, tenantConcurrency: 3 });
  const slow = [byCount.add(1, () => 10), byCount.add(1, () => 10)];
  const byRate = [0.5, 7, 1000].map((tenantRate) => poolOf({ concurrency: 8, tenantRate }).add(1, () => 1));
  await vi.advanceTimersByTimeAsync(3990);
  expect([slow[0]!.peak, slow[1]!.peak, byCount.all.peak]).toEqual([3, 3, 6]);
  expect(byRate.map(({ started }) => started)).toEqual([3, 29, expect.closeTo(4000, -2)]);
});

test("handlers that hang leave a quarter of the slots to others, and slow ones never raise the limit", async () => {
  for (const [goodCalls, peak] of [
    [0, 8],
    [100, 10],
  ] as const) {
    const { add, all } = poolOf({ concurrency: 8 });
    let calls = 0;
    add(1, () => (calls++ < goodCalls ? 10 : Infinity));
    await vi.advanceTimersByTimeAsync(500);
    const other = add(1, () => 10);
    await vi.advanceTimersByTimeAsync(2000);
    expect([other.peak, all.peak]).toEqual([2, peak]);
  }
  const { add, all } = poolOf({ concurrency: 8 });
  add(1, () => 5000);
  add(1, () => 5000);
  await vi.advanceTimersByTimeAsync(20_000);
  expect(all.peak).toBe(8);
});

test("a tenant that was served before a hang is served during it, and two that hang from the start stop nobody", async () => {
  const before = poolOf({ concurrency: 8 });
  let calls = 0;
  const early = before.add(1, () => 10, 1, 2000);
  before.add(1, () => (calls++ < 20 ? 10 : Infinity));
  await vi.advanceTimersByTimeAsync(7000);
  expect(early.started).toBe(4);

  const two = poolOf({ concurrency: 8 });
  const other = two.add(1, () => 10, 1, 5000);
  two.add(1, () => Infinity);
  two.add(1, () => Infinity);
  await vi.advanceTimersByTimeAsync(11_000);
  expect([other.started, two.all.peak]).toEqual([2, 9]);
});
