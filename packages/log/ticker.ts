import { TICK_MS } from "./ports.ts";

const RESTING_TICK_MS = 8 * TICK_MS;
/** So many ticks with no work come before a rest. */
const QUIET_TICKS = 4;

/**
 * One timer for the ticks of several roles. Waking up is most of what an idle process costs, so where no other process
 * waits for its heartbeats, it may tick less often while its roles have no work.
 */
export class Ticker {
  private readonly mayRest: boolean;
  private readonly ticks: Set<() => void> = new Set();
  private timer: NodeJS.Timeout | undefined;
  private quietTicks: number = 0;

  constructor(mayRest: boolean) {
    this.mayRest = mayRest;
  }

  /** Returns the way to remove it. */
  add(tick: () => void): () => void {
    this.ticks.add(tick);
    this.quietTicks = 0;
    this.tickEvery(TICK_MS);
    return () => {
      this.ticks.delete(tick);
      if (this.ticks.size === 0) clearInterval(this.timer);
    };
  }

  sawWork(): void {
    if (this.quietTicks >= QUIET_TICKS && this.ticks.size > 0) this.tickEvery(TICK_MS);
    this.quietTicks = 0;
  }

  private tickEvery(ms: number): void {
    clearInterval(this.timer);
    this.timer = setInterval(() => {
      if (this.mayRest && ++this.quietTicks === QUIET_TICKS) this.tickEvery(RESTING_TICK_MS);
      // Timers fire before sockets are read. After a stall, a tick must see the heartbeats that came meanwhile.
      for (const tick of this.ticks) setImmediate(tick);
    }, ms);
  }
}
