import { expect, test } from "vitest";
import { returnPageMemory, takePageMemory } from "./page-memory.ts";

const MIB = 2 ** 20;

test("memory that came back serves one more page of a like size", () => {
  const first = takePageMemory(MIB + 10);
  expect(takePageMemory(MIB + 10).buffer).not.toBe(first.buffer);
  returnPageMemory(first.subarray(5, 100));
  returnPageMemory(first);
  const taken = [MIB / 2, 2 * MIB, MIB + 2000, MIB + 2000].map((bytes) => takePageMemory(bytes));
  expect(taken.map(({ buffer }) => buffer === first.buffer)).toEqual([false, false, true, false]);
});

test("memory that was never a page's is left alone", () => {
  const other = new Uint8Array(3 * MIB);
  returnPageMemory(other);
  expect(takePageMemory(3 * MIB).buffer === other.buffer).toBe(false);
});

test("a page gets what it asks for, and an eighth more at most", () => {
  for (let bytes = 1; bytes < 8 * MIB; bytes = Math.ceil(bytes * 1.07)) {
    const { length } = takePageMemory(bytes);
    expect(length).toBeGreaterThanOrEqual(bytes);
    expect(length).toBeLessThanOrEqual(bytes * 1.125);
  }
});

test("no more than 16 MiB are kept", () => {
  const takeTen = () => Array.from({ length: 10 }, () => takePageMemory(4 * MIB));
  const returned = takeTen();
  for (const page of returned) returnPageMemory(page);
  expect(takeTen().filter(({ buffer }) => returned.some((page) => page.buffer === buffer))).toHaveLength(4);
});
