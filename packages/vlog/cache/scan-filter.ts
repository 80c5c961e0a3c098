import { LRUCache } from "lru-cache";

/** Enough for a few scans to finish the batches that they are in. */
const MOST_HELD_BYTES = 4 * 1024 * 1024;

/**
 * Keeps what a scan reads once out of the record cache. A buffer that passes through that cache reaches V8's old
 * generation, and only a full garbage collection frees it, which stalls every tenant. Here it is dropped while young.
 * Its key is remembered for as long as the cache would have kept it, and a second fetch in that time is cached.
 */
export class ScanFilter<Value extends object> {
  private readonly held: LRUCache<number | string, Value>;
  private readonly seen: LRUCache<number | string, true>;

  constructor(cacheBytes: number) {
    this.held = new LRUCache({ maxSize: Math.ceil(Math.min(cacheBytes / 16, MOST_HELD_BYTES)) || 1 });
    this.seen = new LRUCache({ maxSize: Math.ceil(cacheBytes) || 1 });
  }

  get(key: number | string): Value | undefined {
    return this.held.get(key);
  }

  /** Call this for a hit in the record cache. Like a miss, a hit brings every other key nearer to eviction. */
  sawHit(key: number | string, size: number): void {
    this.seen.set(key, true, { size });
  }

  /** Returns whether it took the value. It refuses a key that it has seen before, which belongs in the record cache. */
  offer(key: number | string, value: Value, size: number): boolean {
    if (this.seen.delete(key)) return false;
    this.seen.set(key, true, { size });
    this.held.set(key, value, { size });
    return true;
  }
}
