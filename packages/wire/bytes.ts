import { WeftlogError } from "./errors.ts";

const encoder = new TextEncoder();
// A leading U+FEFF is part of the text. Without `ignoreBOM`, the decoder would strip it.
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** Up to this many bytes, a loop is faster than a call into the runtime. */
const SHORT = 24;
/** The same for copying a part of an array, which otherwise needs a view of that part. */
const SHORT_PART = 80;

export const NO_BYTES: Uint8Array = new Uint8Array(0);

export function utf8(text: string): Uint8Array {
  return encoder.encode(text);
}

export function textOf(bytes: Uint8Array, start: number = 0, end: number = bytes.length): string {
  if (end - start > SHORT) return decoder.decode(bytes.subarray(start, end));
  for (let at = start; at < end; at++) if (bytes[at]! > 0x7f) return decoder.decode(bytes.subarray(start, end));
  return charactersOf(bytes, start, end);
}

/** Decodes a few bytes as one character each. It takes four at a time, since each step allocates a string. */
export function charactersOf(bytes: Uint8Array, start: number, end: number): string {
  let text = "";
  let at = start;
  for (; at + 4 <= end; at += 4)
    text += String.fromCharCode(bytes[at]!, bytes[at + 1]!, bytes[at + 2]!, bytes[at + 3]!);
  for (; at < end; at++) text += String.fromCharCode(bytes[at]!);
  return text;
}

export function malformed(reason: string): WeftlogError {
  return new WeftlogError("invalid", `malformed message: ${reason}`);
}

export function varintBytes(value: number): number {
  let size = 1;
  for (let limit = 0x80; value >= limit; limit *= 0x80) size++;
  return size;
}

const SLAB_BYTES = 8 * 1024;
let slab = new ArrayBuffer(0);
let slabUsed = 0;

/** Small arrays share a slab, as Node's small Buffers do, since allocating one costs more than filling it. */
export function allocate(size: number): Uint8Array {
  if (size > SLAB_BYTES / 4) return new Uint8Array(size);
  if (slabUsed + size > slab.byteLength) [slab, slabUsed] = [new ArrayBuffer(SLAB_BYTES), 0];
  slabUsed += size;
  return new Uint8Array(slab, slabUsed - size, size);
}

/** A growing buffer. Integers are little-endian, a varint is LEB128 below 2^53, a blob a varint length and bytes. */
export class ByteWriter {
  bytes: Uint8Array;
  length: number = 0;

  /** Starts with new memory of that size, or with the memory given. */
  constructor(memory: number | Uint8Array = 64) {
    this.bytes = memory === 0 ? NO_BYTES : typeof memory === "number" ? new Uint8Array(memory) : memory;
  }

  reserve(count: number): void {
    if (this.length + count > this.bytes.length) this.grow(count);
  }

  private grow(count: number): void {
    this.moveTo(new Uint8Array(Math.max(this.bytes.length * 2, this.length + count)));
  }

  /** Continues in other memory, which must be large enough for what is written so far. */
  moveTo(memory: Uint8Array): void {
    memory.set(this.view());
    this.bytes = memory;
  }

  u8(value: number): void {
    this.reserve(1);
    this.bytes[this.length++] = value;
  }

  u32(value: number): void {
    this.reserve(4);
    for (let shift = 0; shift < 32; shift += 8) this.bytes[this.length++] = value >>> shift;
  }

  varint(value: number): void {
    if (value >= 0x4000 || this.length + 2 > this.bytes.length) return this.longVarint(value);
    if (value > 0x7f) {
      this.bytes[this.length++] = value | 0x80;
      value >>>= 7;
    }
    this.bytes[this.length++] = value;
  }

  /** Separate from `varint`, so that V8 finds that small enough to inline. */
  private longVarint(value: number): void {
    this.reserve(varintBytes(value));
    while (value > 0x7fffffff) {
      this.bytes[this.length++] = (value % 0x80) | 0x80;
      value = Math.floor(value / 0x80);
    }
    while (value > 0x7f) {
      this.bytes[this.length++] = (value & 0x7f) | 0x80;
      value >>>= 7;
    }
    this.bytes[this.length++] = value;
  }

