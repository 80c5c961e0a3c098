export const PAYLOAD_BYTES: number = 128;

/** A record's data: its number, then filler. */
export function payload(index: number): Buffer {
  const bytes = Buffer.allocUnsafe(PAYLOAD_BYTES).fill(index & 0xff);
  bytes.writeUInt32BE(index);
  return bytes;
}

/** A payload's number. Throws if the payload is damaged. */
export function indexOfPayload(bytes: Uint8Array): number {
  const index = (bytes[0]! << 24) | (bytes[1]! << 16) | (bytes[2]! << 8) | bytes[3]!;
  if (bytes.length !== PAYLOAD_BYTES || bytes.at(-1) !== (index & 0xff)) throw new Error("a payload is damaged");
  return index;
}

/** Throws unless `found` is exactly `count` payloads, the nth of them numbered `indexAt(n)`. */
export async function verifyPayloads(
  found: AsyncIterable<Uint8Array>,
  count: number,
  indexAt: (nth: number) => number = (nth) => nth,
): Promise<void> {
  let nth = 0;
  for await (const bytes of found) {
    if (!payload(indexAt(nth)).equals(bytes)) throw new Error(`record ${nth} was not read back as written`);
    nth++;
  }
  if (nth !== count) throw new Error(`${count} records were acknowledged, but ${nth} were read back`);
}

/** The work that a consumer does on each of `count` payloads: it notes which it was given. */
export class Tally {
  private readonly times: Uint32Array;

  constructor(count: number) {
    this.times = new Uint32Array(count);
  }

  /** Resolves with the payload's number. It is async, as most handlers are. */
  async handle(bytes: Uint8Array): Promise<number> {
    const index = indexOfPayload(bytes);
    this.times[index]!++;
    return index;
  }

  /** Throws unless each was handled once. */
  verify(): void {
    const index = this.times.findIndex((times) => times !== 1);
    if (index >= 0) throw new Error(`record ${index} was handled ${this.times[index]} times`);
  }
}
