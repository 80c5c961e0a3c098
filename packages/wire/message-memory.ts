/* New memory for a large page or frame costs as much as filling it does, and brings the next full collection nearer. */
import { allocate } from "./bytes.ts";

const MIN_POOLED_BYTES = 64 * 1024;
const MAX_SPARE_BYTES = 16 * 1024 * 1024;
/** Sizes are rounded up to this many steps between two powers of two, so that like messages fit each other's memory. */
const STEPS = 8;

/** Oldest first. */
const spare: ArrayBuffer[] = [];
/** What was given out and has not come back. */
const lent = new WeakSet<ArrayBufferLike>();

/** At least so many bytes, which may still hold an earlier message. */
export function takeMemory(bytes: number): Uint8Array {
  if (bytes < MIN_POOLED_BYTES) return allocate(bytes);
  const step = 2 ** Math.floor(Math.log2(bytes)) / STEPS;
  const size = Math.ceil(bytes / step) * step;
  const at = spare.findLastIndex(({ byteLength }) => byteLength === size);
  const memory = at < 0 ? new ArrayBuffer(size) : spare.splice(at, 1)[0]!;
  lent.add(memory);
  return new Uint8Array(memory);
}

/**
 * Takes back the memory under a message, if it came from `takeMemory`. Nobody may look at the message afterwards, so
 * a transport does this only if it has copied it out of the process.
 */
export function returnMemory({ buffer }: Uint8Array): void {
  if (buffer.byteLength < MIN_POOLED_BYTES || !lent.delete(buffer)) return;
  spare.push(buffer as ArrayBuffer);
  while (spare.reduce((sum, { byteLength }) => sum + byteLength, 0) > MAX_SPARE_BYTES) spare.shift();
}
