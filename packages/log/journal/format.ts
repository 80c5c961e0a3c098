/*
 * The journal is a ring of 4 KiB blocks in a file of blank sectors. An entry holds the writes of one commit.
 * It starts at a block, so no write touches a physical sector of an earlier entry. Its position counts blocks and never
 * falls: it is the generation (the lap of the ring) times the ring's size, plus the block. An entry that starts near
 * the ring's end runs on into spare blocks behind it. All is little-endian.
 *
 *   sector  u48 the entry's position, u16 the sum of that number's three words, then the next 504 bytes of the entry
 *   blank   six zero bytes and two of all ones, then zeros. A sector of only zeros therefore counts as damage.
 *   entry   u32 CRC-32 of the rest, seeded with the position; u32 length of the whole, and its complement; writes
 *   write   u48 series, u48 number, u32 length, value
 *           or for a note: u48 all ones, u48 length of the name, u32 length, name, value
 *
 * A disk writes a sector whole or not at all, and one entry is written at a time. So the stamp at the start of each
 * sector tells a torn write, which left some sectors as they were, from damage. No byte of a value can pass for a stamp.
 */
import { crc32 } from "node:zlib";

export const SECTOR_BYTES: number = 512;
export const BLOCK_BYTES: number = 4096;
export const STAMP_BYTES: number = 8;
const CARRIED_BYTES = SECTOR_BYTES - STAMP_BYTES;
const CRC_BYTES = 4;
const ENTRY_HEAD_BYTES = 12;
const WRITE_HEAD_BYTES = 16;
const BLANK_SUM = 0xffff;
const NOTE_SERIES = 2 ** 48 - 1;
/** The largest entry takes this share of the ring. */
const ENTRY_SHARE = 1 / 16;

/** The note that holds the `Mark`: u48 position, u32 blocks of the ring. */
export const MARK_NOTE: string = "journal";
const MARK_BYTES = 10;

/** What the files know of the journal. It is written with the values that it covers. */
export interface Mark {
  /** The files have every entry before this position. */
  position: number;
  /** 0 while there is no journal. */
  ringBlocks: number;
}

export type Write = ({ series: number; number: number } | { name: string }) & { value: Uint8Array };

export interface Recovered {
  /** The writes that the files may lack, in order. */
  writes: Write[];
  /** Past every position that was used. */
  position: number;
  /** Says what is damaged, if acknowledged writes may be missing from `writes`. */
  fault?: string;
}

export function encodeMark({ position, ringBlocks }: Mark): Uint8Array {
  const bytes = Buffer.alloc(MARK_BYTES);
  bytes.writeUInt32LE(ringBlocks, bytes.writeUIntLE(position, 0, 6));
  return bytes;
}

/** Positions start at 1, since a blank sector reads as position 0. */
export function decodeMark(note: Uint8Array | undefined): Mark {
  if (note?.length !== MARK_BYTES) return { position: 1, ringBlocks: 0 };
  const bytes = Buffer.from(note);
  return { position: bytes.readUIntLE(0, 6), ringBlocks: bytes.readUInt32LE(6) };
}

export function maxEntryBytes(ringBlocks: number): number {
  return Math.ceil(ringBlocks * ENTRY_SHARE) * BLOCK_BYTES;
}

export function journalBytes(ringBlocks: number): number {
  return ringBlocks * BLOCK_BYTES + maxEntryBytes(ringBlocks);
}

export function blankJournal(bytes: number): Buffer {
  const file = Buffer.alloc(bytes);
  for (let at = 0; at < bytes; at += SECTOR_BYTES) file.writeUInt16LE(BLANK_SUM, at + 6);
  return file;
}

export function offsetOf(position: number, ringBlocks: number): number {
  return (position % ringBlocks) * BLOCK_BYTES;
}

/** The position after an entry that takes so many bytes of the file. */
export function positionAfter(position: number, bytes: number, ringBlocks: number): number {
  return position + Math.min(Math.ceil(bytes / BLOCK_BYTES), ringBlocks - (position % ringBlocks));
}

/** What a write adds to an entry. */
export function writeBytes(write: Write): number {
  return WRITE_HEAD_BYTES + ("name" in write ? Buffer.byteLength(write.name) : 0) + write.value.length;
}

/** The bytes of the file that an entry takes, from the sum of its `writeBytes`. */
export function storedBytes(writtenBytes: number): number {
  return Math.ceil((ENTRY_HEAD_BYTES + writtenBytes) / CARRIED_BYTES) * SECTOR_BYTES;
}

/**
 * Fills `sectors`, which has the size that `storedBytes` gives. Each write's value is replaced by a view of one new
 * buffer, so that keeping the writes does not keep the larger buffers that the values may be part of.
 */
