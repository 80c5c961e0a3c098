import { crc32 } from "node:zlib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { damaged } from "../../test/verification/simulation/damage.ts";
import { chooseSlots, decodeHead, encodeBatch, headOf, openBody, verifyBatch } from "./batch.ts";
import { decodeEntry, encodeEntry, type Entry, FORMAT, hashEntry } from "./entry.ts";
import { decodeMessage, encodeMessage } from "./messages.ts";

const RUNS = { seed: 11, numRuns: 3000 };
const ID = { segment: 300, number: 2 };
const BATCH = encodeBatch(ID, 2 ** 32, [
  { slots: 2, header: Buffer.of(0xaa, 0xbb), body: Buffer.of(1, 0x61, 2, 0x62, 0x63) },
  { slots: 1, header: Buffer.of(0xcc), body: Buffer.of(0) },
]);
const SEALED = BATCH.subarray(decodeHead(BATCH)!.headBytes);
const ENTRY: Entry = {
  number: 129,
  previous: "0f".repeat(16),
  time: 1_700_000_000_000,
  author: "o1",
  cut: [[300, 3, 2 ** 32 + 3]],
  changes: [{ type: "seal", segment: 300 }],
};

const hex = (bytes: Uint8Array) => Buffer.from(bytes).toString("hex");

function withChecksum(rest: Uint8Array) {
  const bytes = Buffer.concat([Buffer.alloc(4), rest]);
  bytes.writeUInt32LE(crc32(rest));
  return bytes;
}

// These bytes are on users' disks. A change to them needs a new version, and a reader for the old one.
test("a batch has its pinned bytes", () => {
  expect(hex(BATCH)).toMatchInlineSnapshot(`"c9d9931f01ac0202808080801003060003aabbcc55836108016102626300"`);
  expect(verifyBatch(BATCH)).toMatchObject({ ...ID, firstSlot: 2 ** 32, slots: 3, bodyBytes: 6 });
});

test("an entry has its pinned bytes and hash", () => {
  expect(hex(encodeEntry(ENTRY))).toMatchInlineSnapshot(
    `"994aeaa30281010f0f0f0f0f0f0f0f0f0f0f0f0f0f0f0f80d095ffbc31026f3101ac020383808080105b7b2274797065223a227365616c222c227365676d656e74223a3330307d5d"`,
  );
  expect(hashEntry(encodeEntry(ENTRY))).toMatchInlineSnapshot(`"00641cfff6188cf44d5e28f0fb5aba2b"`);
  expect(decodeEntry(encodeEntry(ENTRY))).toEqual(ENTRY);
});

test("an entry of format 1 reads as it did", () => {
  const bytes = Buffer.from(
    "ffe2ac0c0181010f0f0f0f0f0f0f0f0f0f0f0f0f0f0f0f80d095ffbc31026f3101ac020383808080105b7b2274797065223a227365616c222c227365676d656e74223a3330307d5d",
    "hex",
  );
  expect([decodeEntry(bytes), hashEntry(bytes)]).toEqual([ENTRY, "d4173c531feff9d235db6f452d99b0a7"]);
});

test("a sound head or body in the wrong place is caught", () => {
  for (const other of [
    { ...ID, number: 3 },
    { ...ID, segment: 301 },
  ]) {
    expect([headOf(other, BATCH), openBody(other, SEALED)]).toEqual([undefined, undefined]);
  }
});

test("chosen slots travel under a checksum of their own", () => {
  expect(hex(openBody(ID, chooseSlots(ID, openBody(ID, SEALED)!, [1, 2]))!)).toBe("02626300");
});

test("any damage to a batch is caught, and damage to its body spares its head", () => {
  const headBytes = BATCH.length - SEALED.length;
  const property = fc.property(damaged(BATCH), (bytes) => {
    expect(decodeHead(bytes) !== undefined).toBe(hex(bytes).startsWith(hex(BATCH.subarray(0, headBytes))));
    expect(openBody(ID, bytes.subarray(headBytes)) !== undefined).toBe(hex(bytes.subarray(headBytes)) === hex(SEALED));
    expect(verifyBatch(bytes) !== undefined).toBe(hex(bytes) === hex(BATCH));
  });
  fc.assert(property, RUNS);
});

test("any damage to an entry is caught, and nonsense under a sound checksum does not throw", () => {
  const sound = encodeEntry(ENTRY);
  const property = fc.property(damaged(sound), (bytes) => {
    expect(decodeEntry(bytes)).toEqual(hex(bytes) === hex(sound) ? ENTRY : undefined);
    expect(() => decodeEntry(withChecksum(bytes.subarray(4)))).not.toThrow();
  });
  fc.assert(property, RUNS);
  expect(decodeEntry(withChecksum(Buffer.of(FORMAT + 1)))).toBe("newer");
});

test("an unreadable message counts as lost, and does not spoil the next", () => {
  const message = { type: "report" as const, from: "s", progress: ENTRY.cut };
  const samples = [encodeMessage(message), encodeMessage({ type: "store", batch: BATCH })];
  const property = fc.property(fc.oneof(damaged(...samples), fc.uint8Array()), (bytes) => {
    expect(decodeMessage(bytes)?.type ?? "lost").toBeTypeOf("string");
    expect(decodeMessage(samples[0]!)).toEqual(message);
  });
  fc.assert(property, RUNS);
});
