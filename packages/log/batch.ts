/*
 * The format of a batch, which is the same on the bus and on disk.
 *
 *   u32     CRC-32 of all from here to the header's end
 *   u8      format version: 2 if it has a table of blocks, and otherwise 1
 *   varint  segment, number, first slot, slots, the body's size as first written,
 *           and `reclaimedAt`
 *   blob    the table of blocks (see `body-blocks.ts`), and then a u32 CRC-32 of all from the version to the table's
 *           end. So a reader of a few records can trust the table without reading the header.
 *   blob    the header, which only the index understands. Compaction empties it once checkpoints cover it.
 *   ------- a batch cut off here is its "head": all that an index needs
 *   u32     CRC-32 of the body, seeded with the segment and number
 *   body:   a blob for each slot. An empty blob is a hole: a command, a no-op, or a record refused or reclaimed.
 *           Holes at the end may be left out.
 *
 * Each slot takes one seq. `first slot` counts the slots of the segment's earlier batches.
 */
import { crc32 } from "node:zlib";
import { ByteReader, ByteWriter, NO_BYTES } from "../wire/bytes.ts";
import { BLOCK_ROW_BYTES, findBlocks, readBlocks, WHOLE_BODY_BYTES, writeBlockRows } from "./body-blocks.ts";
import type { ReadRange } from "./ports.ts";

const PLAIN_VERSION = 1;
const BLOCKS_VERSION = 2;
const CRC_BYTES = 4;
const MAX_VARINT_BYTES = 8;
/** A first read of this many bytes has the table of most batches. */
const PREFIX_BYTES = 2048;

export interface BatchId {
  segment: number;
  number: number;
}

export interface BatchHead extends BatchId {
  firstSlot: number;
  slots: number;
  bodyBytes: number;
  /** An index at this seq knows that every record which compaction removed was deleted. 0 if none was removed. */
  reclaimedAt: number;
  header: Uint8Array;
  /** Where the head ends in the batch. */
  headBytes: number;
}

/** A body, or some of its slots, as it was read from storage. */
export interface StoredBody {
  /** With its checksum before it. */
  sealed: Uint8Array;
  reclaimedAt: number;
  /** How much of the batch was read to verify it. */
  readBytes: number;
}

type HeadFields = Omit<BatchHead, "header" | "headBytes">;

/** What one frame adds to a batch. */
export interface BatchPart {
  slots: number;
  header: Uint8Array;
  body: Uint8Array;
}

export function batchKey({ segment, number }: BatchId): string {
  return `${segment}.${number}`;
}

export function encodeBatch(id: BatchId, firstSlot: number, parts: readonly BatchPart[]): Uint8Array {
  const [headers, bodies] = [parts.map(({ header }) => header), parts.map(({ body }) => body)];
  const slots = parts.reduce((sum, part) => sum + part.slots, 0);
  const { segment, number } = id;
  return assemble({ segment, number, firstSlot, slots, bodyBytes: sizeOfAll(bodies), reclaimedAt: 0 }, headers, bodies);
}

/** Rewrites a batch with only the `kept` slots (ascending) and header. `undefined` if its body is damaged. */
export function thinBatch(
  batch: Uint8Array,
  head: BatchHead,
  kept: { slots: readonly number[] | "all"; header: boolean },
  reclaimedAt: number,
): Uint8Array | undefined {
  const body = kept.slots.length === 0 ? NO_BYTES : openBody(head, batch.subarray(head.headBytes));
  if (body === undefined) return undefined;
  const thin = kept.slots === "all" ? body : withHoles(body, kept.slots);
  const header = kept.header ? head.header : NO_BYTES;
  const fields = { ...head, reclaimedAt: Math.max(reclaimedAt, head.reclaimedAt) };
  const isThinner = thin.length < batch.length - head.headBytes - CRC_BYTES || header.length < head.header.length;
  return isThinner ? assemble(fields, [header], [thin]) : batch;
}

