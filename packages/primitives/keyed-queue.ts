/** Keeps work under one key from overlapping. */
export class KeyedQueue {
  /** When the last in each line has ended. */
  private readonly ends: Map<string, Promise<unknown>> = new Map();

  isBusy(key: string): boolean {
    return this.ends.has(key);
  }

  /** Runs `work` after all that joined before it. */
  join<Result>(key: string, work: () => Promise<Result>): Promise<Result> {
    const result = (this.ends.get(key) ?? Promise.resolve()).then(work);
    const end: Promise<unknown> = result
      .catch(() => {})
      .then(() => this.ends.get(key) === end && this.ends.delete(key));
    this.ends.set(key, end);
    return result;
  }

  /** Waits for what is under way, and runs `work` only if nothing is. */
  share(key: string, work: () => Promise<unknown>): Promise<unknown> {
    return this.ends.get(key) ?? this.join(key, work);
  }
}
