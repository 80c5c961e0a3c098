import { expect, test } from "vitest";
import { askErasure, deletedSince, noErasures, unfinished } from "./erasures.ts";

test("only a full erasure covers trims, and nothing counts as erased until its erasure is finished", () => {
  const erasures = { ...noErasures(), waiting: { deletedSince: 10, trimmedSince: 5 } };
  askErasure(erasures, 1, false);
  expect(unfinished(erasures)).toEqual({ deletedSince: 10, trimmedSince: 5 });
  erasures.finishedAt = 1;
  expect(unfinished(erasures)).toEqual({ trimmedSince: 5 });
  askErasure(erasures, 2, true);
  expect(unfinished(erasures)).toEqual({ trimmedSince: 5 });
  erasures.finishedAt = 2;
  expect(unfinished(erasures)).toEqual({});
});

test("the oldest unfinished deletion is still known after more erasures than are kept", () => {
  const erasures = noErasures();
  for (let seq = 1; seq <= 100; seq++) {
    erasures.waiting.deletedSince = 1000 + seq;
    askErasure(erasures, seq, false);
  }
  expect(erasures.asked.length).toBeLessThan(100);
  expect(unfinished(erasures).deletedSince).toBe(1001);
  expect([deletedSince(erasures, 1), deletedSince(erasures, 98), deletedSince(erasures, 100)]).toEqual([
    0,
    1099,
    undefined,
  ]);
});
