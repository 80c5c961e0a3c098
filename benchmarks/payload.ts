export const PAYLOAD_BYTES: number = 128;

/** A record's data: its number, then filler. */
export function payload(index: number): Buffer {
  const bytes = Buffer.allocUnsafe(PAYLOAD_BYTES).fill(index & 0xff);
  bytes.writeUInt32BE(index);
  return bytes;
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
