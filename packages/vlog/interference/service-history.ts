import { countWhile } from "../../primitives/bisect.ts";

const RESOLUTION_MS = 1;
const MAX_POINTS = 2048;

/** The total time for which one tenant has been served, as a piecewise linear function of time. */
export class ServiceHistory {
  private times: number[] = [];
  private totals: number[] = [];
  private total: number = 0;

  /** Adds `ms` of service, spread evenly between two times. */
  add(fromMs: number, toMs: number, ms: number): void {
    if (fromMs > (this.times.at(-1) ?? -Infinity)) this.mark(fromMs);
    this.total += ms;
    this.mark(toMs);
  }

  servedSince(sinceMs: number): number {
    const { times, totals } = this;
    const next = countWhile(times.length, (index) => times[index]! <= sinceMs);
    if (next === times.length) return 0;
    if (next === 0) return this.total - totals[0]!;
    const part = (sinceMs - times[next - 1]!) / (times[next]! - times[next - 1]!);
    return this.total - totals[next - 1]! - part * (totals[next]! - totals[next - 1]!);
  }

  private mark(atMs: number): void {
    const isClose = atMs === this.times.at(-1) || atMs - (this.times.at(-2) ?? -Infinity) < RESOLUTION_MS;
    const index = this.times.length - (isClose ? 1 : 0);
    this.times[index] = atMs;
    this.totals[index] = this.total;
    if (index < MAX_POINTS) return;
    // Old points are thinned and not dropped, so that a wait of any length can be answered.
    const isKept = (_: number, each: number): boolean => each % 2 === 0 || each > MAX_POINTS / 2;
    this.times = this.times.filter(isKept);
    this.totals = this.totals.filter(isKept);
  }
}
