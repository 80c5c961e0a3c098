import { TICK_MS } from "./ports.ts";

const IDLE_TICK_MS = 8 * TICK_MS;
/** After this many ticks with no work, the timer slows to `IDLE_TICK_MS`. */
const QUIET_TICKS = 4;

/**
 * One timer for the ticks of several roles. Waking up is most of what an idle process costs, so with `slowsWhenIdle` it
 * ticks less often while its roles have no work. That is only for a process whose heartbeats no other process awaits.
 */
export class Ticker {
  private readonly slowsWhenIdle: boolean;
  private readonly ticks: Set<() => void> = new Set();
  private timer: NodeJS.Timeout | undefined;
  private quietTicks: number = 0;

  constructor(slowsWhenIdle: boolean) {
    this.slowsWhenIdle = slowsWhenIdle;
  }

  /** Returns a function that removes it. */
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
      if (this.slowsWhenIdle && ++this.quietTicks === QUIET_TICKS) this.tickEvery(IDLE_TICK_MS);
      // Timers fire before sockets are read. `setImmediate` lets a tick see the heartbeats that came during a stall.
      for (const tick of this.ticks) setImmediate(tick);
    }, ms);
  }
}
