import { expect, test } from "vitest";
import { bytesOfKey, streamKey } from "../store/keys.ts";
import { BloomFilter } from "./bloom-filter.ts";

test.each([0, 1, 4096, 4097, 20_000])("a filter of %i streams has them all, and rules out most others", (count) => {
  const streams = (odd: number) => Array.from({ length: count }, (_, nth) => streamKey(1, 1, `post:${2 * nth + odd}`));
  const filter = new BloomFilter();
  const sorted = streams(0).sort();
  for (const stream of sorted) filter.add(bytesOfKey(stream), stream.length);
  filter.endPart(bytesOfKey(sorted.at(-1) ?? ""), sorted.at(-1)?.length ?? 0);
  expect(streams(0).filter((stream) => !filter.mayHave(stream))).toEqual([]);
  expect(streams(1).filter((stream) => filter.mayHave(stream)).length).toBeLessThanOrEqual(count / 50);
  expect(filter.mayHave(streamKey(2, 1))).toBe(false);
});