export function encodeEntry(position: number, writes: Write[], writtenBytes: number, sectors: Buffer): void {
  const entry = Buffer.allocUnsafe(ENTRY_HEAD_BYTES + writtenBytes);
  let at = entry.writeInt32LE(~entry.length, entry.writeUInt32LE(entry.length, CRC_BYTES));
  for (const write of writes) {
    const nameBytes = "name" in write ? entry.write(write.name, at + WRITE_HEAD_BYTES) : 0;
    entry.writeUIntLE("name" in write ? NOTE_SERIES : write.series, at, 6);
    entry.writeUIntLE("name" in write ? nameBytes : write.number, at + 6, 6);
    at = entry.writeUInt32LE(write.value.length, at + 12) + nameBytes;
    entry.set(write.value, at);
    write.value = entry.subarray(at, (at += write.value.length));
  }
  entry.writeUInt32LE(checksumOf(entry, position));
  sectors.set(entry);
  sectors.fill(0, entry.length);
  const [low, high] = [position % 2 ** 32, Math.floor(position / 2 ** 32) + sumOf(position) * 2 ** 16];
  for (let sector = sectors.length / SECTOR_BYTES - 1; sector >= 0; sector--) {
    sectors.copyWithin(sector * SECTOR_BYTES + STAMP_BYTES, sector * CARRIED_BYTES, (sector + 1) * CARRIED_BYTES);
    sectors.writeUInt32LE(high, sectors.writeUInt32LE(low, sector * SECTOR_BYTES));
  }
}

/** The entry whose first sector is at the start of `bytes`. "torn" also stands for one that was never written. */
export function decodeEntry(bytes: Buffer, position: number): { writes: Write[]; bytes: number } | "torn" | "damaged" {
  const first = stampAt(bytes, 0);
  if (first !== position) return first === undefined ? "damaged" : "torn";
  const length = bytes.readUInt32LE(STAMP_BYTES + CRC_BYTES);
  const stored = storedBytes(length - ENTRY_HEAD_BYTES);
  // A length that damage has raised would otherwise look like an entry whose last sectors never landed.
  if (~length !== bytes.readInt32LE(STAMP_BYTES + CRC_BYTES + 4)) return "damaged";
  if (length < ENTRY_HEAD_BYTES || stored > bytes.length) return "damaged";
  const entry = Buffer.allocUnsafe(length);
  let carried = 0;
  for (let at = 0; at < stored; at += SECTOR_BYTES) {
    const stamp = stampAt(bytes, at);
    if (stamp === undefined) return "damaged";
    if (stamp === position) carried += bytes.copy(entry, carried, at + STAMP_BYTES, at + SECTOR_BYTES);
  }
  if (carried < length) return "torn";
  const writes = entry.readUInt32LE() === checksumOf(entry, position) ? decodeWrites(entry) : undefined;
  return writes === undefined ? "damaged" : { writes, bytes: stored };
}

/** Reads the entries from the mark on. `file` is `undefined` if there is none. */
export function recover(file: Buffer | undefined, { position, ringBlocks }: Mark): Recovered {
  const writes: Write[] = [];
  const ending = (fault?: string): Recovered => ({ writes, position: position + 1, ...(fault && { fault }) });
  if (ringBlocks === 0)
    return ending(file && lastStamp(file) >= position ? "it is newer than the files beside it" : undefined);
  if (file?.length !== journalBytes(ringBlocks)) return ending(file ? "it has the wrong size" : "it is missing");
  for (;;) {
    const offset = offsetOf(position, ringBlocks);
    const entry = decodeEntry(file.subarray(offset), position);
    if (entry === "damaged") return ending(`its entry at byte ${offset} fails its checksum`);
    // An entry is begun only once the one before is durable, so any sector of a later one shows that this was whole.
    if (entry === "torn")
      return ending(lastStamp(file) > position ? `it lacks its entry at byte ${offset}` : undefined);
    for (const write of entry.writes) writes.push(write);
    position = positionAfter(position, entry.bytes, ringBlocks);
  }
}

function decodeWrites(entry: Buffer): Write[] | undefined {
  const writes: Write[] = [];
  let at = ENTRY_HEAD_BYTES;
  while (at + WRITE_HEAD_BYTES <= entry.length) {
    const [series, number] = [entry.readUIntLE(at, 6), entry.readUIntLE(at + 6, 6)];
    const start = at + WRITE_HEAD_BYTES + (series === NOTE_SERIES ? number : 0);
    const end = start + entry.readUInt32LE(at + 12);
    if (end > entry.length) return undefined;
    const value = entry.subarray(start, end);
    if (series === NOTE_SERIES) writes.push({ name: entry.toString("utf8", start - number, start), value });
    else writes.push({ series, number, value });
    at = end;
  }
  return at === entry.length ? writes : undefined;
}

function checksumOf(entry: Buffer, position: number): number {
  return crc32(entry.subarray(CRC_BYTES), position % 2 ** 32);
}

function sumOf(position: number): number {
  return (position + Math.floor(position / 2 ** 16) + Math.floor(position / 2 ** 32)) % 2 ** 16;
}

/** `undefined` if the stamp is damaged. */
function stampAt(bytes: Buffer, at: number): number | undefined {
  const position = bytes.readUIntLE(at, 6);
  return bytes.readUInt16LE(at + 6) === (position === 0 ? BLANK_SUM : sumOf(position)) ? position : undefined;
}

function lastStamp(file: Buffer): number {
  let last = 0;
  for (let at = 0; at + SECTOR_BYTES <= file.length; at += SECTOR_BYTES) last = Math.max(last, stampAt(file, at) ?? 0);
  return last;
}
