import { expect, test } from "vitest";
import { streamKey } from "../store/keys.ts";
import { BloomFilter } from "./bloom-filter.ts";

test.each([0, 1, 4096, 4097, 20_000])("a filter of %i streams has them all, and rules out most others", (count) => {
  const streams = (odd: number) => Array.from({ length: count }, (_, nth) => streamKey(1, 1, `post:${2 * nth + odd}`));
  const filter = new BloomFilter();
  for (const stream of streams(0).sort()) for (let repeat = 0; repeat < 2; repeat++) filter.add(stream);
  filter.endPart();
  expect(streams(0).filter((stream) => !filter.mayHave(stream))).toEqual([]);
  expect(streams(1).filter((stream) => filter.mayHave(stream)).length).toBeLessThanOrEqual(count / 50);
  expect(filter.mayHave(streamKey(2, 1))).toBe(false);
});
