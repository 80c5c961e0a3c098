import { AuxFiles } from "./files.ts";
import { type AuxUsage, type TenantAuxFile, TenantValues, type ValueLocation } from "./tenant-values.ts";

const MIB = 1024 * 1024;
export const DEFAULT_AUX_BYTES: number = 256 * MIB;
const MAX_FILE_BYTES = 8 * MIB;
/** With more than this waiting to be written, the disk is not keeping up, and new values are kept only in memory. */
const MAX_UNWRITTEN_BYTES = 32 * MIB;
const WRITE_DELAY_MS = 100;
/** Eviction goes down to this share of the limit, so that the tenants are not sorted again for every new value. */
const FULLNESS_AFTER_EVICTING = 0.9;

export interface AuxStoreOptions {
  folder: string;
  cluster: string;
  /** The limit on disk. The cache in memory holds an eighth as much. */
  bytes: number;
  /** Whether the disk has free space beyond what is reserved for records. */
  hasFreeSpace(): boolean;
  /** Whether all of a tenant's values must be dropped, given the log position at which the oldest was set. */
  isVoid(tenant: number, oldest: number): boolean;
  /** Called when the disk fails. Of a run of consecutive failures, only the first is reported. */
  warn(error: unknown): void;
}

/** Stores one log's auxiliary values, which clients cache on records. No method throws: a failure only loses values. */
export class AuxStore {
  /** Resolves once the existing files have been indexed. Until then only `close` and `sweep` may be called. */
  readonly loaded: Promise<void>;
  isLoaded: boolean = false;
  private readonly options: AuxStoreOptions;
  private readonly files: AuxFiles;
  private readonly tenants: Map<number, TenantValues> = new Map();
  private readonly usage: AuxUsage = { diskBytes: 0, memoryBytes: 0 };
  private readonly unwritten: Map<TenantAuxFile, { offset: number; entries: Uint8Array[] }> = new Map();
  private unwrittenBytes: number = 0;
  private nextFile: number = 1;
  /** Disk operations run one at a time. This resolves when the last one queued has finished. */
  private diskQueue: Promise<void> = Promise.resolve();
  private timer: NodeJS.Timeout | undefined;
  private isFailing: boolean = false;
  private isClosed: boolean = false;

  constructor(options: AuxStoreOptions) {
    this.options = options;
    this.files = new AuxFiles(options.folder, options.cluster);
    this.loaded = this.enqueue(() => this.load()).then(() => void (this.isLoaded = true));
  }

  /** `position` is a log position at which the value's record was known not to be trimmed. */
  set(tenant: number, key: string, value: Uint8Array, position: number): void {
    if (this.isClosed || this.options.isVoid(tenant, position)) return;
    const values = this.valuesOf(tenant) ?? this.addTenant(tenant);
    const entry = this.files.encode(tenant, { position, key, value });
    const fileBytes = Math.min(this.options.bytes / 32, MAX_FILE_BYTES);
    if ((values.files.at(-1)?.chargedBytes ?? Infinity) >= fileBytes) values.beginFile(this.nextFile++);
    if (this.unwrittenBytes > MAX_UNWRITTEN_BYTES) this.flush();
    const location = values.add(key, position, entry.length);
    if (this.unwrittenBytes <= MAX_UNWRITTEN_BYTES) this.writeSoon(location, entry);
    values.cacheValue(key, entry.subarray(entry.length - value.length));
    this.evictOverLimits();
  }

  /** The tenant's values, if it has any. If they have become void, they are dropped here. */
  valuesOf(tenant: number): TenantValues | undefined {
    const values = this.tenants.get(tenant);
    if (values === undefined || !this.options.isVoid(tenant, values.oldest)) return values;
    this.dropFiles(values);
    return undefined;
  }

  /** A value from memory, or else from the disk. */
  async get(values: TenantValues, key: string): Promise<Uint8Array | undefined> {
    const [cached, location] = [values.cached(key), values.locations.get(key)];
    if (cached !== undefined || location === undefined) return cached;
    let value: Uint8Array | undefined;
    this.flush();
    await this.enqueue(async () => {
      const entry = await this.files.read(location.file, location);
      if (entry?.key === key) value = entry.value;
    });
    if (values.locations.get(key) !== location) return values.cached(key);
    if (value === undefined) values.forget(key);
    else values.cacheValue(key, value);
    this.evictOverLimits();
    return value;
  }

