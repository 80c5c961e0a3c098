import type { PartitionState } from "../processor/state.ts";
import { storedTimers } from "./key-timers.ts";
import { compareTimers, type QueuedTimer, type SeriesOf, TimerQueue } from "./timer-queue.ts";
import { NO_PROGRESS, type TimeProgress, watermarkAt, watermarkOf } from "./watermark.ts";

/** The watermark and the timers of the partitions that keep one time: all of a worker's, or a single one. */
export class Timeline {
  readonly timers: TimerQueue;
  /** Ahead of `progress` during a silence. That part is not stored, but each partition's `fired` is. */
  watermark: number;
  private current: TimeProgress;
  /** Lowest cursor first. */
  private readonly partitions: { state: PartitionState; cursor: number }[];

  /** Reading resumes at the lowest cursor, so time resumes from what was stored with that one. */
  constructor(states: readonly PartitionState[], cursors: ReadonlyMap<number, number>, seriesOf: SeriesOf | undefined) {
    const partitions = states.map((state) => ({ state, cursor: cursors.get(state.index)! }));
    this.partitions = partitions.toSorted((a, b) => a.cursor - b.cursor);
    this.current = (this.partitions[0]?.state.mark as TimeProgress | undefined) ?? NO_PROGRESS;
    this.watermark = watermarkOf(this.current);
    this.timers = new TimerQueue(seriesOf);
    const stored = states.flatMap((state) => [...storedTimers(state)]);
    for (const timer of stored.toSorted(compareTimers)) this.timers.set(timer);
  }

  get progress(): TimeProgress {
    return this.current;
  }

  get due(): QueuedTimer | undefined {
    const { first } = this.timers;
    return first !== undefined && first.at <= this.watermark ? first : undefined;
  }

  moveTo(progress: TimeProgress): void {
    this.current = progress;
    this.watermark = Math.max(this.watermark, watermarkOf(progress));
  }

  /** No record but those already read has an earlier log time. */
  waitUntil(idleMs: number | undefined, logTime: number): void {
    this.watermark = Math.max(this.watermark, watermarkAt(idleMs, this.current, logTime));
  }

  /** Call as the cursors move to `seq`. A partition that was taken further on keeps the progress of its own cursor. */
  save(seq: number): void {
    for (const { state, cursor } of this.partitions) {
      if (cursor > seq) break;
      state.mark = this.current;
    }
  }
}