  raw(source: Uint8Array, start: number = 0, end: number = source.length): void {
    const count = end - start;
    this.reserve(count);
    const { bytes, length } = this;
    if (count > SHORT && count === source.length) bytes.set(source, length);
    else if (count > SHORT_PART) bytes.set(source.subarray(start, end), length);
    else for (let at = 0; at < count; at++) bytes[length + at] = source[start + at]!;
    this.length += count;
  }

  blob(source: Uint8Array, start: number = 0, end: number = source.length): void {
    this.varint(end - start);
    this.raw(source, start, end);
  }

  /** UTF-8 with no length before it. */
  rawText(text: string): void {
    this.reserve(text.length * 3);
    if (text.length <= SHORT && this.tryAscii(text)) return;
    this.length += encoder.encodeInto(text, this.bytes.subarray(this.length)).written;
  }

  /** UTF-8 as a blob. */
  text(text: string): void {
    const start = this.beginBlob(text.length);
    this.rawText(text);
    this.endBlob(start, text.length);
  }

  /** Starts a blob whose size is only guessed. Give `endBlob` the result and the same guess. */
  beginBlob(guess: number): number {
    this.varint(guess);
    return this.length;
  }

  endBlob(start: number, guess: number): void {
    const size = this.length - start;
    if (size === guess) return;
    const shift = varintBytes(size) - varintBytes(guess);
    if (shift !== 0) {
      this.reserve(Math.max(shift, 0));
      this.bytes.copyWithin(start + shift, start, this.length);
    }
    this.length = start - varintBytes(guess);
    this.varint(size);
    this.length += size;
  }

  /** What was written, sharing this writer's memory. */
  view(): Uint8Array {
    return this.bytes.subarray(0, this.length);
  }

  /** A copy of what was written. The writer is then empty, and keeps its memory. */
  take(): Uint8Array {
    const copy = this.bytes.slice(0, this.length);
    this.length = 0;
    return copy;
  }

  private tryAscii(text: string): boolean {
    for (let at = 0; at < text.length; at++) {
      const code = text.charCodeAt(at);
      if (code > 0x7f) return false;
      this.bytes[this.length + at] = code;
    }
    this.length += text.length;
    return true;
  }
}

/** Reads what `ByteWriter` wrote. Any read past `end` throws `invalid`. */
export class ByteReader {
  bytes: Uint8Array;
  at: number;
  end: number;

  constructor(bytes: Uint8Array, start: number = 0, end: number = bytes.length) {
    this.bytes = bytes;
    this.at = start;
    this.end = end;
  }

  get done(): boolean {
    return this.at >= this.end;
  }

  /** Steps over `count` bytes and returns where they start. */
  skip(count: number): number {
    if (count > this.end - this.at) throw malformed("it ends too early");
    this.at += count;
    return this.at - count;
  }

  u8(): number {
    return this.bytes[this.skip(1)]!;
  }

  u32(): number {
    const at = this.skip(4);
    const { bytes } = this;
    return (bytes[at]! | (bytes[at + 1]! << 8) | (bytes[at + 2]! << 16) | (bytes[at + 3]! << 24)) >>> 0;
  }

  varint(): number {
    const { bytes, at } = this;
    if (at + 2 > this.end) return this.longVarint();
    const low = bytes[at]!;
    if (low < 0x80) {
      this.at = at + 1;
      return low;
    }
    const high = bytes[at + 1]!;
    if (high >= 0x80) return this.longVarint();
    this.at = at + 2;
    return (low & 0x7f) | (high << 7);
  }

  private longVarint(): number {
    let byte = this.u8();
    let value = byte & 0x7f;
    for (let scale = 0x80; byte >= 0x80; scale *= 0x80) {
      byte = this.u8();
      value += (byte & 0x7f) * scale;
      if (scale > 2 ** 49 || value > Number.MAX_SAFE_INTEGER) throw malformed("a number is too large");
    }
    return value;
  }

  /** Reads a count of items. Each takes at least a byte, so a false count cannot cause a large allocation. */
  count(): number {
    const count = this.varint();
    if (count > this.end - this.at) throw malformed("it counts more items than it holds");
    return count;
  }

  raw(count: number): Uint8Array {
    return this.bytes.subarray(this.skip(count), this.at);
  }

  blob(): Uint8Array {
    return this.raw(this.varint());
  }

  text(): string {
    return textOf(this.bytes, this.skip(this.varint()), this.at);
  }

  rest(): Uint8Array {
    return this.raw(this.end - this.at);
  }
}
