import { expect, test } from "vitest";
import { ScanFilter } from "./scan-filter.ts";

test("a value is held briefly, and is refused when it comes again within the cache's reach", () => {
  const scanFilter = new ScanFilter<{ key: number }>(1600);
  for (let key = 0; key < 40; key++) expect(scanFilter.offer(key, { key }, 50)).toBe(true);
  expect([37, 38, 39].map((key) => scanFilter.get(key))).toEqual([undefined, { key: 38 }, { key: 39 }]);
  expect(scanFilter.offer(8, { key: 8 }, 50)).toBe(false);
  expect(scanFilter.offer(7, { key: 7 }, 50)).toBe(true);
});

test("a value too large to hold is still remembered", () => {
  const scanFilter = new ScanFilter<object>(1600);
  expect([scanFilter.offer(1, {}, 500), scanFilter.get(1), scanFilter.offer(1, {}, 500)]).toEqual([
    true,
    undefined,
    false,
  ]);
});

test("hits in the cache count towards how long ago a value was seen", () => {
  const scanFilter = new ScanFilter<object>(1600);
  for (const key of [1, 2]) scanFilter.offer(key, {}, 500);
  for (const key of [3, 4, 3, 4]) scanFilter.sawHit(key, 500);
  expect([scanFilter.offer(2, {}, 500), scanFilter.offer(1, {}, 500)]).toEqual([false, true]);
});
