/*
 * The format of a metalog entry, which is the same in LMDB and in JetStream.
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
import type { AuditNote } from "../wire/audit.ts";
import { ByteReader, ByteWriter, textOf } from "../wire/bytes.ts";
import type { Policy, ServerStatus } from "../wire/status.ts";

/** The version of all that a cluster stores. Each entry names it, so an older release stops at the first newer one. */
export const FORMAT: number = 2;
/** The version of the rules by which an index gives verdicts. */
export const RULES: number = 1;

const HASH_BYTES = 16;
export const NO_HASH: string = "00".repeat(HASH_BYTES);

/** How many of a segment's batches and records, counted from its start, are durable or ordered. */
export type Progress = [segment: number, batches: number, records: number];

export interface ShardPlan {
  name: string;
  policy: Policy;
  servers: string[];
  quorum: number;
  /** The request that added the shard, so that a repeat adds no second one. "automatic" if the auto-scaler did. */
  origin: string;
}

/** The largest entry: NATS's default limit on a message, less the message's headers. */
export const MAX_ENTRY_BYTES: number = 1024 * 1024 - 256;

export type ChunkPlace = [seq: number, segment: number, number: number, slot: number];

/** A copy of the index as it stood after one entry. */
export interface Checkpoint {
  position: number;
  seq: number;
  /** The seq of the last erasure that the index had carried out. */
  erasedAt: number;
  bytes: number;
  /** The last chunk, where loading starts: each chunk names the one before it. Format 1 listed all chunks here. */
  chunks: ChunkPlace[];
  /** The other chunks are those that the gateway `writer` wrote from seq `from` on. */
  chain?: { writer: string; from: number };
}

/** A process that should be running. It is known by name, since gateways and orderers get a new id in each run. */
export interface Member {
  role: ServerStatus["role"];
  name: string;
}

export type Change =
  | { type: "genesis"; cluster: string; log: number; format: number; rules: number }
  /** The entry's author leads from here on. */
  | { type: "lead"; name: string }
  /** Adds a log, whose number is its index in `LogState.logs`. Only in the first log's metalog. */
  | { type: "log"; name: string }
  | { type: "join"; server: string; name: string; zone?: string | undefined }
  | { type: "drain"; server: string }
  | { type: "forget"; server: string }
  /** From here on, status lists the member as down whenever it is silent. */
  | { type: "expect"; member: Member }
  | { type: "release"; member: Member }
  | { type: "shard"; shard: ShardPlan }
  /** Sets the servers that will hold the shard's future segments. */
  | { type: "seat"; shard: string; servers: string[] }
  /** Tells writers to move from the shard to its successor by `deadline`, which is in log time. */
  | { type: "finalizing"; shard: string; successor: string; deadline: number }
  | { type: "finalized"; shard: string }
  | { type: "open"; shard: string; writer: string; request: number }
  | { type: "seal"; segment: number }
  /** Starts re-replication: the recruit `to` is to copy a sealed segment, to replace the holder `from`. */
  | { type: "recruit"; segment: number; from: string; to: string }
  | { type: "dismiss"; segment: number }
  /** The recruit's copy is durable, so it becomes a holder, and the server that it replaces stops being one. */
  | { type: "handover"; segment: number }
  /** Deletes a sealed segment that has no live record, and whose headers no index will need again. */
  | { type: "drop"; segment: number }
  /** `before` is the state before this entry, deflated and in base64, for a follower that lacks the earlier entries. */
  | { type: "checkpoint"; checkpoint: Checkpoint; before: string }
  /** Tells storage to do its part of the erasure that was asked for at `seq`. In format 1 that was the entry's own seq. */
  | { type: "erase"; seq?: number }
  /** An event for the index's audit trail. `origin` identifies its request, so that a repeat is recorded once. */
  | { type: "audit"; note: AuditNote; tenant?: number | undefined; origin: string }
  /** Skips seqs: the next one given out is higher than `seq`. */
  | { type: "jump"; seq: number }
  /**
   * Makes a metalog from a backup that of a new cluster. Seqs jump to `seq`, past those that the old cluster may have
   * used since. The first of `servers` has every segment. Any others are placeholders, which repair replaces.
   */
  | {
      type: "restore";
      cluster: string;
      seq: number;
      policy: Policy;
      quorum: number;
      servers: { id: string; name: string }[];
      suspendsTokens?: boolean;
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

/** Returns "newer" for an intact entry of a later format, and `undefined` for anything else that is unreadable. */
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
      cut: readCut(reader),
      changes: reader.done ? [] : (JSON.parse(textOf(reader.rest())) as Change[]),
    };
  } catch {
    return undefined;
  }
}

function readCut(reader: ByteReader): Progress[] {
  const cut: Progress[] = [];
  for (let left = reader.count(); left > 0; left--) cut.push([reader.varint(), reader.varint(), reader.varint()]);
  return cut;
}

export function hashEntry(bytes: Uint8Array): string {
  return hash("sha256", bytes, "hex").slice(0, 2 * HASH_BYTES);
}
