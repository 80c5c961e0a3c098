import fc from "fast-check";
import { expect, test } from "vitest";
import { formatTraceparent, parseTraceparent } from "./telemetry.ts";

const [TRACE, SPAN] = ["0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"];
const GOOD = `00-${TRACE}-${SPAN}-01`;

test("a traceparent is read as W3C says", () => {
  expect(parseTraceparent(`cc-${TRACE}-${SPAN}-03-more`)).toMatchObject({
    traceId: TRACE,
    spanId: SPAN,
    traceFlags: 3,
  });
  const zeros = [GOOD.replace(TRACE, "0".repeat(32)), GOOD.replace(SPAN, "0".repeat(16))];
  for (const bad of ["", `${GOOD}-more`, `${GOOD}\n`, `ff${GOOD.slice(2)}`, GOOD.toUpperCase(), ...zeros]) {
    expect(parseTraceparent(bad), bad).toBeUndefined();
  }
});

test("whatever is read of a damaged one is well-formed", () => {
  const damage = fc.property(fc.nat(GOOD.length), fc.nat(2), fc.string({ maxLength: 2 }), (at, cut, text) => {
    const context = parseTraceparent(GOOD.slice(0, at) + text + GOOD.slice(at + cut));
    return context === undefined || /^00-[\da-f]{32}-[\da-f]{16}-0[01]$/.test(formatTraceparent(context));
  });
  fc.assert(damage, { numRuns: 2000 });
});
