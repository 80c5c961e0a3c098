const MAX_ENTRIES = 10_000;
const KEPT_MS = 60_000;

/**
 * A cache of values that hold an `AppendLane`. It is emptied when it is full, and a minute after its first entry, since a
 * lane keeps its log's index in memory even after the gateway has replaced that index.
 */
export class LaneCache<Value> {
  private readonly values: Map<string, Value> = new Map();
  private timer: NodeJS.Timeout | undefined;

  get(key: string): Value | undefined {
    return this.values.get(key);
  }

  set(key: string, value: Value): void {
    if (this.values.size >= MAX_ENTRIES) this.clear();
    this.timer ??= setTimeout(() => this.clear(), KEPT_MS).unref();
    this.values.set(key, value);
  }

  clear(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    this.values.clear();
  }
}
