import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Account } from "./account.ts";
import { FramesInFlight } from "./frames-in-flight.ts";

/** 10 ms of either rate below, whose buckets hold ten. */
const FRAME = { bytes: 100_000, records: 100, producer: undefined };
const QUOTAS = [{ appendBytesPerSecond: 10_000_000 }, { appendRecordsPerSecond: 10_000 }];

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

/** One tenant has used up its bucket and has frames in line. The other has a frame under way. */
function setUp(quota, { isShared = true, frames = 200 } = {}) {
  const inFlight = new FramesInFlight({ later: (task) => void setImmediate(task) }, () => isShared);
  const gone = { frames: 0, throttledToMs: 0 };
  const throttled = (ms) => (gone.throttledToMs = Date.now() + ms);
  const accountWith = (own) => new Account({ nowMs: Date.now, quota: () => own, throttled, inFlight });
  const [held, other] = [accountWith(quota), accountWith({})];
  for (let left = 10; left > 0; left--) {
    expect(held.beginFrame(FRAME, undefined)).toBeUndefined();
    held.endFrame(FRAME);
  }
  void other.beginFrame(FRAME, undefined);
  for (let left = frames; left > 0; left--)
    void held.beginFrame(FRAME, new AbortController().signal).then(() => gone.frames++);
  return { held, other, gone };
}

test.each(QUOTAS)("frames held to %j wait for a gap, and take it one at a time", async (quota) => {
  const { held, other, gone } = setUp(quota);
  await vi.advanceTimersByTimeAsync(35);
  expect(gone.frames).toBe(0);
  other.endFrame(FRAME);
  await vi.advanceTimersByTimeAsync(0);
  expect(gone.frames).toBe(1);
  held.endFrame(FRAME);
  await vi.advanceTimersByTimeAsync(0);
  expect(gone.frames).toBe(2);
});

test.each(QUOTAS)("frames held to %j get all of that rate though no gap ever comes", async (quota) => {
  const { gone } = setUp(quota);
  await vi.advanceTimersByTimeAsync(65);
  expect(gone.frames).toBe(1);
  await vi.advanceTimersByTimeAsync(1000);
  expect(gone.frames).toBe(101);
});

test("a tenant that has the log to itself waits for no gap", async () => {
  const { gone } = setUp(QUOTAS[0], { isShared: false });
  await vi.advanceTimersByTimeAsync(35);
  expect(gone.frames).toBe(3);
});

test.each([1, 3, 12])(
  "the last of %i frames goes when it is paid for, so whoever awaits them loses no rate",
  async (frames) => {
    for (const quota of QUOTAS) {
      const { gone } = setUp(quota, { frames });
      await vi.advanceTimersByTimeAsync(10 * frames - 1);
      expect(gone.frames).toBeLessThan(frames);
      await vi.advanceTimersByTimeAsync(1);
      expect(gone.frames).toBe(frames);
    }
  },
);

test("a wait for a gap counts as time held by the quota", async () => {
  const { gone } = setUp(QUOTAS[0]);
  for (let left = 50; left > 0; left--) {
    await vi.advanceTimersByTimeAsync(7);
    expect(gone.throttledToMs).toBeGreaterThan(Date.now());
  }
});
