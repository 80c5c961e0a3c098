import { crc32 } from "node:zlib";
import type { Bucket } from "../bucket/bucket.ts";
import { ByteReader, ByteWriter } from "../wire/bytes.ts";
import { DamagedBackup, type Pack, pathOf, type ValueRange } from "./manifest.ts";

/** A pack is closed once it has this much. It is held in memory whole, and rewritten whole. */
export const PACK_BYTES: number = 16 * 1024 * 1024;

export interface PackValue {
  series: number;
  number: number;
  bytes: Uint8Array;
}

export async function readPack(bucket: Bucket, pack: Pack): Promise<Iterable<PackValue>> {
  const { bytes } = (await bucket.get(pack.name)) ?? {};
  if (bytes === undefined) throw missingPack(bucket, pack);
  if (crc32(bytes) !== pack.crc32)
    throw new DamagedBackup(`${pathOf(bucket, pack.name)} is damaged: it fails its checksum.`);
  return valuesOf(new ByteReader(bytes));
}

export function missingPack(bucket: Bucket, { name }: Pack): DamagedBackup {
  return new DamagedBackup(`${pathOf(bucket, name)} is missing from the backup.`);
}

function* valuesOf(reader: ByteReader): Generator<PackValue> {
  while (!reader.done) yield { series: reader.varint(), number: reader.varint(), bytes: reader.blob() };
}

/** Gathers the values of one pack. */
export class PackBuilder {
  readonly ranges: ValueRange[] = [];
  private readonly out: ByteWriter = new ByteWriter();
  private readonly lastRanges: Map<number, ValueRange> = new Map();

  get bytes(): Uint8Array {
    return this.out.view();
  }

  get size(): number {
    return this.out.length;
  }

  add({ series, number, bytes }: PackValue): void {
    this.out.varint(series);
    this.out.varint(number);
    this.out.blob(bytes);
    const last = this.lastRanges.get(series);
    if (last?.[2] === number) {
      last[2]++;
    } else {
      this.ranges.push([series, number, number + 1]);
      this.lastRanges.set(series, this.ranges.at(-1)!);
    }
  }
}
