import type { Host } from "../../../packages/log/ports.ts";

/** While the wall clock is behind, log time runs at this share of real time, so that the two meet again. */
const SLOW_RATE = 0.9;

/** Gives the time for entries. It follows the wall clock, but never falls and never stands still. */
export class LogClock {
  private readonly host: Host;
  private anchorTime: number = 0;
  private anchorMs: number;

  constructor(host: Host) {
    this.host = host;
    this.anchorMs = host.monotonicMs();
  }

  /** `last` is the time of the last entry, whoever wrote it. */
  next(last: number): number {
    const nowMs = this.host.monotonicMs();
    const slow = this.anchorTime + SLOW_RATE * (nowMs - this.anchorMs);
    const wall = this.host.wallMs();
    // Without a new anchor at each step of the wall clock, rounding could let log time creep ahead of it.
    if (wall >= last || last > slow) [this.anchorTime, this.anchorMs] = [Math.max(wall, last), nowMs];
    return wall >= last ? wall : Math.max(last, Math.floor(slow));
  }
}
