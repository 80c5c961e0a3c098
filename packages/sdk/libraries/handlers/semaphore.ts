import { invariant } from "../../../primitives/invariant.ts";

/** A counting semaphore, whose permits are granted in the order of the calls. */
export class Semaphore {
  /** The free permits. It is negative while callers wait. */
  free: number;
  private readonly waiters: Set<() => void> = new Set();
  private readonly onFree: (() => void) | undefined;

  constructor(count: number, onFree?: () => void) {
    this.free = count;
    this.onFree = onFree;
  }

  /** The permit's `release` gives it back, or cancels the wait for it. Calling that again does nothing. */
  acquire(): Permit {
    let isReleased = false;
    let grant: () => void;
    const granted = new Promise<void>((resolve) => {
      grant = () => {
        permit.isGranted = true;
        resolve();
      };
    });
    const release = (): void => {
      if (isReleased) return;
      isReleased = true;
      this.free++;
      const [next] = this.waiters.has(grant) ? [grant] : this.waiters;
      if (next !== undefined && this.waiters.delete(next)) next();
      this.onFree?.();
    };
    const permit = { isGranted: false, granted, release };
    invariant(this.waiters.size === Math.max(-this.free, 0), "callers wait only while no permit is free");
    if (this.free-- > 0) grant!();
    else this.waiters.add(grant!);
    return permit;
  }
}

export interface Permit {
  isGranted: boolean;
  /** Also resolves if the wait is cancelled. */
  granted: Promise<void>;
  release: () => void;
}
