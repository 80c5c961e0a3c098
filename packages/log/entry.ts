/*
 * A metalog entry, the same bytes in LMDB and in JetStream.
 *
 *   u32     CRC-32 of the rest
 *   u8      format version
 *   varint  its number in the chain, from 1
 *   16      the hash of the entry before it; zeros for the first
 *   varint  log time, in milliseconds since 1970
 *   blob    the id of the orderer that wrote it
 *   varint  count, then for each segment that moved, by rising id: varint segment, batches, records
 *   the changes as a JSON array, if there are any. They apply after the cut.
 *
 * An entry's hash is the first 16 bytes of the SHA-256 of all this.
 */
import { hash } from "node:crypto";
import { crc32 } from "node:zlib";
import { ByteReader, ByteWriter, textOf } from "../wire/bytes.ts";
import type { Policy, ServerStatus } from "../wire/status.ts";

/** The version of everything that a cluster stores. Every entry names it, so an older release stops at the first new one. */
export const FORMAT: number = 2;
/** The version of the rules by which an index gives verdicts. */
export const RULES: number = 1;

const HASH_BYTES = 16;
export const NO_HASH: string = "00".repeat(HASH_BYTES);

/** How much of a segment is durable, or ordered. Both counts run from its start. */
export type Progress = [segment: number, batches: number, records: number];

export interface ShardPlan {
  name: string;
  policy: Policy;
  servers: string[];
  quorum: number;
  /** The request that made it, so that a repeat makes no second one; "automatic" for the automatic policy. */
  origin: string;
}

/** The most that an entry may take: a NATS message of the default size, less its headers. */
export const MAX_ENTRY_BYTES: number = 1024 * 1024 - 256;

export type ChunkPlace = [seq: number, segment: number, number: number, slot: number];

/** A copy of the index as it stood after one entry. */
export interface Checkpoint {
  position: number;
  seq: number;
  /** The last erasure that the index had been through. */
  erasedAt: number;
  bytes: number;
  /** Where loading starts. Each chunk names the one written before it, so this has only the last. Format 1 listed all. */
  chunks: ChunkPlace[];
  /** The chunks that are not listed are those that this gateway wrote from this seq on. */
  chain?: { writer: string; from: number };
}

/** A process that is expected to run. It is known by its name, since gateways and orderers get a new id for each run. */
export interface Member {
  role: ServerStatus["role"];
  name: string;
}

export type Change =
  | { type: "genesis"; cluster: string; log: number; format: number; rules: number }
  /** The entry's author leads from here on. */
  | { type: "lead"; name: string }
  /** On the first log only: one more log, numbered by its place in the list. */
  | { type: "log"; name: string }
  | { type: "join"; server: string; name: string; zone?: string | undefined }
  | { type: "drain"; server: string }
  | { type: "forget"; server: string }
  /** Status lists the member as down whenever it is silent. */
  | { type: "expect"; member: Member }
  | { type: "release"; member: Member }
  | { type: "shard"; shard: ShardPlan }
  /** The servers for the shard's future segments. */
  | { type: "seat"; shard: string; servers: string[] }
  /** Writers are to leave the shard, by `deadline` in log time. */
  | { type: "finalizing"; shard: string; successor: string; deadline: number }
  | { type: "finalized"; shard: string }
  | { type: "open"; shard: string; writer: string; request: number }
  | { type: "seal"; segment: number }
  /** `to` is to copy a sealed segment, in order to take the place of `from`. */
  | { type: "recruit"; segment: number; from: string; to: string }
  | { type: "dismiss"; segment: number }
  /** The recruit's copy is durable: it is a holder now, and the one that it replaces is not. */
  | { type: "handover"; segment: number }
  /** Nothing in the sealed segment lives, and no index will ever need its headers. */
  | { type: "drop"; segment: number }
  /** `before` is the state before this entry, deflated and in base64, for a follower that lacks the earlier entries. */
  | { type: "checkpoint"; checkpoint: Checkpoint; before: string }
  /** Storage is to erase at once all that is dead at this entry. */
  | { type: "erase" }
  /** The next seq given out is past this one. */
  | { type: "jump"; seq: number }
  /**
   * Ends a metalog that came from a backup, and makes it a new cluster's. Seqs jump to `seq`, and cursors between are
   * of a lost future. The first of `servers` has every segment. Any others never existed: repair replaces them.
   */
  | {
      type: "restore";
      cluster: string;
      seq: number;
      policy: Policy;
      quorum: number;
      servers: { id: string; name: string }[];
    };

export interface Entry {
  number: number;
  previous: string;
  time: number;
  author: string;
  cut: Progress[];
  changes: Change[];
}

const scratch = new ByteWriter(1024);

export function encodeEntry(entry: Entry): Uint8Array {
  scratch.u32(0);
  scratch.u8(FORMAT);
  scratch.varint(entry.number);
  scratch.raw(Buffer.from(entry.previous, "hex"));
  scratch.varint(entry.time);
  scratch.text(entry.author);
  scratch.varint(entry.cut.length);
  for (const progress of entry.cut) for (const value of progress) scratch.varint(value);
  if (entry.changes.length > 0) scratch.rawText(JSON.stringify(entry.changes));
  const bytes = Buffer.from(scratch.view());
  scratch.length = 0;
  bytes.writeUInt32LE(crc32(bytes.subarray(4)));
  return bytes;
}

/** "newer" for a sound entry of a format that this version does not know; `undefined` for anything else unreadable. */
export function decodeEntry(bytes: Uint8Array): Entry | "newer" | undefined {
  try {
    const reader = new ByteReader(bytes);
    if (bytes.length <= 4 || reader.u32() !== crc32(bytes.subarray(4))) return undefined;
    if (reader.u8() > FORMAT) return "newer";
    return {
      number: reader.varint(),
      previous: Buffer.from(reader.raw(HASH_BYTES)).toString("hex"),
      time: reader.varint(),
      author: reader.text(),
      cut: Array.from({ length: reader.count() }, (): Progress => [reader.varint(), reader.varint(), reader.varint()]),
      changes: reader.done ? [] : (JSON.parse(textOf(reader.rest())) as Change[]),
    };
  } catch {
    return undefined;
  }
}

export function hashEntry(bytes: Uint8Array): string {
  return hash("sha256", bytes, "hex").slice(0, 2 * HASH_BYTES);
}