function withHoles(body: Uint8Array, slots: readonly number[]): Uint8Array {
  const offsets = slotOffsets(body, (slots.at(-1) ?? -1) + 1);
  const out = new ByteWriter(offsets.at(-1));
  let next = 0;
  for (const slot of slots) {
    if (offsets[slot] === offsets[slot + 1]) break;
    for (; next < slot; next++) out.u8(0);
    out.raw(body, offsets[slot], offsets[++next]);
  }
  return out.view();
}

function sizeOfAll(pieces: readonly Uint8Array[]): number {
  return pieces.reduce((sum, piece) => sum + piece.length, 0);
}

function assemble(head: HeadFields, headers: Uint8Array[], bodies: Uint8Array[]): Uint8Array {
  const { segment, number, firstSlot, slots, bodyBytes, reclaimedAt } = head;
  const headerBytes = sizeOfAll(headers);
  const storedBytes = sizeOfAll(bodies);
  const blocks = storedBytes > WHOLE_BODY_BYTES ? findBlocks(bodies) : undefined;
  const tableBytes = BLOCK_ROW_BYTES * (blocks?.length ?? 0);
  const out = new ByteWriter(0);
  out.bytes = Buffer.allocUnsafe(96 + tableBytes + headerBytes + storedBytes);
  out.u32(0);
  out.u8(blocks === undefined ? PLAIN_VERSION : BLOCKS_VERSION);
  for (const value of [segment, number, firstSlot, slots, bodyBytes, reclaimedAt]) out.varint(value);
  if (blocks !== undefined) out.varint(tableBytes);
  const tableAt = out.length;
  if (blocks !== undefined) out.length += tableBytes + CRC_BYTES;
  out.varint(headerBytes);
  for (const header of headers) out.raw(header);
  const headBytes = out.length;
  out.u32(0);
  for (const body of bodies) out.raw(body);
  const batch = out.view();
  if (blocks === undefined) {
    fillChecksum(out, headBytes, seedOf(head));
  } else {
    out.length = tableAt;
    const checksum = writeBlockRows(out, blocks, batch.subarray(headBytes + CRC_BYTES), seedOf(head));
    out.u32(crc32(batch.subarray(CRC_BYTES, out.length)));
    out.length = headBytes;
    out.u32(checksum);
  }
  out.length = headBytes;
  fillChecksum(out, 0, 0);
  return batch;
}

/** Decodes the head of a whole batch, or a head on its own. `undefined` if it is damaged. */
export function decodeHead(bytes: Uint8Array): BatchHead | undefined {
  try {
    const reader = new ByteReader(bytes);
    const checksum = reader.u32();
    const version = reader.u8();
    if (version !== PLAIN_VERSION && version !== BLOCKS_VERSION) return undefined;
    const head = readFields(reader);
    if (version === BLOCKS_VERSION) reader.skip(reader.varint() + CRC_BYTES);
    head.header = reader.blob();
    head.headBytes = reader.at;
    return crc32(bytes.subarray(CRC_BYTES, reader.at)) === checksum ? head : undefined;
  } catch {
    return undefined;
  }
}

/** Reads a head's numbers. Its header and its size are left empty. */
function readFields(reader: ByteReader): BatchHead {
  return {
    segment: reader.varint(),
    number: reader.varint(),
    firstSlot: reader.varint(),
    slots: reader.varint(),
    bodyBytes: reader.varint(),
    reclaimedAt: reader.varint(),
    header: NO_BYTES,
    headBytes: 0,
  };
}

/** Decodes a head. `undefined` if it is missing, is damaged, or belongs to a batch other than `id`. */
export function headOf(id: BatchId, bytes: Uint8Array | undefined): BatchHead | undefined {
  const head = bytes && decodeHead(bytes);
  return head?.segment === id.segment && head.number === id.number ? head : undefined;
}

/** Verifies a body against the checksum that precedes it, and returns it without. `undefined` if it is damaged. */
export function openBody(id: BatchId, sealed: Uint8Array): Uint8Array | undefined {
  if (sealed.length < CRC_BYTES) return undefined;
  const body = sealed.subarray(CRC_BYTES);
  return crc32(body, seedOf(id)) === new ByteReader(sealed).u32() ? body : undefined;
}

/** Like `openBody`, but skips the check. For a body that this process has just verified. */
export function openTrustedBody(_id: BatchId, sealed: Uint8Array): Uint8Array {
  return sealed.subarray(CRC_BYTES);
}

