import { expect, test } from "vitest";
import { Random } from "../../../../../testbed/random.ts";
import { NO_PROGRESS, watermarkAt, watermarkOf, withRecord } from "./watermark.ts";

test("the watermark waits for the slowest book until that is idle, and runs on with log time once all are", () => {
  const rules = { inputs: 2, latenessMs: 10, idleMs: 100 };
  const one = withRecord(rules, NO_PROGRESS, 0, 500, 1000);
  expect(watermarkOf(one)).toBe(-Infinity);
  const both = withRecord(rules, one, 1, 300, 1010);
  expect(watermarkOf(both)).toBe(290);
  const ahead = withRecord(rules, both, 0, 600, 1050);
  expect([1109, 1110, 1149, 1150, 2050].map((time) => watermarkAt(100, ahead, time))).toEqual([
    290, 590, 590, 690, 1590,
  ]);
  expect(watermarkAt(undefined, ahead, 1e12)).toBe(290);
});

test("after a state of format 1, and only then, the next record implies the silence before it", () => {
  const rules = { inputs: 1, latenessMs: 0, idleMs: undefined, formerIdleMs: 100 };
  const resumed = withRecord(rules, { watermark: 5, inputs: [[5, 1000]] }, 0, 6, 2000);
  expect(watermarkOf(resumed)).toBe(1005);
  expect(watermarkOf(withRecord(rules, resumed, 0, 7, 9000))).toBe(1005);
});

test.each([1, 2, 3])("the watermark never falls, and never passes log time less the lateness, seed %i", (seed) => {
  const random = new Random(seed);
  const rules = { inputs: seed, latenessMs: 5, idleMs: 20 };
  let progress = NO_PROGRESS;
  for (let logTime = 0; logTime < 4000; logTime++) {
    if (random.chance(0.07)) {
      const next = withRecord(rules, progress, random.integer(0, seed - 1), logTime + random.integer(-99, 99), logTime);
      expect(watermarkOf(next)).toBeGreaterThanOrEqual(watermarkOf(progress));
      progress = JSON.parse(JSON.stringify(next));
    }
    expect(watermarkAt(rules.idleMs, progress, logTime)).toBeLessThanOrEqual(logTime - 5);
  }
  expect(watermarkOf(progress)).toBeGreaterThan(3500);
});
