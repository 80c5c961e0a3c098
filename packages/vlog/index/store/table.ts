import { LRUCache } from "lru-cache";
import { Packr } from "msgpackr";
import { countWhile } from "../../../primitives/bisect.ts";
import { LAST_BYTE } from "./keys.ts";
import type { IndexStore, RowWrite } from "./store.ts";

const packr = new Packr({ useRecords: false });

/** Marks a row as known to be absent. */
const ABSENT = false;
/** What a cached row costs beside its encoded size: its objects, its key and the cache's own links. */
const ROW_OVERHEAD_BYTES = 200;
/** With more new keys than this, sorting all keys again is quicker than inserting each. */
const MOST_INSERTS = 256;

/** Estimates the bytes of a row's variable part, such as its strings and lists. */
export type Weigh<Row> = (row: Row) => number;

/** Rows that the store does not have yet. Their keys are sorted only when a scan needs them. */
class PendingRows<Row> {
  readonly rows: Map<string, Row | typeof ABSENT> = new Map();
  bytes: number = 0;
  private sorted: string[] = [];
  private unsorted: string[] = [];

  set(key: string, row: Row | typeof ABSENT, weigh: Weigh<Row> | undefined): void {
    const old = this.rows.get(key);
    if (old === undefined) this.unsorted.push(key);
    if (weigh !== undefined) this.bytes += (row ? weigh(row) : 0) - (old ? weigh(old) : 0);
    this.rows.set(key, row);
  }

  /** The first changed key from `from` on, or `end` if that is lower. */
  first(from: string, end: string): string {
    if (this.unsorted.length > 0) this.sortIn();
    const key = this.sorted[this.indexOf(from)];
    return key !== undefined && key < end ? key : end;
  }

  private sortIn(): void {
    const added = this.unsorted;
    this.unsorted = [];
    if (added.length > MOST_INSERTS) this.sorted = this.sorted.concat(added).sort();
    else for (const key of added) this.sorted.splice(this.indexOf(key), 0, key);
  }

  private indexOf(key: string): number {
    return countWhile(this.sorted.length, (index) => this.sorted[index]! < key);
  }
}

/** Rows of one kind, with an LRU cache for reads and a write-back buffer. To change a row, `set` a new one. */
export class Table<Row extends object> {
  private readonly store: IndexStore;
  private readonly prefix: string;
  private readonly cache: LRUCache<string, Row | typeof ABSENT>;
  private readonly weigh: Weigh<Row> | undefined;
  private fresh: PendingRows<Row> = new PendingRows();
  /** The changes that the running flush is writing. */
  private frozen: PendingRows<Row> = new PendingRows();

  /** `weigh` is for a table whose rows can be large. */
  constructor(store: IndexStore, prefix: string, cacheBytes: number, weigh?: Weigh<Row>) {
    this.weigh = weigh;
    this.store = store;
    this.prefix = prefix;
    this.cache = new LRUCache({ maxSize: cacheBytes });
  }

  get unflushed(): number {
    return this.fresh.rows.size;
  }

  get unflushedBytes(): number {
    return this.fresh.bytes;
  }

  get(key: string): Row | undefined {
    return (this.changed(key) ?? this.cache.get(key) ?? this.load(key)) || undefined;
  }

  set(key: string, row: Row | undefined): void {
    this.fresh.set(key, row ?? ABSENT, this.weigh);
    this.cache.delete(key);
  }

  /** Visits in order the rows whose keys start with `prefix`, from `from` on, until `visit` returns false. */
  scan(prefix: string, from: string, visit: (key: string, row: Row) => boolean): void {
    const start = from > prefix ? from : prefix;
    const end = prefix + LAST_BYTE.repeat(32);
    if (start >= end) return;
    const changedFrom = (key: string): string => this.fresh.first(key, this.frozen.first(key, end));
    let next = changedFrom(start);
    const visitChangedThrough = (last: string): boolean => {
      for (; next <= last && next < end; next = changedFrom(`${next}\0`)) {
        const row = this.changed(next);
        if (row && !visit(next, row)) return false;
      }
      return true;
    };
    let goesOn = true;
    this.store.scan(this.prefix + start, this.prefix + end, (stored, value) => {
      const key = stored.slice(this.prefix.length);
      goesOn = visitChangedThrough(key) && (this.changed(key) !== undefined || visit(key, packr.unpack(value) as Row));
      return goesOn;
    });
    if (goesOn) visitChangedThrough(end);
  }

  first(prefix: string = "", from: string = ""): [key: string, row: Row] | undefined {
    let found: [string, Row] | undefined;
    this.scan(prefix, from, (key, row) => !(found = [key, row]));
    return found;
  }

  /** The rows that `scan` would visit, `size` at a time. The table may change between two slices. */
  *slices(size: number, prefix: string = "", start: string = ""): Generator<[key: string, row: Row][]> {
    for (let from: string | undefined = start; from !== undefined;) {
      const rows: [key: string, row: Row][] = [];
      this.scan(prefix, from, (key, row) => rows.push([key, row]) < size);
      from = rows.length < size ? undefined : `${rows.at(-1)![0]}\0`;
      yield rows;
    }
  }

  /** Starts a flush: returns the writes that bring the store up to date. */
  freeze(): RowWrite[] {
    [this.frozen, this.fresh] = [this.fresh, new PendingRows()];
    return [...this.frozen.rows].map(([key, row]) => [this.prefix + key, row ? packr.pack(row) : undefined]);
  }

  /** Ends a flush, whose writes the store now has. */
  thaw(): void {
    this.frozen = new PendingRows();
  }

  private changed(key: string): Row | typeof ABSENT | undefined {
    return this.fresh.rows.get(key) ?? this.frozen.rows.get(key);
  }

  private load(key: string): Row | typeof ABSENT {
    const bytes = this.store.get(this.prefix + key);
    const row = bytes === undefined ? ABSENT : (packr.unpack(bytes) as Row);
    this.cache.set(key, row, { size: ROW_OVERHEAD_BYTES + key.length + (bytes?.length ?? 0) });
    return row;
  }
}
