import { crc32 } from "node:zlib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { range } from "../../../test/client/records.ts";
import {
  blankJournal,
  BLOCK_BYTES,
  encodeEntry,
  journalBytes,
  offsetOf,
  positionAfter,
  recover,
  SECTOR_BYTES,
  storedBytes,
  type Write,
  writeBytes,
} from "./format.ts";

const RING_BLOCKS = 32;
/** So that positions pass 32 bits. */
const FIRST = 2 ** 32 - 2 * RING_BLOCKS;

function sectorsOf(position: number, writes: Write[]) {
  const bytes = writes.reduce((sum, write) => sum + writeBytes(write), 0);
  const sectors = Buffer.alloc(storedBytes(bytes), "left over");
  encodeEntry(position, writes, bytes, sectors);
  return sectors;
}

const valueOf = (number: number, bytes: number) => ({ series: 1, number, value: Buffer.alloc(bytes, number + 1) });
const numbersOf = ({ writes }: { writes: Write[] }) => writes.map((write) => "number" in write && write.number);

/** A journal whose ring is full of flushed entries, followed from `block` on by one entry for each size. */
function journalOf(block: number, sizes: number[]) {
  const file = blankJournal(journalBytes(RING_BLOCKS));
  const mark = { position: FIRST + 2 * RING_BLOCKS + block, ringBlocks: RING_BLOCKS };
  for (let position = FIRST; position < mark.position; position++)
    file.set(sectorsOf(position, [valueOf(99, 3900)]), offsetOf(position, RING_BLOCKS));
  let { position } = mark;
  const entries = sizes.map((bytes, number) => {
    const [offset, sectors] = [offsetOf(position, RING_BLOCKS), sectorsOf(position, [valueOf(number, bytes)])];
    const before = Buffer.from(file.subarray(offset, offset + sectors.length));
    file.set(sectors, offset);
    position = positionAfter(position, sectors.length, RING_BLOCKS);
    return { offset, before, sectors: range(sectors.length / SECTOR_BYTES) };
  });
  return { file, mark, entries };
}

/** The file as it would be if these sectors of an entry had never been written. */
function without(file: Buffer, { offset, before }: { offset: number; before: Buffer }, sectors: number[]) {
  const torn = Buffer.from(file);
  for (const at of sectors.map((sector) => sector * SECTOR_BYTES))
    before.copy(torn, offset + at, at, at + SECTOR_BYTES);
  return torn;
}

test("an entry's bytes are pinned, and its values and notes come back", () => {
  const writes = () => [valueOf(2, 1), { name: "é", value: Buffer.of(9) }, valueOf(3, 0)];
  const sectors = sectorsOf(0x1_0002_0000, writes());
  expect(sectors.toString("hex").replace(/(00)+$/, "")).toMatchInlineSnapshot(
    `"0000020001000300d805dce640000000bfffffff0100000000000200000000000100000003ffffffffffff02000000000001000000c3a90901000000000003"`,
  );
  const file = blankJournal(journalBytes(RING_BLOCKS)).fill(sectors, 0, sectors.length);
  expect(recover(file, { position: 0x1_0002_0000, ringBlocks: RING_BLOCKS })).toEqual({
    writes: writes(),
    position: 0x1_0002_0002,
  });
});

test.each([0, 29, 30])("a last write with any subset of its sectors is a torn end, from block %d", (block) => {
  const { file, mark, entries } = journalOf(block, [10, 600, 4100]);
  const last = entries[2]!;
  expect(last.sectors.length * SECTOR_BYTES).toBeGreaterThan(BLOCK_BYTES);
  for (const subset of range(2 ** last.sectors.length)) {
    const lost = last.sectors.filter((sector) => subset & (1 << sector));
    const found = recover(without(file, last, lost), mark);
    expect([numbersOf(found), found.fault]).toEqual([subset === 0 ? [0, 1, 2] : [0, 1], undefined]);
  }
});

test.each([0, 30, 31])("lost sectors in the middle are damage, even before a torn end, from block %d", (block) => {
  const { file, mark, entries } = journalOf(block, [10, 4100, 1200]);
  const [middle, last] = [entries[1]!, entries[2]!];
  const zeroed = { ...middle, before: Buffer.alloc(middle.before.length) };
  for (const kept of last.sectors) {
    const lost = last.sectors.filter((sector) => sector !== kept);
    for (const sectors of [middle.sectors, ...middle.sectors.map((sector) => [sector])]) {
      for (const entry of [middle, zeroed]) {
        const fault =
          entry === middle
            ? `it lacks its entry at byte ${middle.offset}`
            : `its entry at byte ${middle.offset} fails its checksum`;
        const found = recover(without(without(file, last, lost), entry, sectors), mark);
        expect([numbersOf(found), found.fault]).toEqual([[0], fault]);
      }
    }
  }
});

