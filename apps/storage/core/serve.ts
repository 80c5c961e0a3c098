import {
  type BatchId,
  chooseSlots,
  headOf,
  openBody,
  readSlots,
  type StoredBody,
} from "../../../packages/log/batch.ts";
import type { BodyPart, Wanted } from "../../../packages/log/messages.ts";
import type { Disk } from "../../../packages/log/ports.ts";

/** A reply of heads or batches ends once it is this large. One of heads also ends after reading 16 times this. */
const RUN_BYTES = 1024 * 1024;
const RUN_ITEMS = 2048;

export interface Served {
  items: Uint8Array[];
  /** For bodies: the highest `reclaimedAt` of their batches. */
  reclaimedAt?: number;
  /** For bodies: how much of their batches was read to be verified. */
  readBytes?: number;
  /** The first batch that was wanted and is missing or damaged. */
  lacking?: number;
}

/** Answers a fetch from the disk. It verifies everything that it returns. */
export function serveFetch(disk: Disk, segment: number, wanted: Wanted): Served {
  if (wanted.kind === "bodies") return serveBodies(disk, segment, wanted.parts);
  const items: Uint8Array[] = [];
  const to = Math.min(wanted.to, wanted.from + RUN_ITEMS);
  const budgetBytes = wanted.kind === "heads" ? 16 * RUN_BYTES : RUN_BYTES;
  let [read, given] = [0, 0];
  for (let number = wanted.from; number < to && read < budgetBytes && given < RUN_BYTES; number++) {
    const batch = disk.get(segment, number);
    const head = headOf({ segment, number }, batch);
    if (batch === undefined || head === undefined) return { items, lacking: number };
    if (wanted.kind === "batches" && !openBody(head, batch.subarray(head.headBytes))) return { items, lacking: number };
    items.push(wanted.kind === "heads" ? Buffer.from(batch.subarray(0, head.headBytes)) : batch);
    read += batch.length;
    given += items.at(-1)!.length;
  }
  return { items };
}

function serveBodies(disk: Disk, segment: number, parts: BodyPart[]): Served {
  const items: Uint8Array[] = [];
  let reclaimedAt = 0;
  let readBytes = 0;
  for (const { number, slots, hasBlocks } of parts) {
    const id = { segment, number };
    const fromBlocks =
      hasBlocks && slots ? disk.readRanges(segment, number, (read) => readSlots(id, read, slots)) : undefined;
    const found = fromBlocks ?? readWhole(disk, id, slots);
    if (found === undefined) return { items: [], lacking: number };
    items.push(found.sealed);
    reclaimedAt = Math.max(reclaimedAt, found.reclaimedAt);
    readBytes += found.readBytes;
  }
  return { items, reclaimedAt, readBytes };
}

function readWhole(disk: Disk, id: BatchId, slots: number[] | undefined): StoredBody | undefined {
  const batch = disk.get(id.segment, id.number);
  const head = headOf(id, batch);
  const body = batch && head && openBody(head, batch.subarray(head.headBytes));
  if (!batch || !head || !body) return undefined;
  const sealed = slots === undefined ? batch.subarray(head.headBytes) : chooseSlots(head, body, slots);
  return { sealed, reclaimedAt: head.reclaimedAt, readBytes: batch.length };
}
