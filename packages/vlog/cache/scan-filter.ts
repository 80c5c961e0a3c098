import { LRUCache } from "lru-cache";

/** Enough for a few scans to finish the batches that they are in. */
const MOST_HELD_BYTES = 4 * 1024 * 1024;

/**
 * Keeps what a scan reads once out of the record cache. A buffer that passes through the cache grows old, and only a full
 * garbage collection frees it, which every tenant waits for. Here it is dropped while still young. Only its key is
 * remembered, for as long as the cache would have kept it, and if it is fetched again in that time it is worth caching.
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

  /** To be told of a hit in the cache, which brings every other value nearer to being evicted, as a miss does. */
  sawHit(key: number | string, size: number): void {
    this.seen.set(key, true, { size });
  }

  /** Says whether it took the value. It refuses one that it has seen before. */
  offer(key: number | string, value: Value, size: number): boolean {
    if (this.seen.delete(key)) return false;
    this.seen.set(key, true, { size });
    this.held.set(key, value, { size });
    return true;
  }
}
