import { decodeHead, slotOffsets, trustedBody } from "../../../packages/log/batch.ts";

/** Each slot's blob, in hex. A hole is "00", or "" at the end. */
export function slotsOf(batch: Uint8Array) {
  const head = decodeHead(batch)!;
  const body = Buffer.from(trustedBody(batch, head));
  const offsets = slotOffsets(body, head.slots);
  return Array.from({ length: head.slots }, (_, slot) => body.toString("hex", offsets[slot], offsets[slot + 1]));
}

export function filledSlots(batch: Uint8Array) {
  return slotsOf(batch).flatMap((blob, slot) => (blob.length > 2 ? [slot] : []));
}
