import type { FileExtent, AuxFileId } from "./files.ts";

/** An entry counts as this much of the disk at least, which bounds the memory that lists them. */
const MIN_ENTRY_BYTES = 1024;
const CACHED_OVERHEAD_BYTES = 300;

export interface TenantAuxFile extends AuxFileId {
  length: number;
  chargedBytes: number;
  keys: string[];
}

export interface ValueLocation extends FileExtent {
  file: TenantAuxFile;
}

/** What all the shelves of a store hold. */
export interface AuxUsage {
  diskBytes: number;
  memoryBytes: number;
}

/** One tenant's auxiliary values: where each is on disk, and copies of those used last. */
export class TenantValues implements AuxUsage {
  readonly tenant: number;
  /** Oldest first. */
  readonly files: TenantAuxFile[] = [];
  readonly locations: Map<string, ValueLocation> = new Map();
  /** No value was set before this position of the log. */
  oldest: number = Infinity;
  diskBytes: number = 0;
  memoryBytes: number = 0;
  /** The least recently used first. */
  private readonly cache: Map<string, Uint8Array> = new Map();
  private readonly total: AuxUsage;

  constructor(tenant: number, total: AuxUsage) {
    this.tenant = tenant;
    this.total = total;
  }

  beginFile(number: number): TenantAuxFile {
    this.files.push({ tenant: this.tenant, number, length: 0, chargedBytes: 0, keys: [] });
    return this.files.at(-1)!;
  }

  /** Notes an entry at the end of the newest file. */
  add(key: string, position: number, length: number): ValueLocation {
    const file = this.files.at(-1)!;
    const location = { file, offset: file.length, length };
    const chargedBytes = Math.max(length, MIN_ENTRY_BYTES);
    this.locations.set(key, location);
    this.oldest = Math.min(this.oldest, position);
    file.keys.push(key);
    file.length += length;
    file.chargedBytes += chargedBytes;
    this.count("diskBytes", chargedBytes);
    return location;
  }

  cached(key: string): Uint8Array | undefined {
    const value = this.cache.get(key);
    if (value !== undefined && this.cache.delete(key)) this.cache.set(key, value);
    return value;
  }

  cacheValue(key: string, value: Uint8Array): void {
    this.uncache(key);
    this.cache.set(key, value);
    this.count("memoryBytes", costOf(key, value));
  }

  forget(key: string): void {
    this.locations.delete(key);
    this.uncache(key);
  }

  uncacheWhile(isTooFull: () => boolean): void {
    for (const key of this.cache.keys()) {
      if (!isTooFull()) return;
      this.uncache(key);
    }
  }

  /** Forgets the oldest file, for the caller to remove. */
  dropFile(): TenantAuxFile {
    const file = this.files.shift()!;
    for (const key of file.keys) if (this.locations.get(key)?.file === file) this.forget(key);
    this.count("diskBytes", -file.chargedBytes);
    return file;
  }

  private uncache(key: string): void {
    const value = this.cache.get(key);
    if (value !== undefined && this.cache.delete(key)) this.count("memoryBytes", -costOf(key, value));
  }

  private count(kind: keyof AuxUsage, bytes: number): void {
    this[kind] += bytes;
    this.total[kind] += bytes;
  }
}

function costOf(key: string, value: Uint8Array): number {
  return 2 * key.length + value.buffer.byteLength + CACHED_OVERHEAD_BYTES;
}
