import { invariant } from "../../../primitives/invariant.ts";

/** A number of places, given out in the order asked. */
export class Semaphore {
  /** Below 0 while some wait. */
  free: number;
  private readonly waiters: Set<() => void> = new Set();
  private readonly onFree: (() => void) | undefined;

  constructor(count: number, onFree?: () => void) {
    this.free = count;
    this.onFree = onFree;
  }

  /** `release` gives up the slot, or the place in line, and may be repeated. */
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
  /** Also resolves when the place in line is given up. */
  granted: Promise<void>;
  release: () => void;
}
