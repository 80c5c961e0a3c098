import { abortable } from "./abort.ts";

/** A mutex for each key: work under one key runs one at a time, in the order of the calls. */
export class KeyedQueue {
  /** For each busy key, resolves when the last work that is queued under it has ended. */
  private readonly ends: Map<string, Promise<unknown>> = new Map();

  isBusy(key: string): boolean {
    return this.ends.size > 0 && this.ends.has(key);
  }

  /** Runs `work` once all earlier work under the key has ended, whether it succeeded or failed. */
  join<Result>(key: string, work: () => Promise<Result>): Promise<Result> {
    const result = (this.ends.get(key) ?? Promise.resolve()).then(work);
    const end: Promise<unknown> = result
      .catch(() => {})
      .then(() => this.ends.get(key) === end && this.ends.delete(key));
    this.ends.set(key, end);
    return result;
  }

  /** As `join`, but the caller holds the key until it calls the function that this gives. An abort ends the wait. */
  acquire(key: string, signal: AbortSignal | undefined): Promise<() => void> {
    return abortable(signal, (grant) => {
      void this.join(key, () => new Promise<void>((release) => (signal?.aborted ? release() : grant(release))));
    });
  }

  /** Runs `work` if the key is free. Otherwise it waits for the work that is already queued, and runs nothing. */
  share(key: string, work: () => Promise<unknown>): Promise<unknown> {
    return this.ends.get(key) ?? this.join(key, work);
  }
}
