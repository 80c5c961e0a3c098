import { crc32 } from "node:zlib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { ByteWriter } from "../wire/bytes.ts";
import { chooseSlots, decodeHead, encodeBatch, readSlots, thinBatch, trustedBody, verifyBatch } from "./batch.ts";

const ID = { segment: 300, number: 2 };
const RUNS = { seed: 5, numRuns: 150 };

/** A batch with a record of each size, in frames of three. A size of 0 is a hole. */
function batchOf(sizes: number[]) {
  const parts = [];
  for (let first = 0; first < sizes.length; first += 3) {
    const [out, own] = [new ByteWriter(), sizes.slice(first, first + 3)];
    for (const [nth, size] of own.entries()) out.blob(Buffer.alloc(size, `${first + nth};`));
    parts.push({ slots: own.length, header: Buffer.of(first), body: out.view() });
  }
  return encodeBatch(ID, 0, parts);
}

const hex = (bytes: Uint8Array | undefined) => bytes && Buffer.from(bytes).toString("hex");
const fromBlocks = (batch: Uint8Array, slots: number[], id = ID) =>
  readSlots(id, (from, to) => batch.subarray(from, to), slots);
const fromWhole = (batch: Uint8Array, slots: number[]) =>
  chooseSlots(ID, trustedBody(batch, decodeHead(batch)!), slots);

// These bytes are on users' disks. A change to them needs a new version, and a reader for the old one.
test("a batch with blocks has its pinned bytes", () => {
  const batch = batchOf([5000, 5000, 0, 30_000, 1]);
  expect(hex(batch.subarray(0, verifyBatch(batch)!.headBytes + 4))).toMatchInlineSnapshot(
    `"aa5ae10702ac02020005cab80200240200000014270000e82eca3504000000489c00003c0e715d050000004a9c000082de3dedd4ebefd402000382de3ded"`,
  );
  expect(crc32(batch)).toMatchInlineSnapshot(`3383585844`);
});

test("any slots read from blocks are those of the whole body, also after thinning", () => {
  const size = fc.oneof(fc.nat(200), fc.constant(0), fc.nat(20_000));
  const slot = fc.record({ size, isWanted: fc.nat(3).map((n) => n === 0), isKept: fc.boolean() });
  const property = fc.property(fc.array(slot, { maxLength: 60, size: "max" }), (rest) => {
    const slots = [{ size: 40_000, isWanted: false, isKept: true }, ...rest];
    const numbers = (flag: "isWanted" | "isKept") => slots.flatMap((each, at) => (each[flag] ? [at] : []));
    const batch = batchOf(slots.map((each) => each.size));
    const thin = thinBatch(batch, decodeHead(batch)!, { slots: numbers("isKept"), header: false }, 9)!;
    for (const each of [batch, thin]) {
      const found = fromBlocks(each, numbers("isWanted"));
      expect(hex(found?.sealed)).toBe(hex(fromWhole(each, numbers("isWanted"))));
      expect(found?.reclaimedAt).toBe(verifyBatch(each)!.reclaimedAt);
    }
  });
  fc.assert(property, RUNS);
});

test("one record costs one block, however large the batch and its table are", () => {
  const batch = batchOf(Array.from({ length: 2000 }, () => 1000));
  const found = fromBlocks(batch, [1234])!;
  expect(hex(found.sealed)).toBe(hex(fromWhole(batch, [1234])));
  expect(found.readBytes).toBeLessThan(16 * 1024);
  expect(fromBlocks(batch, [1234], { ...ID, number: 3 })).toBeUndefined();
});

test("a flipped bit or a cut never changes what is read, and fails the read only if it lies in its way", () => {
  const batch = batchOf(Array.from({ length: 40 }, () => 1000));
  const [wanted, { headBytes }] = [[10, 30], decodeHead(batch)!];
  const sound = hex(fromWhole(batch, wanted));
  const inBody = Array.from({ length: 40 }, (_, slot) => headBytes + 500 + 1002 * slot);
  const spared: number[] = [];
  for (const at of [...batch.subarray(0, headBytes + 4).keys(), ...inBody]) {
    const copy = Buffer.from(batch);
    copy[at]! ^= 1 << (at % 8);
    expect(verifyBatch(copy)).toBeUndefined();
    for (const damaged of [copy, batch.subarray(0, at)]) {
      const found = fromBlocks(damaged, wanted);
      if (found !== undefined) expect([hex(found.sealed), found.reclaimedAt]).toEqual([sound, 0]);
    }
    if (inBody.includes(at) && fromBlocks(copy, wanted) !== undefined) spared.push(inBody.indexOf(at));
  }
  // A block has nine of these records.
  expect(spared).toEqual([...inBody.keys()].filter((slot) => ![1, 3].includes(Math.floor(slot / 9))));
});
