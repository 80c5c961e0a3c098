import { AuxFiles } from "./files.ts";
import { type Location, TenantValues, type ShelfFile, type Use } from "./tenant-values.ts";

const MIB = 1024 * 1024;
export const DEFAULT_AUX_BYTES: number = 256 * MIB;
const MAX_FILE_BYTES = 8 * MIB;
/** Past this a value is kept only in memory, since the disk is not keeping up. */
const MAX_UNWRITTEN_BYTES = 32 * MIB;
const WRITE_DELAY_MS = 100;
/** Room is made in steps, so that the tenants need not be ranked for each value. */
const FULLNESS_AFTER_EVICTING = 0.9;

export interface AuxStoreOptions {
  folder: string;
  cluster: string;
  /** On disk. An eighth as much is cached in memory. */
  bytes: number;
  /** Whether the disk has more room than records need. */
  hasRoom(): boolean;
  /** Whether a tenant's values, the first of which was set at this position, must all go. */
  isVoid(tenant: number, oldest: number): boolean;
  /** Told of the first failure of the disk after each success. */
  warn(error: unknown): void;
}

/** One log's auxiliary values. No method fails: whatever goes wrong only loses values. */
export class AuxStore {
  /** Resolves once the last run's files have been read. Only `close` and `sweep` may be called before. */
  readonly loaded: Promise<void>;
  isLoaded: boolean = false;
  private readonly options: AuxStoreOptions;
  private readonly files: AuxFiles;
  private readonly shelves: Map<number, TenantValues> = new Map();
  private readonly use: Use = { diskBytes: 0, memoryBytes: 0 };
  private readonly unwritten: Map<ShelfFile, { offset: number; entries: Uint8Array[] }> = new Map();
  private unwrittenBytes: number = 0;
  private nextFile: number = 1;
  /** The end of the queue of all that touches the disk. */
  private working: Promise<void> = Promise.resolve();
  private timer: NodeJS.Timeout | undefined;
  private isFailing: boolean = false;
  private isClosed: boolean = false;

  constructor(options: AuxStoreOptions) {
    this.options = options;
    this.files = new AuxFiles(options.folder, options.cluster);
    this.loaded = this.enqueue(() => this.load()).then(() => void (this.isLoaded = true));
  }

  /** `position` is one at which the value's record was known to live. */
  set(tenant: number, key: string, value: Uint8Array, position: number): void {
    if (this.isClosed || this.options.isVoid(tenant, position)) return;
    const shelf = this.shelfOf(tenant) ?? this.addShelf(tenant);
    const entry = this.files.encode(tenant, { position, key, value });
    const fileBytes = Math.min(this.options.bytes / 32, MAX_FILE_BYTES);
    if ((shelf.files.at(-1)?.chargedBytes ?? Infinity) >= fileBytes) shelf.beginFile(this.nextFile++);
    if (this.unwrittenBytes > MAX_UNWRITTEN_BYTES) this.flush();
    const location = shelf.add(key, position, entry.length);
    if (this.unwrittenBytes <= MAX_UNWRITTEN_BYTES) this.writeSoon(location, entry);
    shelf.keep(key, entry.subarray(entry.length - value.length));
    this.makeRoom();
  }

  /** The tenant's values, if it has any that still count. */
  shelfOf(tenant: number): TenantValues | undefined {
    const shelf = this.shelves.get(tenant);
    if (shelf === undefined || !this.options.isVoid(tenant, shelf.oldest)) return shelf;
    this.dropWhile(shelf, () => true);
    return undefined;
  }

  /** A value from memory, or else from the disk. */
  async get(shelf: TenantValues, key: string): Promise<Uint8Array | undefined> {
    const [cached, location] = [shelf.cached(key), shelf.locations.get(key)];
    if (cached !== undefined || location === undefined) return cached;
    let value: Uint8Array | undefined;
    this.flush();
    await this.enqueue(async () => {
      const entry = await this.files.read(location.file, location);
      if (entry?.key === key) value = entry.value;
    });
    if (shelf.locations.get(key) !== location) return shelf.cached(key);
    if (value === undefined) shelf.forget(key);
    else shelf.keep(key, value);
    this.makeRoom();
    return value;
  }

  /**
   * Removes the void values of these tenants, or of all. If records need the space it removes every value. Resolves once
   * their files are gone.
   */
  async sweep(tenants?: number[]): Promise<void> {
    await this.loaded;
    if (this.isClosed) return;
    try {
      if (this.shelves.size > 0 && !this.options.hasRoom())
        for (const shelf of this.shelves.values()) this.dropWhile(shelf, () => true);
      for (const tenant of tenants ?? this.shelves.keys()) this.shelfOf(tenant);
    } catch (error) {
      this.options.warn(error);
    }
    await this.working;
  }

  async close(): Promise<void> {
    this.isClosed = true;
    await this.loaded;
    this.flush();
    await this.working;
  }

  private async load(): Promise<void> {
    const ids = await this.files.list();
    this.nextFile = (ids.at(-1)?.number ?? 0) + 1;
    for (const id of ids) {
      if (this.isClosed) return;
      const shelf = this.shelves.get(id.tenant) ?? this.addShelf(id.tenant);
      const file = shelf.beginFile(id.number);
      await this.files
        .scan(id, ({ key, position }, { length }) => shelf.add(key, position, length))
        .catch((error: unknown) => this.options.warn(error));
      // What a file holds that cannot be read is of unknown age, so no erasure could judge it.
      if (file.length === 0) this.dropWhile(shelf, () => true);
      this.makeRoom();
    }
  }

  private addShelf(tenant: number): TenantValues {
    const shelf = new TenantValues(tenant, this.use);
    this.shelves.set(tenant, shelf);
    return shelf;
  }

  private makeRoom(): void {
    const { bytes } = this.options;
    this.evict("diskBytes", bytes, (shelf, isTooFull) => this.dropWhile(shelf, isTooFull));
    this.evict("memoryBytes", bytes / 8, (shelf, isTooFull) => shelf.uncacheWhile(isTooFull));
  }

  /** Takes from the largest first, and never from a tenant within an equal share. */
  private evict(kind: keyof Use, limit: number, shed: (shelf: TenantValues, isTooFull: () => boolean) => void): void {
    if (this.use[kind] <= limit) return;
    const target = FULLNESS_AFTER_EVICTING * limit;
    const share = target / this.shelves.size;
    for (const shelf of [...this.shelves.values()].sort((a, b) => b[kind] - a[kind]))
      shed(shelf, () => this.use[kind] > target && shelf[kind] > share);
  }

  private dropWhile(shelf: TenantValues, isTooFull: () => boolean): void {
    while (shelf.files.length > 0 && isTooFull()) {
      const file = shelf.dropFile();
      this.unwrittenBytes -= sizeOf(this.unwritten.get(file)?.entries ?? []);
      this.unwritten.delete(file);
      void this.enqueue(() => this.files.remove(file));
    }
    if (shelf.files.length === 0) this.shelves.delete(shelf.tenant);
  }

  private writeSoon({ file, offset }: Location, entry: Uint8Array): void {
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
        if (this.options.hasRoom()) await this.files.write(file, offset, entries);
      });
    }
    this.unwritten.clear();
  }

  private enqueue(work: () => Promise<void>): Promise<void> {
    const failed = (error: unknown): void => {
      if (!this.isFailing) this.options.warn(error);
      this.isFailing = true;
    };
    return (this.working = this.working.then(work).then(() => void (this.isFailing = false), failed));
  }
}

function sizeOf(entries: Uint8Array[]): number {
  return entries.reduce((sum, entry) => sum + entry.length, 0);
}
