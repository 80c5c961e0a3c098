/*
 * A large body is checked in blocks, so that one record can be read without the rest. A block is whole slots. Its row
 * in the batch's table is three u32s, each counted from the body's start to the block's end: the slots, the bytes and
 * the CRC-32. So a block's checksum goes on from that of the block before, and the last is the whole body's.
 */
import { crc32 } from "node:zlib";
import { countWhile } from "../primitives/bisect.ts";
import { ByteReader, type ByteWriter } from "../wire/bytes.ts";
import type { ReadRange } from "./ports.ts";

/** A body up to this size has no blocks, since it is as cheap to read whole. */
export const WHOLE_BODY_BYTES: number = 32 * 1024;
export const BLOCK_ROW_BYTES: number = 12;
const BLOCK_BYTES = 8 * 1024;

export interface BlockEnd {
  slots: number;
  bytes: number;
}

/** Divides a body, which is given in pieces of whole slots. */
export function findBlocks(pieces: readonly Uint8Array[]): BlockEnd[] {
  const ends: BlockEnd[] = [];
  let [slots, bytes, blockStart] = [0, 0, 0];
  for (const piece of pieces) {
    for (const reader = new ByteReader(piece); !reader.done;) {
      reader.skip(reader.varint());
      slots++;
      if (bytes + reader.at - blockStart < BLOCK_BYTES) continue;
      blockStart = bytes + reader.at;
      ends.push({ slots, bytes: blockStart });
    }
    bytes += piece.length;
  }
  if (bytes > blockStart) ends.push({ slots, bytes });
  return ends;
}

/** Writes the table's rows, and returns the checksum of the whole body. */
export function writeBlockRows(out: ByteWriter, ends: readonly BlockEnd[], body: Uint8Array, seed: number): number {
  let [start, checksum] = [0, seed];
  for (const { slots, bytes } of ends) {
    checksum = crc32(body.subarray(start, bytes), checksum);
    start = bytes;
    out.u32(slots);
    out.u32(bytes);
    out.u32(checksum);
  }
  return checksum;
}

/**
 * Reads and verifies the blocks that hold some slots (ascending), neighbouring blocks in one read. It returns those
 * blocks joined, and the slots' numbers within them. `undefined` if a block is damaged.
 */
export function readBlocks(
  rows: Uint8Array,
  seed: number,
  readBody: ReadRange,
  wanted: readonly number[],
): { body: Uint8Array; slots: number[] } | undefined {
  const table = new DataView(rows.buffer, rows.byteOffset, rows.length);
  const blocks = rows.length / BLOCK_ROW_BYTES;
  const before = (block: number, column: number): number =>
    table.getUint32(BLOCK_ROW_BYTES * (block - 1) + column, true);
  const slotsBefore = (block: number): number => (block === 0 ? 0 : before(block, 0));
  const bytesBefore = (block: number): number => (block === 0 ? 0 : before(block, 4));
  const checksumBefore = (block: number): number => (block === 0 ? seed : before(block, 8));
  const spans: Uint8Array[] = [];
  const slots: number[] = [];
  // The slots past the last block are holes.
  for (let joinedSlots = 0; (wanted[slots.length] ?? Infinity) < slotsBefore(blocks);) {
    const first = countWhile(blocks, (block) => slotsBefore(block + 1) <= wanted[slots.length]!);
    const shift = joinedSlots - slotsBefore(first);
    let end = first;
    while (end < blocks && (wanted[slots.length] ?? Infinity) < slotsBefore(end + 1)) {
      const endSlot = slotsBefore(++end);
      while ((wanted[slots.length] ?? Infinity) < endSlot) slots.push(wanted[slots.length]! + shift);
    }
    const span = readBody(bytesBefore(first), bytesBefore(end));
    if (span.length === 0 || crc32(span, checksumBefore(first)) !== checksumBefore(end)) return undefined;
    spans.push(span);
    joinedSlots = slotsBefore(end) + shift;
  }
  return { body: spans.length === 1 ? spans[0]! : Buffer.concat(spans), slots };
}
