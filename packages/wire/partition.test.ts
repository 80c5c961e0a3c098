import { expect, test } from "vitest";
import { hashBytes, hashSeq, hashText, partitionOfHash } from "./partition.ts";

test.each([
  ["", 0],
  ["foo", 0xf6a5c420],
  ["test", 0xba6bd213],
  ["hello", 0x248bfa47],
  ["Hello, world!", 0xc0363e43],
  ["The quick brown fox jumps over the lazy dog", 0x2e4ff723],
])("hashes %j as MurmurHash3 x86 32 does", (text, hash) => {
  expect(hashText(text)).toBe(hash);
});

test.each([
  [[0x21], 0x72661cf4],
  [[0x21, 0x43], 0xa0f7b07a],
  [[0x21, 0x43, 0x65], 0x7e4a8634],
  [[0x21, 0x43, 0x65, 0x87], 0xf55b516b],
  [[0xff, 0xff, 0xff, 0xff], 0x76293b50],
  [[0, 0, 0, 0], 0x2362f9de],
])("hashes the bytes %j, wherever they lie", (bytes, hash) => {
  expect(hashBytes(Uint8Array.from([9, ...bytes, 9]), 1, bytes.length + 1)).toBe(hash);
});

test("hashes a key's UTF-8", () => {
  expect(hashText("Zürich ✈")).toBe(hashBytes(new TextEncoder().encode("Zürich ✈")));
});

test("hashes seqs exactly, also where the product passes 2^53", () => {
  for (const seq of [1, 2, 2 ** 31, 2 ** 32 + 5, Number.MAX_SAFE_INTEGER]) {
    expect(hashSeq(seq)).toBe(Number((BigInt(seq) * 2654435761n) % 2n ** 32n));
  }
});

test("splits the hashes into equal ranges", () => {
  expect([0, 2 ** 30 - 1, 2 ** 30, 2 ** 32 - 1].map((hash) => partitionOfHash(hash, 4))).toEqual([0, 0, 1, 3]);
});
