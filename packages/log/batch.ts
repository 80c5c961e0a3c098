/*
 * The format of a batch, which is the same on the bus and on disk.
 *
 *   u32     CRC-32 of all from here to the header's end
 *   u8      format version
 *   varint  segment, number, first slot, slots, the body's size as first written,
 *           and `reclaimedAt`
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

const BATCH_VERSION = 1;
const CRC_BYTES = 4;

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
  return assemble({ ...id, firstSlot, slots, bodyBytes: sizeOfAll(bodies), reclaimedAt: 0 }, headers, bodies);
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
  const out = new ByteWriter(0);
  out.bytes = Buffer.allocUnsafe(80 + headerBytes + sizeOfAll(bodies));
  out.u32(0);
  out.u8(BATCH_VERSION);
  for (const value of [segment, number, firstSlot, slots, bodyBytes, reclaimedAt, headerBytes]) out.varint(value);
  for (const header of headers) out.raw(header);
  fillChecksum(out, 0, 0);
  const bodyAt = out.length;
  out.u32(0);
  for (const body of bodies) out.raw(body);
  fillChecksum(out, bodyAt, seedOf(head));
  return out.view();
}

/** Decodes the head of a whole batch, or a head on its own. `undefined` if it is damaged. */
export function decodeHead(bytes: Uint8Array): BatchHead | undefined {
  try {
    const reader = new ByteReader(bytes);
    const checksum = reader.u32();
    if (reader.u8() !== BATCH_VERSION) return undefined;
    const head: BatchHead = {
      segment: reader.varint(),
      number: reader.varint(),
      firstSlot: reader.varint(),
      slots: reader.varint(),
      bodyBytes: reader.varint(),
      reclaimedAt: reader.varint(),
      header: reader.blob(),
      headBytes: reader.at,
    };
    return crc32(bytes.subarray(CRC_BYTES, reader.at)) === checksum ? head : undefined;
  } catch {
    return undefined;
  }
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
