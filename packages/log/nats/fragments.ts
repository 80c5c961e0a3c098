/**
 * A message too large for NATS travels as fragments:
 *
 *     message id (12 bytes) | index (u32) | count (u32) | some of the message
 */
import { randomBytes } from "node:crypto";

const ID_BYTES = 12;
export const FRAGMENT_HEADER_BYTES: number = ID_BYTES + 8;
/** What a fragment is charged beyond its length, so that tiny ones are bounded too. */
const OVERHEAD_BYTES = 256;

/** Makes each fragment only when it is asked for. None is longer than `maxBytes`. */
export function* fragmentsOf(message: Uint8Array, maxBytes: number): Generator<Uint8Array, void> {
  const step = maxBytes - FRAGMENT_HEADER_BYTES;
  const count = Math.ceil(message.length / step);
  const header = Buffer.concat([randomBytes(ID_BYTES)], FRAGMENT_HEADER_BYTES);
  header.writeUInt32BE(count, ID_BYTES + 4);
  for (let index = 0; index < count; index++) {
    header.writeUInt32BE(index, ID_BYTES);
    yield Buffer.concat([header, message.subarray(index * step, (index + 1) * step)]);
  }
}

interface Unfinished {
  count: number;
  parts: Map<number, Uint8Array>;
  bytes: number;
  lastHeardMs: number;
}

/** Joins fragments that come in any order, any number of times. Past its bound it forgets the stalest message. */
export class Reassembler {
  heldBytes: number = 0;
  private readonly maxBytes: number;
  /** By id, the one heard of longest ago first. */
  private readonly unfinished: Map<string, Unfinished> = new Map();

  constructor(maxBytes: number) {
    this.maxBytes = maxBytes;
  }

  /** Gives the message that this fragment completes. One that makes no sense is ignored. */
  add(fragment: Uint8Array, nowMs: number): Uint8Array | undefined {
    if (fragment.length <= FRAGMENT_HEADER_BYTES) return undefined;
    const bytes = Buffer.from(fragment.buffer, fragment.byteOffset, fragment.length);
    const id = bytes.toString("latin1", 0, ID_BYTES);
    const index = bytes.readUInt32BE(ID_BYTES);
    const count = bytes.readUInt32BE(ID_BYTES + 4);
    const message = this.unfinished.get(id) ?? { count, parts: new Map(), bytes: 0, lastHeardMs: nowMs };
    if (index >= count || count !== message.count || message.parts.has(index)) return undefined;

    this.forget(id);
    message.parts.set(index, bytes.subarray(FRAGMENT_HEADER_BYTES));
    if (message.parts.size === count) {
      return Buffer.concat(Array.from({ length: count }, (_, nth) => message.parts.get(nth)!));
    }
    message.bytes += fragment.length + OVERHEAD_BYTES;
    message.lastHeardMs = nowMs;
    this.unfinished.set(id, message);
    this.heldBytes += message.bytes;
    this.forgetWhile(() => this.heldBytes > this.maxBytes);
    return undefined;
  }

  /** Forgets the messages of which nothing has come since `sinceMs`. */
  expire(sinceMs: number): void {
    this.forgetWhile(({ lastHeardMs }) => lastHeardMs < sinceMs);
  }

  private forgetWhile(holds: (stalest: Unfinished) => boolean): void {
    for (const [id, message] of this.unfinished) {
      if (!holds(message)) return;
      this.forget(id);
    }
  }

  private forget(id: string): void {
    this.heldBytes -= this.unfinished.get(id)?.bytes ?? 0;
    this.unfinished.delete(id);
  }
}
