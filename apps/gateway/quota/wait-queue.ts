import { onAbort } from "../../../packages/primitives/abort.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";

/** The request at the front is asked again at least this often, since its quota may have been raised. */
export const RECHECK_MS: number = 50;

/** A request that waits for its tenant's quota. */
export interface Waiter {
  /** How much longer it must wait. Asked only at the front of the queue. 0 lets it through, and a throw refuses it. */
  waitMs(): number;
  /** Called if it leaves the queue without having been let through. */
  withdraw?(): void;
}

type Settle = (error?: unknown) => void;

/** Lets requests through in the order in which they came. */
export class WaitQueue<Item extends Waiter> {
  private readonly waiting: Map<Item, Settle> = new Map();
  /** The pause after each request that is let through. For requests whose cost is known only afterwards. */
  private readonly gapMs: number;
  private timer: NodeJS.Timeout | undefined;

  constructor(gapMs: number = 0) {
    this.gapMs = gapMs;
  }

  get isEmpty(): boolean {
    return this.waiting.size === 0;
  }

  join(item: Item, signal: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      const leave = (): void => {
        settle(new WeftlogError("unavailable", "the request was ended while it waited for its tenant's quota"));
      };
      const settle: Settle = (error) => {
        this.waiting.delete(item);
        stopListening();
        if (error === undefined) return resolve();
        item.withdraw?.();
        reject(error as Error);
      };
      // Many requests of one connection share a signal, and an event target is slow with many listeners.
      const stopListening = onAbort(signal.aborted ? undefined : signal, leave);
      if (signal.aborted) return leave();
      this.waiting.set(item, settle);
      if (this.waiting.size === 1) this.advance();
    });
  }

  /** Lets through those that are ready. Call it when the first may be ready sooner than it said. */
  advance(): void {
    clearTimeout(this.timer);
    for (const [item, settle] of this.waiting) {
      try {
        const waitMs = item.waitMs();
        if (waitMs > 0) return this.advanceIn(waitMs);
        settle();
        if (this.gapMs > 0) return this.advanceIn(this.gapMs);
      } catch (error) {
        settle(error);
      }
    }
  }

  fail(error: () => WeftlogError): void {
    clearTimeout(this.timer);
    for (const settle of this.waiting.values()) settle(error());
  }

  private advanceIn(ms: number): void {
    this.timer = setTimeout(() => this.advance(), Math.min(Math.ceil(ms), RECHECK_MS));
  }
}