test("a journal that was zeroed from any of its sectors on is damage, and no torn end", () => {
  const { file, mark, entries } = journalOf(0, [10, 4100, 1200]);
  for (const [number, { offset, sectors }] of entries.entries()) {
    for (const sector of sectors) {
      const found = recover(Buffer.from(file).fill(0, offset + sector * SECTOR_BYTES), mark);
      expect([found.writes.length, found.fault]).toEqual([number, `its entry at byte ${offset} fails its checksum`]);
    }
  }
});

test("a flipped bit anywhere in an entry is damage, in the last one too", () => {
  const { file, mark, entries } = journalOf(3, [980, 980]);
  for (const [number, { offset, before }] of entries.entries()) {
    const missed = range(8 * before.length).filter((bit) => {
      // Every bit of the stamps and the entry's head, and one of each other byte.
      if ((bit >> 3) % SECTOR_BYTES >= 40 && bit % 8 !== (bit >> 3) % 8) return false;
      file[offset + (bit >> 3)]! ^= 1 << (bit % 8);
      const { writes, fault } = recover(file, mark);
      file[offset + (bit >> 3)]! ^= 1 << (bit % 8);
      return writes.length !== number || fault === undefined;
    });
    expect(missed).toEqual([]);
  }
});

test("a value that holds the next entry's bytes is never taken for it, wherever it lies", () => {
  const mark = { position: 2 * RING_BLOCKS, ringBlocks: RING_BLOCKS };
  const forged = sectorsOf(mark.position + 1, [valueOf(66, 10)]);
  for (const padding of range(SECTOR_BYTES)) {
    const value = Buffer.concat([Buffer.alloc(BLOCK_BYTES - SECTOR_BYTES + padding), forged, forged]);
    // An older generation's entry, whose first block the present one has overwritten.
    const file = blankJournal(journalBytes(RING_BLOCKS));
    file.set(sectorsOf(mark.position - RING_BLOCKS, [{ series: 1, number: 9, value }]));
    file.set(sectorsOf(mark.position, [valueOf(0, 10)]));
    const found = recover(file, mark);
    expect([numbersOf(found), found.fault]).toEqual([[0], undefined]);
  }
});

test("a journal that is missing, cut short, or ahead of the files is damage", () => {
  const { file, mark } = journalOf(0, [10]);
  const closed = { position: mark.position + 1, ringBlocks: 0 };
  expect(recover(undefined, mark).fault).toBe("it is missing");
  expect(recover(file.subarray(0, -SECTOR_BYTES), mark).fault).toBe("it has the wrong size");
  expect(recover(file, { ...mark, position: FIRST }).fault).toBe("it lacks its entry at byte 0");
  expect(recover(file, { ...closed, position: FIRST }).fault).toBe("it is newer than the files beside it");
  for (const each of [file, undefined])
    expect(recover(each, closed)).toEqual({ writes: [], position: mark.position + 2 });
});

test("whatever bytes are overwritten, only a start of the writes comes back, and a loss before the last is loud", () => {
  const { file, mark, entries } = journalOf(29, [10, 600, 4100, 10]);
  const whole = recover(file, mark).writes;
  const starts = entries.slice(0, -1).map(({ offset }) => offset);
  const bytes = fc.oneof(fc.uint8Array({ maxLength: 24 }), fc.constant(new Uint8Array(SECTOR_BYTES)));
  const edit = fc.tuple(fc.constantFrom(...starts), fc.oneof(fc.nat(40), fc.nat(3500)), bytes);
  fc.assert(
    fc.property(fc.array(edit, { minLength: 1, maxLength: 4 }), (edits) => {
      const changed = Buffer.from(file);
      for (const [start, within, added] of edits) changed.set(added, start + within);
      const { writes, fault } = recover(changed, mark);
      expect(JSON.stringify(writes)).toBe(JSON.stringify(whole.slice(0, writes.length)));
      expect(fault === undefined).toBe(writes.length === whole.length);
    }),
    { numRuns: 300 },
  );
});

test("an entry with a right checksum and any content gives writes that fill it exactly, or is damage", () => {
  const mark = { position: RING_BLOCKS, ringBlocks: RING_BLOCKS };
  const sectors = sectorsOf(mark.position, [{ name: "name", value: Buffer.of(1) }, valueOf(0, 2)]);
  const end = 8 + sectors.readUInt32LE(12);
  const edit = fc.tuple(fc.integer({ min: 20, max: end - 1 }), fc.constantFrom(0, 1, 2, 16, 0x7f));
  fc.assert(
    fc.property(fc.array(edit, { minLength: 1, maxLength: 3 }), (edits) => {
      const file = blankJournal(journalBytes(RING_BLOCKS)).fill(sectors, 0, sectors.length);
      for (const [at, byte] of edits) file[at] = byte;
      file.writeUInt32LE(crc32(file.subarray(12, end), mark.position), 8);
      const { writes, fault } = recover(file, mark);
      const bytes = writes.reduce((sum, write) => sum + writeBytes(write), 0);
      expect(bytes).toBe(fault === undefined ? end - 20 : 0);
    }),
    { numRuns: 300 },
  );
});