  /**
   * Drops the void values of the given tenants, or of all tenants. If records need the disk space, it drops every
   * value. Resolves once the files are deleted.
   */
  async sweep(tenants?: number[]): Promise<void> {
    await this.loaded;
    if (this.isClosed) return;
    try {
      if (this.tenants.size > 0 && !this.options.hasFreeSpace())
        for (const values of this.tenants.values()) this.dropFiles(values);
      for (const tenant of tenants ?? this.tenants.keys()) this.valuesOf(tenant);
    } catch (error) {
      this.options.warn(error);
    }
    await this.diskQueue;
  }

  async close(): Promise<void> {
    this.isClosed = true;
    await this.loaded;
    this.flush();
    await this.diskQueue;
  }

  private async load(): Promise<void> {
    const ids = await this.files.list();
    this.nextFile = (ids.at(-1)?.number ?? 0) + 1;
    for (const id of ids) {
      if (this.isClosed) return;
      const values = this.tenants.get(id.tenant) ?? this.addTenant(id.tenant);
      const file = values.beginFile(id.number);
      await this.files
        .scan(id, ({ key, position }, length) => values.add(key, position, length))
        .catch((error: unknown) => this.options.warn(error));
      // An unreadable file's values are of unknown age, so an erasure could miss them. Drop all of this tenant's.
      if (file.length === 0) this.dropFiles(values);
      this.evictOverLimits();
    }
  }

  private addTenant(tenant: number): TenantValues {
    const values = new TenantValues(tenant, this.usage);
    this.tenants.set(tenant, values);
    return values;
  }

  private evictOverLimits(): void {
    this.evict("diskBytes", this.options.bytes);
    this.evict("memoryBytes", this.options.bytes / 8);
  }

  /** Evicts from the largest tenants first, and never from a tenant that is within an equal share of the limit. */
  private evict(kind: keyof AuxUsage, limitBytes: number): void {
    if (this.usage[kind] <= limitBytes) return;
    const targetBytes = FULLNESS_AFTER_EVICTING * limitBytes;
    const shareBytes = targetBytes / this.tenants.size;
    for (const values of [...this.tenants.values()].sort((a, b) => b[kind] - a[kind])) {
      const isTooFull = (): boolean => this.usage[kind] > targetBytes && values[kind] > shareBytes;
      if (kind === "diskBytes") this.dropFiles(values, isTooFull);
      else values.uncacheWhile(isTooFull);
    }
  }

  /** Deletes the tenant's oldest files while `isTooFull` holds. By default it deletes them all. */
  private dropFiles(values: TenantValues, isTooFull: () => boolean = () => true): void {
    while (values.files.length > 0 && isTooFull()) {
      const file = values.dropFile();
      this.unwrittenBytes -= sizeOf(this.unwritten.get(file)?.entries ?? []);
      this.unwritten.delete(file);
      void this.enqueue(() => this.files.remove(file));
    }
    if (values.files.length === 0) this.tenants.delete(values.tenant);
  }

  private writeSoon({ file, offset }: ValueLocation, entry: Uint8Array): void {
    const run = this.unwritten.get(file) ?? { offset, entries: [] };
    run.entries.push(entry);
    this.unwritten.set(file, run);
    this.unwrittenBytes += entry.length;
    this.timer ??= setTimeout(() => this.flush(), WRITE_DELAY_MS).unref();
  }

  private flush(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    for (const [file, { offset, entries }] of this.unwritten) {
      void this.enqueue(async () => {
        this.unwrittenBytes -= sizeOf(entries);
        if (this.options.hasFreeSpace()) await this.files.write(file, offset, entries);
      });
    }
    this.unwritten.clear();
  }

  private enqueue(work: () => Promise<void>): Promise<void> {
    const failed = (error: unknown): void => {
      if (!this.isFailing) this.options.warn(error);
      this.isFailing = true;
    };
    return (this.diskQueue = this.diskQueue.then(work).then(() => void (this.isFailing = false), failed));
  }
}

function sizeOf(entries: Uint8Array[]): number {
  return entries.reduce((sum, entry) => sum + entry.length, 0);
}
