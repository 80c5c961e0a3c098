import fc from "fast-check";
import { expect, test } from "vitest";
import { hexDump, indented } from "./data-text.ts";

test("indenting lays JSON out as JSON.stringify does, and keeps what parsing would lose", () => {
  const agrees = fc.property(fc.jsonValue({ maxDepth: 5 }), fc.constantFrom("", "\t"), (value, space) => {
    expect(indented(JSON.stringify(value, null, space))).toBe(JSON.stringify(value, null, 2));
  });
  fc.assert(agrees, { seed: 1, numRuns: 300 });
  expect(indented('{"a":9007199254740993,"a":1e400}')).toBe('{\n  "a": 9007199254740993,\n  "a": 1e400\n}');
});

test("a dump has every byte, with its offset and as ASCII", () => {
  const lines = hexDump(new TextEncoder().encode("0123456789abcdef\0é")).split("\n");
  expect(lines.map((line) => line.replace(/ {3,}/, "  "))).toEqual([
    "000000  30 31 32 33 34 35 36 37 38 39 61 62 63 64 65 66  0123456789abcdef",
    "000010  00 c3 a9  ...",
  ]);
});
