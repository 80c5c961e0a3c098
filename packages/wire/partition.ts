import { ByteWriter } from "./bytes.ts";
import { invalid } from "./errors.ts";
import { MAX_PARTITIONS } from "./limits.ts";

export interface Partition {
  /** From 0. A list means any of its items. */
  index: number | readonly number[];
  of: number;
}

/** Across tenants, the partitions may be of tenants: each lies whole in the partition that its name has as a key. */
export interface LogPartition extends Partition {
  by?: "key" | "tenant" | undefined;
}

/** MurmurHash3 x86 32 with seed 0. Clients in other languages compute the same, so it can never change. */
export function hashBytes(bytes: Uint8Array, start: number = 0, end: number = bytes.length): number {
  let hash = 0;
  let at = start;
  for (; at + 4 <= end; at += 4) {
    hash ^= scramble(bytes[at]! | (bytes[at + 1]! << 8) | (bytes[at + 2]! << 16) | (bytes[at + 3]! << 24));
    hash = (Math.imul(rotate(hash, 13), 5) + 0xe6546b64) | 0;
  }
  let tail = 0;
  for (let shift = 0; at < end; at++, shift += 8) tail |= bytes[at]! << shift;
  hash ^= scramble(tail) ^ (end - start);
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
  return (hash ^ (hash >>> 16)) >>> 0;
}

const scratch = new ByteWriter(1024);

export function hashText(text: string): number {
  scratch.length = 0;
  scratch.rawText(text);
  return hashBytes(scratch.bytes, 0, scratch.length);
}

/** Stands in for the key's hash where a record has no key. */
export function hashSeq(seq: number): number {
  return Math.imul(seq % 2 ** 32, 2654435761) >>> 0;
}

export function partitionOfHash(hash: number, count: number): number {
  return Math.floor((hash * count) / 2 ** 32);
}

/** Which of `count` partitions a record is in. */
export function partitionOf(record: { key?: string | undefined; seq: number }, count: number): number {
  if (!Number.isInteger(count) || count < 1 || count > MAX_PARTITIONS) {
    throw invalid("count", `must be an integer from 1 to ${MAX_PARTITIONS}`);
  }
  return partitionOfHash(record.key === undefined ? hashSeq(record.seq) : hashText(record.key), count);
}

function scramble(word: number): number {
  return Math.imul(rotate(Math.imul(word, 0xcc9e2d51), 15), 0x1b873593);
}

function rotate(word: number, bits: number): number {
  return (word << bits) | (word >>> (32 - bits));
}
