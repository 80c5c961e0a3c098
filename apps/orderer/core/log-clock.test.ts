import fc from "fast-check";
import { expect, test } from "vitest";
import { ManualHost } from "../../../testbed/manual-host.ts";
import { LogClock } from "./log-clock.ts";

test("log time is whole, never falls, and is the wall clock's unless that is behind", () => {
  const step = fc.tuple(fc.double({ min: 0, max: 5000, noNaN: true }), fc.integer({ min: -1e9, max: 1e9 }), fc.nat(9));
  const property = fc.property(fc.array(step, { maxLength: 100, size: "max" }), (steps) => {
    const host = Object.assign(new ManualHost(), { wall: 1e12 });
    let clock = new LogClock(host);
    let last = 0;
    for (const [elapsedMs, jumpMs, die] of steps) {
      host.monotonic += elapsedMs;
      host.wall += Math.floor(elapsedMs) + (die < 2 ? jumpMs : 0);
      if (die === 9) clock = new LogClock(host);
      const time = clock.next(last);
      expect(Number.isSafeInteger(time) && time >= last).toBe(true);
      if (host.wall >= last) expect(time).toBe(host.wall);
      last = time;
    }
  });
  fc.assert(property, { seed: 3 });
});

test("after the wall clock is set back, log time runs on a little slow until the two meet", () => {
  const host = Object.assign(new ManualHost(), { wall: 1_000_000 });
  const clock = new LogClock(host);
  const times = [clock.next(0)];
  host.wall -= 2000;
  for (let second = 0; second < 30; second++) {
    host.monotonic += 1000;
    host.wall += 1000;
    times.push(clock.next(times.at(-1)!));
  }
  expect(times.slice(0, 3)).toEqual([1_000_000, 1_000_900, 1_001_800]);
  expect(times.at(-1)).toBe(host.wall);
});
