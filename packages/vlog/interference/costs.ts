import type { BatchHead } from "../../log/batch.ts";
import { ByteReader } from "../../wire/bytes.ts";
import { APPENDS, DecodedAppends, nextFrame } from "../index/frame-header.ts";
import type { Submission } from "../write/shard-writer.ts";

/** The fixed costs of a frame and of a record, expressed in bytes. */
const FRAME_COST = 512;
export const RECORD_COST: number = 128;
/** If a batch's records are smaller on average, their mean size is used, which saves decoding the header. */
const LARGE_RECORD_BYTES = 512;

const decoded = new DecodedAppends();

/** Each tenant's part in some work, as a cost in bytes. */
export class Costs {
  /** A tenant may be listed more than once. Adding its parts up would cost more than charging each. */
  readonly tenants: number[] = [];
  readonly costs: number[] = [];
  total: number = 0;

  add(tenant: number, cost: number): void {
    this.tenants.push(tenant);
    this.costs.push(cost);
    this.total += cost;
  }

  /** A light frame's part is charged to nobody. */
  addOwn(submissions: readonly Submission[]): void {
    for (const { tenant, slots, body, isLight } of submissions) {
      if (isLight) this.total += costOf(slots, body.length);
      else this.add(tenant, costOf(slots, body.length));
    }
  }

  /** For another gateway's batch, of which only the head is known here. */
  addForeign({ header, slots, bodyBytes }: BatchHead): void {
    const reader = new ByteReader(header);
    const meanBytes = bodyBytes / slots;
    for (let frame = nextFrame(reader); frame !== undefined; frame = nextFrame(reader)) {
      const bytes = meanBytes < LARGE_RECORD_BYTES ? meanBytes * frame.slots : bytesIn(frame.content, frame.slots);
      this.add(frame.tenant, costOf(frame.slots, bytes));
    }
  }
}

function costOf(slots: number, bytes: number): number {
  return FRAME_COST + RECORD_COST * slots + bytes;
}

function bytesIn(content: ByteReader, slots: number): number {
  try {
    if (content.u8() !== APPENDS) return 0;
    decoded.decode(content, slots, APPENDS);
  } catch {
    // The header is malformed, and the index has refused the frame.
    return 0;
  }
  let bytes = 0;
  for (let append = 0; append < decoded.appends; append++) {
    if (decoded.stubs.has(append)) continue;
    for (let at = decoded.firstRecord[append]!; at < decoded.firstRecord[append + 1]!; at++) bytes += decoded.size[at]!;
  }
  return bytes;
}
