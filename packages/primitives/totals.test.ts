import fc from "fast-check";
import { expect, test } from "vitest";
import { Totals } from "./totals.ts";

test("amounts, their sum and the count of keys agree with a plain map", () => {
  const changes = fc.array(fc.tuple(fc.nat(5), fc.integer({ min: -2, max: 2 })), { maxLength: 50 });
  const property = fc.property(changes, (all) => {
    const [totals, model] = [new Totals<number>(), [0, 0, 0, 0, 0, 0]];
    for (const [key, change] of all) {
      totals.add(key, change);
      model[key] += change;
    }
    expect(model.map((_, key) => totals.of(key))).toEqual(model);
    expect([totals.total, totals.keys]).toEqual([model.reduce((a, b) => a + b), model.filter(Boolean).length]);
  });
  fc.assert(property, { seed: 3 });
});

test("keys at zero do not pile up, and one in use outlasts them", () => {
  const totals = new Totals<number>();
  const [idle, busy] = [totals.find(-1), totals.find(-2)];
  totals.addTo(busy, 7);
  for (let key = 0; key < 100_000; key++) totals.add(key, 0);
  expect(totals["byKey"].size).toBeLessThan(3000);
  expect([idle.isDropped, busy.isDropped, totals.of(-2)]).toEqual([true, false, 7]);
});
