import { expect, test } from "vitest";
import { startOf } from "./browsing.ts";

const start = (from: string, order: string = ""): unknown => startOf(new URLSearchParams({ from, order }));

test.each([
  ["", undefined, { after: 0 }],
  [" 42 ", { before: 43 }, { after: 41 }],
  ["2030-01-31", { until: "2030-01-31T23:59:59.999Z" }, { since: "2030-01-31T00:00:00.000Z" }],
  ["2030-01-31 12:00:05 UTC", { until: "2030-01-31T12:00:05.999Z" }, { since: "2030-01-31T12:00:05.000Z" }],
  ["2030-01-31T00:30:00.5+01:00", { until: "2030-01-30T23:30:00.500Z" }, { since: "2030-01-30T23:30:00.500Z" }],
])("starting at %j includes all that it names, in either order", (from, newest, oldest) => {
  expect([start(from), start(from, "oldest")]).toEqual([newest, oldest]);
});

test.each(["-1", "1.5", "9".repeat(16), "2030-02-30", "2030-01-31 25:00", "31/01/2030", "noon"])(
  "refuses %j",
  (from) => {
    expect(() => start(from)).toThrow(/must be/);
  },
);
