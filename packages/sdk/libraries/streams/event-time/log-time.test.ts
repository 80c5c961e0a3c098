import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { withLogTime } from "./log-time.ts";

beforeEach(() => void vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] }));
afterEach(() => void vi.useRealTimers());

/** One record and then silence, where each look takes the given time. Gives when the silence first counted. */
async function silenceCountsAt(lookMs) {
  const startMs = performance.now();
  const readPrev = () => new Promise((done) => setTimeout(done, lookMs(), { time: "2024-01-01T00:00:00Z" }));
  const control = { source: { count: async () => ({ count: 0 }) } };
  const run = { settings: { control }, assignment: { cursors: new Map([[0, 0]]), log: { book: { readPrev } } } };
  async function* feed() {
    yield { records: [{ time: "2024-01-01T00:00:00Z" }], cursor: 1 };
    await new Promise(() => {});
  }
  const first = async () => {
    for await (const { logTime } of withLogTime(feed(), run, {
      books: [],
      whole: true,
      idleMs: 400,
      isWanted: () => true,
    })) {
      if (logTime !== undefined) return performance.now() - startMs;
    }
  };
  return (await Promise.all([first(), vi.advanceTimersByTimeAsync(20_000)]))[0];
}

test.each([0, 5])("a silence counts 2 s after an absence that look %i waited out", async (before) => {
  let looks = 0;
  expect(await silenceCountsAt(() => (looks++ === before ? 3000 : 0))).toBeGreaterThanOrEqual(100 * before + 5000);
});

test("a link on which every look is slow is no absence", async () => {
  expect(await silenceCountsAt(() => 800)).toBeLessThan(6000);
});
