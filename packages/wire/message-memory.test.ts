import { expect, test } from "vitest";
import { returnMemory, takeMemory } from "./message-memory.ts";

const MIB = 2 ** 20;

test("memory that came back serves one more message of a like size", () => {
  const first = takeMemory(MIB + 10);
  expect(takeMemory(MIB + 10).buffer).not.toBe(first.buffer);
  returnMemory(first.subarray(5, 100));
  returnMemory(first);
  const taken = [MIB / 2, 2 * MIB, MIB + 2000, MIB + 2000].map((bytes) => takeMemory(bytes));
  expect(taken.map(({ buffer }) => buffer === first.buffer)).toEqual([false, false, true, false]);
});

test("memory that was never lent is left alone", () => {
  const other = new Uint8Array(3 * MIB);
  returnMemory(other);
  expect(takeMemory(3 * MIB).buffer === other.buffer).toBe(false);
});

test("a message gets what it asks for, and an eighth more at most", () => {
  for (let bytes = 1; bytes < 8 * MIB; bytes = Math.ceil(bytes * 1.07)) {
    const { length } = takeMemory(bytes);
    expect(length).toBeGreaterThanOrEqual(bytes);
    expect(length).toBeLessThanOrEqual(bytes * 1.125);
  }
});

test("no more than 16 MiB are kept", () => {
  const takeTen = () => Array.from({ length: 10 }, () => takeMemory(4 * MIB));
  const returned = takeTen();
  for (const page of returned) returnMemory(page);
  expect(takeTen().filter(({ buffer }) => returned.some((page) => page.buffer === buffer))).toHaveLength(4);
});
