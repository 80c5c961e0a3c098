import { invariant } from "../../../packages/primitives/invariant.ts";
import type { AuxFileId, FileExtent } from "./files.ts";

/** An entry is charged at least this much disk space, which bounds the memory of the index of entries. */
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

/** The bytes used by one tenant, or by all the tenants of a store. */
export interface AuxUsage {
  diskBytes: number;
  memoryBytes: number;
}

/** One tenant's auxiliary values: an index of where each is on disk, and an LRU cache of the values. */
export class TenantValues implements AuxUsage {
  readonly tenant: number;
  /** Oldest first. */
  readonly files: TenantAuxFile[] = [];
  readonly locations: Map<string, ValueLocation> = new Map();
  /** A lower bound on the log positions at which these values were set. */
  oldest: number = Infinity;
  diskBytes: number = 0;
  memoryBytes: number = 0;
  /** In order of use, oldest first. It has no limit of its own: `AuxStore` evicts across tenants. */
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

  /** Indexes an entry at the end of the newest file. The caller writes it. */
  add(key: string, position: number, length: number): ValueLocation {
    const file = this.files.at(-1);
    invariant(file, "a tenant begins a file before it adds a value");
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

  /** Drops the oldest file and its values from the index. The caller deletes the file. */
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
