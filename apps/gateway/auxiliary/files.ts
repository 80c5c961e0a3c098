/*
 * Auxiliary values on disk: files named TENANT-NUMBER.aux, each a series of entries.
 *
 *   u32     the length of the rest of the entry
 *   u32     CRC-32 of the cluster's id, the tenant's id, and what follows
 *   varint  the log's position when the value was set
 *   blob    the key: the record's seq, a colon, the value's name
 *   value, to the end
 *
 * The files are never synced or memory-mapped, so a failing disk gives an error that can be caught, and not a signal.
 */
import { constants } from "node:fs";
import { mkdir, open, readdir, readFile, rm, truncate } from "node:fs/promises";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { ByteReader, ByteWriter } from "../../../packages/wire/bytes.ts";

const HEAD_BYTES = 8;
const FILE_NAME = /^(\d+)-(\d+)\.aux$/;

export interface AuxFileId {
  tenant: number;
  number: number;
}

export interface AuxEntry {
  position: number;
  key: string;
  value: Uint8Array;
}

export interface FileExtent {
  offset: number;
  length: number;
}

export class AuxFiles {
  private readonly folder: string;
  private readonly cluster: string;

  constructor(folder: string, cluster: string) {
    this.folder = folder;
    this.cluster = cluster;
  }

  /** Lists the files of all tenants, oldest first. */
  async list(): Promise<AuxFileId[]> {
    await mkdir(this.folder, { recursive: true, mode: 0o700 });
    const matches = (await readdir(this.folder)).map((name) => FILE_NAME.exec(name));
    const ids = matches.flatMap((match) => (match ? [{ tenant: Number(match[1]), number: Number(match[2]) }] : []));
    return ids.sort((a, b) => a.number - b.number);
  }

  encode(tenant: number, { position, key, value }: AuxEntry): Uint8Array {
    const out = new ByteWriter(HEAD_BYTES + 10 + 3 * key.length + value.length);
    out.length = HEAD_BYTES;
    out.varint(position);
    out.text(key);
    out.raw(value);
    const bytes = out.view();
    out.length = 0;
    out.u32(bytes.length - 4);
    out.u32(this.checksum(tenant, bytes.subarray(HEAD_BYTES)));
    return bytes;
  }

  /** Calls `onEntry` for each entry up to the first damaged one, and truncates the file there. */
  async scan(file: AuxFileId, onEntry: (entry: AuxEntry, length: number) => void): Promise<void> {
    const bytes = await readFile(this.pathOf(file));
    let offset = 0;
    while (offset + HEAD_BYTES < bytes.length) {
      const length = 4 + bytes.readUInt32LE(offset);
      const entry = this.decode(file.tenant, bytes.subarray(offset, offset + length));
      if (entry === undefined) break;
      onEntry(entry, length);
      offset += length;
    }
    if (offset < bytes.length) await truncate(this.pathOf(file), offset);
  }

  async read(file: AuxFileId, { offset, length }: FileExtent): Promise<AuxEntry | undefined> {
    const handle = await open(this.pathOf(file));
    const { buffer } = await handle.read(new Uint8Array(length), 0, length, offset).finally(() => handle.close());
    return this.decode(file.tenant, buffer);
  }

  /** Writes at an explicit offset, so that a failed write does not shift the entries after it. */
  async write(file: AuxFileId, offset: number, entries: Uint8Array[]): Promise<void> {
    if (offset === 0) await mkdir(this.folder, { recursive: true, mode: 0o700 });
    const handle = await open(this.pathOf(file), constants.O_WRONLY | constants.O_CREAT, 0o600);
    await handle.writev(entries, offset).finally(() => handle.close());
  }

  remove(file: AuxFileId): Promise<void> {
    return rm(this.pathOf(file), { force: true });
  }

  private decode(tenant: number, bytes: Uint8Array): AuxEntry | undefined {
    if (bytes.length <= HEAD_BYTES) return undefined;
    const reader = new ByteReader(bytes, 4);
    if (reader.u32() !== this.checksum(tenant, bytes.subarray(HEAD_BYTES))) return undefined;
    return { position: reader.varint(), key: reader.text(), value: reader.rest() };
  }

  private checksum(tenant: number, content: Uint8Array): number {
    return crc32(content, crc32(`${this.cluster}:${tenant}`));
  }

  private pathOf({ tenant, number }: AuxFileId): string {
    return join(this.folder, `${tenant}-${number}.aux`);
  }
}
