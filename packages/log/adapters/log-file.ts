/*
 * One LMDB file of a data directory's `log` folder. Keys are big-endian, so that they sort as numbers:
 *
 *   u8 1, u32 log, u48 series, u48 number  ->  a batch, or in series 0 a metalog entry
 *   u8 2, u32 log, name                    ->  u32 CRC-32 (little-endian), then a note
 */
import { statSync } from "node:fs";
import { crc32 } from "node:zlib";
import { commit, type Lmdb, openLmdb } from "./lmdb.ts";

const VALUE = 1;
const NOTE = 2;
const MAX_NUMBER = 2 ** 48 - 1;

export interface Put {
  log: number;
  series: number;
  number: number;
  value: Uint8Array;
}

export interface NotePut {
  log: number;
  name: string;
  value: Uint8Array;
}

/** The lowest and highest number that a file has of one series. */
export interface Extent {
  log: number;
  series: number;
  first: number;
  last: number;
}

export class LogFile {
  readonly path: string;
  private readonly database: Lmdb;

  constructor(path: string, capBytes: number) {
    this.path = path;
    this.database = openLmdb(path, 2 * capBytes);
  }

  sizeBytes(): number {
    return statSync(this.path).size;
  }

  get(log: number, series: number, number: number): Uint8Array | undefined {
    return this.database.getBinary(valueKey(log, series, number));
  }

  getNote(log: number, name: string): Uint8Array | undefined {
    const stored = this.database.getBinary(noteKey(log, name));
    if (stored === undefined) return undefined;
    if (stored.length >= 4 && stored.readUInt32LE() === crc32(stored.subarray(4))) return stored.subarray(4);
    throw new Error(`${this.path} is damaged: its note "${name}" fails its checksum`);
  }

  /** Costs two seeks a series, however many values there are. */
  extents(): Extent[] {
    const extents: Extent[] = [];
    for (let first = this.seek(Buffer.of(VALUE), false); first?.[0] === VALUE;) {
      const [log, series] = [first.readUInt32BE(1), first.readUIntBE(5, 6)];
      const end = valueKey(log, series, MAX_NUMBER);
      extents.push({ log, series, first: first.readUIntBE(11, 6), last: this.seek(end, true)!.readUIntBE(11, 6) });
      first = this.seek(end, false);
    }
    return extents;
  }

  write(puts: readonly (Put | NotePut)[]): Promise<void> {
    return commit(this.database, () => {
      for (const put of puts) {
        if ("name" in put) void this.database.put(noteKey(put.log, put.name), withChecksum(put.value));
        else void this.database.put(valueKey(put.log, put.series, put.number), put.value);
      }
    });
  }

  remove({ log, series, first, last }: Extent): Promise<void> {
    return commit(this.database, () => {
      for (let number = first; number <= last; number++) void this.database.remove(valueKey(log, series, number));
    });
  }

  close(): Promise<void> {
    return this.database.close();
  }

  private seek(start: Buffer, reverse: boolean): Buffer | undefined {
    const [key] = this.database.getKeys({ start, reverse, limit: 1 });
    return key && Buffer.from(key);
  }
}

function valueKey(log: number, series: number, number: number): Buffer {
  const key = Buffer.allocUnsafe(17);
  key[0] = VALUE;
  key.writeUInt32BE(log, 1);
  key.writeUIntBE(series, 5, 6);
  key.writeUIntBE(number, 11, 6);
  return key;
}

function noteKey(log: number, name: string): Buffer {
  const prefix = Buffer.alloc(5, NOTE);
  prefix.writeUInt32BE(log, 1);
  return Buffer.concat([prefix, Buffer.from(name)]);
}

function withChecksum(value: Uint8Array): Buffer {
  const checksum = Buffer.alloc(4);
  checksum.writeUInt32LE(crc32(value));
  return Buffer.concat([checksum, value]);
}
