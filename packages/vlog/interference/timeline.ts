const RESOLUTION_MS = 1;
const MAX_POINTS = 2048;

/** How long one tenant had been served in all, as a function of time: points, joined by straight lines. */
export class Timeline {
  private times: number[] = [];
  private totals: number[] = [];
  private total: number = 0;

  /** It was served for `ms`, spread evenly between two times. */
  add(fromMs: number, toMs: number, ms: number): void {
    if (fromMs > (this.times.at(-1) ?? -Infinity)) this.mark(fromMs);
    this.total += ms;
    this.mark(toMs);
  }

  servedSince(sinceMs: number): number {
    const { times, totals } = this;
    let [low, high] = [0, times.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (times[middle]! <= sinceMs) low = middle + 1;
      else high = middle;
    }
    if (low === times.length) return 0;
    if (low === 0) return this.total - totals[0]!;
    const part = (sinceMs - times[low - 1]!) / (times[low]! - times[low - 1]!);
    return this.total - totals[low - 1]! - part * (totals[low]! - totals[low - 1]!);
  }

  private mark(atMs: number): void {
    const isClose = atMs - (this.times.at(-2) ?? -Infinity) < RESOLUTION_MS;
    const index = this.times.length - (isClose ? 1 : 0);
    this.times[index] = atMs;
    this.totals[index] = this.total;
    if (index < MAX_POINTS) return;
    // The past grows coarser and is not dropped, so a wait of any length can be answered.
    const isKept = (_: number, each: number): boolean => each % 2 === 0 || each > MAX_POINTS / 2;
    this.times = this.times.filter(isKept);
    this.totals = this.totals.filter(isKept);
  }
}