/** The body, unchecked. For a batch that never left this process. */
export function trustedBody(batch: Uint8Array, head: BatchHead): Uint8Array {
  return batch.subarray(head.headBytes + CRC_BYTES);
}

/** Checks a whole batch and returns its head. `undefined` if it is damaged, or is not batch `id` if that is given. */
export function verifyBatch(bytes: Uint8Array, id?: BatchId): BatchHead | undefined {
  const head = id === undefined ? decodeHead(bytes) : headOf(id, bytes);
  return head && openBody(head, bytes.subarray(head.headBytes)) && head;
}

/** The offset in the body of each slot's blob, followed by the offset at which the last one ends. */
export function slotOffsets(body: Uint8Array, slots: number): Uint32Array {
  const offsets = new Uint32Array(slots + 1);
  const reader = new ByteReader(body);
  for (let slot = 1; slot <= slots; slot++) {
    if (!reader.done) reader.skip(reader.varint());
    offsets[slot] = reader.at;
  }
  return offsets;
}

/** Builds a body of only the chosen slots (ascending), with a new checksum before it. */
export function chooseSlots(id: BatchId, body: Uint8Array, slots: readonly number[]): Uint8Array {
  const offsets = slotOffsets(body, (slots.at(-1) ?? -1) + 1);
  const out = new ByteWriter(slots.reduce((sum, slot) => sum + offsets[slot + 1]! - offsets[slot]!, CRC_BYTES));
  out.u32(0);
  for (const slot of slots) out.raw(body, offsets[slot], offsets[slot + 1]);
  fillChecksum(out, 0, seedOf(id));
  return out.view();
}

/**
 * Like `chooseSlots`, but reads from a stored batch only the blocks that hold the slots, and verifies those. `undefined`
 * if the batch has no blocks, or if what was read is damaged.
 */
export function readSlots(id: BatchId, read: ReadRange, wanted: readonly number[]): StoredBody | undefined {
  const table = readTable(id, read);
  if (table === undefined) return undefined;
  const { rows, bodyAt, reclaimedAt } = table;
  const blocks = readBlocks(rows, seedOf(id), (from, to) => read(bodyAt + from, bodyAt + to), wanted);
  if (blocks === undefined) return undefined;
  return {
    sealed: chooseSlots(id, blocks.body, blocks.slots),
    reclaimedAt,
    readBytes: rows.length + blocks.body.length,
  };
}

/** The table's checksum does not cover `bodyAt`. If that is wrong, the blocks fail their own. */
function readTable(
  id: BatchId,
  read: ReadRange,
): { rows: Uint8Array; bodyAt: number; reclaimedAt: number } | undefined {
  const prefix = read(0, PREFIX_BYTES);
  try {
    let reader = new ByteReader(prefix, CRC_BYTES);
    if (reader.u8() !== BLOCKS_VERSION) return undefined;
    const { segment, number, reclaimedAt } = readFields(reader);
    const tableEnd = reader.varint() + reader.at;
    const tableAt = reader.at;
    const neededBytes = tableEnd + CRC_BYTES + MAX_VARINT_BYTES;
    const bytes = neededBytes > prefix.length ? read(0, neededBytes) : prefix;
    reader = new ByteReader(bytes, tableEnd);
    const isSound = reader.u32() === crc32(bytes.subarray(CRC_BYTES, tableEnd));
    if (!isSound || segment !== id.segment || number !== id.number) return undefined;
    return { rows: bytes.subarray(tableAt, tableEnd), bodyAt: reader.varint() + reader.at + CRC_BYTES, reclaimedAt };
  } catch {
    return undefined;
  }
}

/** Seeds a body's checksum with its batch's id, so that an intact body of another batch fails the check. */
function seedOf({ segment, number }: BatchId): number {
  return (Math.imul(segment, 0x9e3779b1) + number) >>> 0;
}

function fillChecksum(out: ByteWriter, at: number, seed: number): void {
  const end = out.length;
  out.length = at;
  out.u32(crc32(out.bytes.subarray(at + CRC_BYTES, end), seed));
  out.length = end;
}
