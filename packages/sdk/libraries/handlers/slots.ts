import { invariant } from "../../../primitives/invariant.ts";

/** A number of places, given out in the order asked. */
export class Slots {
  /** Below 0 while some wait. */
  free: number;
  private readonly line: Set<() => void> = new Set();
  private readonly onFree: (() => void) | undefined;

  constructor(count: number, onFree?: () => void) {
    this.free = count;
    this.onFree = onFree;
  }

  /** `release` gives up the slot, or the place in line, and may be repeated. */
  take(): Slot {
    let isReleased = false;
    let grant: () => void;
    const granted = new Promise<void>((resolve) => {
      grant = () => {
        slot.isGranted = true;
        resolve();
      };
    });
    const release = (): void => {
      if (isReleased) return;
      isReleased = true;
      this.free++;
      const [next] = this.line.has(grant) ? [grant] : this.line;
      if (next !== undefined && this.line.delete(next)) next();
      this.onFree?.();
    };
    const slot = { isGranted: false, granted, release };
    invariant(this.line.size === Math.max(-this.free, 0), "callers wait only while no permit is free");
    if (this.free-- > 0) grant!();
    else this.line.add(grant!);
    return slot;
  }
}

export interface Slot {
  isGranted: boolean;
  /** Also resolves when the place in line is given up. */
  granted: Promise<void>;
  release: () => void;
}
