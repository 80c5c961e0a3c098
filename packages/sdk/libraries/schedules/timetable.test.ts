import { Cron } from "croner";
import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { Timetable, timeText } from "./timetable.ts";

const HOUR_MS = 3_600_000;
const SPRING = "2031-03-09T05:00:00Z";
const AUTUMN = "2031-11-02T04:00:00Z";

function timesOf(timetable: Timetable, afterMs: number, untilMs: number): number[] {
  const times: number[] = [];
  for (let ms = timetable.next(afterMs); ms <= untilMs; ms = timetable.next(ms)) times.push(ms);
  return times;
}

test.each([
  ["30 2 * * *", SPRING, ["07:00"]],
  ["30 1 * * *", SPRING, ["06:30"]],
  ["0,30 2 * * *", SPRING, ["07:00"]],
  ["30 2,14 * * *", SPRING, ["07:00", "18:30"]],
  ["30 1 * * *", AUTUMN, ["05:30"]],
  ["30 2 * * *", AUTUMN, ["07:30"]],
  ["30 1,14 * * *", AUTUMN, ["05:30", "19:30"]],
])("%s fires once for each of its times in New York's day from %s", (cron, midnight, expected) => {
  const startMs = Date.parse(midnight);
  const times = timesOf(new Timetable(cron, "America/New_York"), startMs, startMs + 22 * HOUR_MS);
  expect(times.map((ms) => timeText(ms).slice(11, 16))).toEqual(expected);
});

test.each([
  ["0 * * * *", 60],
  ["*/15 * * * *", 15],
])("%s keeps its pace through both changes of the clocks", (cron, minutes) => {
  for (const startMs of [SPRING, AUTUMN].map(Date.parse)) {
    const times = timesOf(new Timetable(cron, "America/New_York"), startMs, startMs + 5 * HOUR_MS);
    expect(times).toEqual(Array.from({ length: 300 / minutes }, (_, n) => startMs + (n + 1) * minutes * 60_000));
  }
});

test("however late consumers come, around any zone's change, the firings cover each time once", () => {
  const changes = fc.constantFrom(
    ["America/New_York", SPRING],
    ["America/New_York", AUTUMN],
    ["Australia/Lord_Howe", "2031-04-05T12:00:00Z"],
    ["Australia/Lord_Howe", "2031-10-04T12:00:00Z"],
    ["America/Santiago", "2031-04-06T00:00:00Z"],
    ["America/Santiago", "2031-09-07T01:00:00Z"],
  );
  const crons = fc.constantFrom(
    "30 2 * * *",
    "45 1 * * *",
    "0 0 * * *",
    "*/20 * * * *",
    "15,45 0-3,23 * * *",
    "*/30 1 * * *",
  );
  const pauses = fc.array(fc.integer({ min: 1, max: 2 * HOUR_MS }), { minLength: 6, maxLength: 10 });
  fc.assert(
    fc.property(changes, crons, pauses, fc.constantFrom("once", "all"), ([zone, start], cron, waits, missed) => {
      const timetable = new Timetable(cron, zone);
      const covered: number[] = [];
      let nowMs = Date.parse(start);
      let afterMs = nowMs;
      for (const waitMs of waits) {
        nowMs += waitMs;
        const { firings, throughMs } = timetable.plan(afterMs, nowMs, missed, 0);
        for (const { timeMs, sinceMs = timeMs } of firings) covered.push(...timesOf(timetable, sinceMs - 1, timeMs));
        afterMs = throughMs;
        expect(timetable.next(afterMs)).toBe(timetable.next(nowMs));
      }
      expect(covered).toEqual(timesOf(timetable, Date.parse(start), nowMs));
    }),
    { seed: 21, numRuns: 80 },
  );
});

test("finds the same times as Croner does when it is given the zone", () => {
  const changes = fc.constantFrom(
    ["America/New_York", "2031-03-09T07:00Z"],
    ["America/New_York", "2031-11-02T06:00Z"],
    ["Australia/Lord_Howe", "2031-04-05T15:00Z"],
    ["Australia/Lord_Howe", "2031-10-04T15:30Z"],
    ["America/Santiago", "2031-04-06T03:00Z"],
    ["America/Santiago", "2031-09-07T04:00Z"],
    ["Antarctica/Troll", "2031-10-26T01:00Z"],
    ["Asia/Kathmandu", "2031-01-01T00:00Z"],
  );
  const fields = fc.tuple(
    fc.constantFrom("0", "59", "*/30"),
    fc.constantFrom("0", "15,45", "*/20", "59"),
    fc.constantFrom("0", "1", "2", "1-3", "23", "*"),
    fc.constantFrom("* * *", "* * SUN", "2,5-9,26 3,4,9-11 *", "1 1 *"),
  );
  const crons = fc.oneof(
    { arbitrary: fields.map((each) => each.join(" ")), weight: 9 },
    fc.constantFrom("@hourly", "@daily"),
  );
  const shifts = fc.tuple(
    fc.integer({ min: -8, max: 8 }),
    fc.constantFrom(0.25, 6, 400),
    fc.integer({ min: -1, max: 1 }),
  );
  fc.assert(
    fc.property(changes, crons, shifts, ([timezone, change], cron, [steps, hours, ms]) => {
      const afterMs = Date.parse(change) + steps * hours * HOUR_MS + ms;
      const expected = new Cron(cron, { timezone, fixedTimeRule: "no-wildcard" }).nextRun(new Date(afterMs))!;
      expect(new Timetable(cron, timezone).next(afterMs)).toBe(expected.getTime());
    }),
    { seed: 21, numRuns: 200 },
  );
});

test("takes few steps to pass a skipped hour, and to find that a pattern has no other", () => {
  const steps = vi.spyOn(Cron.prototype, "nextRun");
  const afterMs = Date.parse("2031-03-30T00:59:59Z");
  expect(new Timetable("* * * * * *", "Europe/Paris").next(afterMs)).toBe(afterMs + 1000);
  expect(new Timetable("* * 2 * 3 SUN#L", "Europe/Paris").next(afterMs)).toBe(Infinity);
  expect(steps.mock.calls.length).toBeLessThan(30);
  steps.mockRestore();
});

test("waits 40 years for a leap day on a Monday", () => {
  const timeMs = new Timetable("0 0 29 2 +MON", "UTC").next(Date.parse("2072-03-01"));
  expect(timeText(timeMs)).toBe("2112-02-29T00:00:00.000Z");
});

test("any text is a pattern with a later time, one that never fires, or is refused as invalid", () => {
  const field = fc.string({
    unit: fc.constantFrom(..."0123*/-,?LW#+:@".split(""), "MON", "JAN"),
    minLength: 1,
    maxLength: 3,
  });
  const fields = fc.array(fc.oneof({ arbitrary: fc.constant("*"), weight: 4 }, field), { minLength: 4, maxLength: 7 });
  const outcome = (cron: string): boolean => {
    try {
      return new Timetable(cron, "UTC").next(HOUR_MS) > HOUR_MS;
    } catch (error) {
      return (error as { code?: string }).code === "invalid";
    }
  };
  fc.assert(
    fc.property(fields, (parts) => outcome(parts.join(" "))),
    { seed: 21, numRuns: 300 },
  );
});
