import type { PartitionState } from "../../membership/partition-state.ts";
import { storedTimers } from "./key-timers.ts";
import { compareTimers, type QueuedTimer, type SeriesOf, TimerQueue } from "./timer-queue.ts";
import { NO_PROGRESS, silenceReaches, type TimeProgress, watermarkAt, watermarkOf } from "./watermark.ts";

/** A watermark and its timers. It covers all of a worker's partitions, or one with `watermark: "partition"`. */
export class EventClock {
  readonly timers: TimerQueue;
  progress: TimeProgress;
  /** Runs ahead of `progress` during a silence. That lead is not stored, but each partition's `fired` is. */
  watermark: number;
  /** Lowest cursor first. */
  private readonly partitions: { state: PartitionState; cursor: number }[];

  /** Reading resumes at the lowest cursor, so event time resumes from the progress that was stored with that one. */
  constructor(states: readonly PartitionState[], cursors: ReadonlyMap<number, number>, seriesOf: SeriesOf | undefined) {
    const partitions = states.map((state) => ({ state, cursor: cursors.get(state.index)! }));
    this.partitions = partitions.toSorted((a, b) => a.cursor - b.cursor);
    this.progress = (this.partitions[0]?.state.mark as TimeProgress | undefined) ?? NO_PROGRESS;
    this.watermark = watermarkOf(this.progress);
    this.timers = new TimerQueue(seriesOf);
    const stored = states.flatMap((state) => [...storedTimers(state)]);
    for (const timer of stored.toSorted(compareTimers)) this.timers.set(timer);
  }

  get due(): QueuedTimer | undefined {
    const { first } = this.timers;
    return first !== undefined && first.at <= this.watermark ? first : undefined;
  }

  /** The log time at which its first timer fires if no record comes. */
  dueAtMs(idleMs: number | undefined): number {
    const { first } = this.timers;
    return first === undefined ? Infinity : this.due ? 0 : silenceReaches(idleMs, this.progress, first.at);
  }

  moveTo(progress: TimeProgress): void {
    this.progress = progress;
    this.watermark = Math.max(this.watermark, watermarkOf(progress));
  }

  /** Advances the watermark in a silence. Every record before `logTime` must have been read. */
  waitUntil(idleMs: number | undefined, logTime: number): void {
    this.watermark = Math.max(this.watermark, watermarkAt(idleMs, this.progress, logTime));
  }

  /** Marks the progress for a commit at `seq`. A partition whose cursor is further on keeps its own. */
  save(seq: number): void {
    for (const { state, cursor } of this.partitions) {
      if (cursor > seq) break;
      state.mark = this.progress;
    }
  }
}
