/**
 * A message too large for NATS travels as fragments:
 *
 *     message id (12 bytes) | index (u32) | count (u32) | some of the message
 */
import { randomBytes } from "node:crypto";
import { LRUCache } from "lru-cache";

const ID_BYTES = 12;
export const FRAGMENT_HEADER_BYTES: number = ID_BYTES + 8;
/** Added to each fragment's length against the memory limit, so that the number of tiny ones is bounded too. */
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

/** Joins fragments, which may come in any order and more than once. Past `maxBytes` it drops the stalest message. */
export class Reassembler {
  private readonly unfinished: LRUCache<string, Unfinished>;

  constructor(maxBytes: number) {
    this.unfinished = new LRUCache({ maxSize: maxBytes, sizeCalculation: ({ bytes }) => bytes });
  }

  get heldBytes(): number {
    return this.unfinished.calculatedSize;
  }

  /** Returns the message that this fragment completes, if any. A malformed fragment is ignored. */
  add(fragment: Uint8Array, nowMs: number): Uint8Array | undefined {
    if (fragment.length <= FRAGMENT_HEADER_BYTES) return undefined;
    const bytes = Buffer.from(fragment.buffer, fragment.byteOffset, fragment.length);
    const id = bytes.toString("latin1", 0, ID_BYTES);
    const index = bytes.readUInt32BE(ID_BYTES);
    const count = bytes.readUInt32BE(ID_BYTES + 4);
    const message = this.unfinished.peek(id) ?? { count, parts: new Map(), bytes: 0, lastHeardMs: nowMs };
    if (index >= count || count !== message.count || message.parts.has(index)) return undefined;

    // The cache measures an item only when it is added.
    this.unfinished.delete(id);
    message.parts.set(index, bytes.subarray(FRAGMENT_HEADER_BYTES));
    if (message.parts.size === count) {
      return Buffer.concat(Array.from({ length: count }, (_, nth) => message.parts.get(nth)!));
    }
    message.bytes += fragment.length + OVERHEAD_BYTES;
    message.lastHeardMs = nowMs;
    this.unfinished.set(id, message);
    return undefined;
  }

  /** Forgets the messages of which nothing has come since `sinceMs`. */
  expire(sinceMs: number): void {
    const stale = [...this.unfinished].filter(([, { lastHeardMs }]) => lastHeardMs < sinceMs);
    for (const [id] of stale) this.unfinished.delete(id);
  }
}
