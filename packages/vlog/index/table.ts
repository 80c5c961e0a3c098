import { LRUCache } from "lru-cache";
import { Packr } from "msgpackr";
import { countWhile } from "./bisect.ts";
import { LAST_BYTE } from "./keys.ts";
import type { IndexStore, Write } from "./store.ts";

const packr = new Packr({ useRecords: false });

/** Marks a row as known to be absent. */
const ABSENT = false;
/** What a cached row costs beside its encoded size: its objects, its key and the cache's own links. */
const ROW_OVERHEAD_BYTES = 200;
/** More new keys than this are quicker to sort in than to insert one by one. */
const MOST_INSERTS = 256;

/** Changes that the store does not have yet, in key order when asked. */
class Changes<Row> {
  readonly rows: Map<string, Row | typeof ABSENT> = new Map();
  private sorted: string[] = [];
  private readonly unsorted: string[] = [];

  set(key: string, row: Row | typeof ABSENT): void {
    if (!this.rows.has(key)) this.unsorted.push(key);
    this.rows.set(key, row);
  }

  /** The changed keys from `from` up to `to`. */
  between(from: string, to: string): string[] {
    const added = this.unsorted.splice(0);
    if (added.length > MOST_INSERTS) this.sorted = [...this.sorted, ...added].sort();
    else for (const key of added) this.sorted.splice(this.indexOf(key), 0, key);
    return this.sorted.slice(this.indexOf(from), this.indexOf(to));
  }

  private indexOf(key: string): number {
    return countWhile(this.sorted.length, (index) => this.sorted[index]! < key);
  }
}

/** Rows of one kind, written back lazily behind a bounded cache. A row never changes: `set` a new one. */
export class Table<Row extends object> {
  private readonly store: IndexStore;
  private readonly prefix: string;
  private readonly cache: LRUCache<string, Row | typeof ABSENT>;
  private fresh: Changes<Row> = new Changes();
  /** Those of the flush under way. */
  private frozen: Changes<Row> = new Changes();

  constructor(store: IndexStore, prefix: string, cacheBytes: number) {
    this.store = store;
    this.prefix = prefix;
    this.cache = new LRUCache({ maxSize: cacheBytes });
  }

  get unflushed(): number {
    return this.fresh.rows.size;
  }

  get(key: string): Row | undefined {
    return (this.changed(key) ?? this.cache.get(key) ?? this.load(key)) || undefined;
  }

  set(key: string, row: Row | undefined): void {
    this.fresh.set(key, row ?? ABSENT);
    this.cache.delete(key);
  }

  /** Visits in order the rows whose keys start with `prefix`, from `from` on, until `visit` returns false. */
  scan(prefix: string, from: string, visit: (key: string, row: Row) => boolean): void {
    const start = from > prefix ? from : prefix;
    const end = prefix + LAST_BYTE.repeat(32);
    if (start >= end) return;
    const changed = [...new Set([...this.frozen.between(start, end), ...this.fresh.between(start, end)])].sort();
    let next = 0;
    const visitChangedThrough = (last: string): boolean => {
      for (; next < changed.length && changed[next]! <= last; next++) {
        const row = this.changed(changed[next]!);
        if (row && !visit(changed[next]!, row)) return false;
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

  /** All the rows, so many at a time. The table may change between two slices. */
  *slices(size: number): Generator<[key: string, row: Row][]> {
    for (let from: string | undefined = ""; from !== undefined;) {
      const rows: [key: string, row: Row][] = [];
      this.scan("", from, (key, row) => rows.push([key, row]) < size);
      from = rows.length < size ? undefined : `${rows.at(-1)![0]}\0`;
      yield rows;
    }
  }

  /** Starts a flush: returns the writes that bring the store level with this moment. */
  freeze(): Write[] {
    [this.frozen, this.fresh] = [this.fresh, new Changes()];
    return [...this.frozen.rows].map(([key, row]) => [this.prefix + key, row ? packr.pack(row) : undefined]);
  }

  /** Ends a flush, whose writes the store now has. */
  thaw(): void {
    this.frozen = new Changes();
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
