import { expect, test } from "vitest";
import { nextChunkBytes } from "./checkpoint.ts";

const MIB = 1024 * 1024;

function chunksOf(totalBytes, isShared) {
  const context = { limits: { chunkBytes: MIB }, weights: { isShared } };
  const sizes = [];
  for (let bytes = 0; bytes < totalBytes; bytes += sizes.at(-1)) sizes.push(nextChunkBytes(context, { bytes }));
  return sizes;
}

test("among tenants a checkpoint's chunks stay small, and there are at most 1,500 more of them", () => {
  expect(Math.max(...chunksOf(64 * MIB, true))).toBeLessThanOrEqual(MIB / 8);
  expect(chunksOf(4096 * MIB, false)).toHaveLength(4096);
  expect(chunksOf(4096 * MIB, true).length).toBeLessThanOrEqual(4096 + 1500);
});
