/** A pool for large pages and frames. Allocating one costs as much as filling it, and hastens a full collection. */
import { allocate } from "./bytes.ts";

const MIN_POOLED_BYTES = 64 * 1024;
const MAX_SPARE_BYTES = 16 * 1024 * 1024;
/** Sizes are rounded up to this many steps between two powers of two, so that similar messages can reuse a buffer. */
const STEPS = 8;

/** Buffers that are free for reuse, oldest first. */
const spare: ArrayBuffer[] = [];
/** Buffers that `takeMemory` gave out and that have not been returned. */
const lent = new WeakSet<ArrayBufferLike>();

/** Memory of at least this size. It is not zeroed, and may still hold an earlier message. */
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
 * Returns a message's memory to the pool, if it came from `takeMemory`. The message must not be used afterwards, so a
 * transport calls this only once the bytes have left the process.
 */
export function returnMemory({ buffer }: Uint8Array): void {
  if (buffer.byteLength < MIN_POOLED_BYTES || !lent.delete(buffer)) return;
  spare.push(buffer as ArrayBuffer);
  while (spare.reduce((sum, { byteLength }) => sum + byteLength, 0) > MAX_SPARE_BYTES) spare.shift();
}
