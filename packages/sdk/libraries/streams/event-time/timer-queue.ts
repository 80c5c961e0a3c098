/** The timers of some partitions in the order in which they fire. An index in memory, rebuilt from the state. */
import { countWhile } from "../../../../primitives/bisect.ts";
import { Heap, type Placed } from "../../../../primitives/heap.ts";

export interface QueuedTimer {
  readonly partition: number;
  readonly key: string;
  readonly name: string;
  readonly at: number;
}

type HeapTimer = QueuedTimer & Placed;

/** Gives the series of a timer from its name. Each series of a key can be searched by time. */
export type SeriesOf = (name: string) => string;

/** A key holds no control character, so the first U+0000 in an id ends the key. */
export function timerId(key: string, name: string): string {
  return `${key}\0${name}`;
}

export function splitTimerId(id: string): { key: string; name: string } {
  const end = id.indexOf("\0");
  return { key: id.slice(0, end), name: id.slice(end + 1) };
}

/** A total order, so that the order of firing does not depend on the order of setting. */
export function compareTimers(a: QueuedTimer, b: QueuedTimer): number {
  if (a.at !== b.at) return a.at - b.at;
  if (a.key !== b.key) return a.key < b.key ? -1 : 1;
  return a.name < b.name ? -1 : a.name > b.name ? 1 : 0;
}

export class TimerQueue {
  private readonly heap: Heap<HeapTimer> = new Heap<HeapTimer>(compareTimers);
  private readonly byId = new Map<string, HeapTimer>();
  private readonly seriesById = new Map<string, TimerSeries>();
  private readonly seriesOf: SeriesOf | undefined;

  constructor(seriesOf?: SeriesOf) {
    this.seriesOf = seriesOf;
  }

  get first(): QueuedTimer | undefined {
    return this.heap.first;
  }

  /** Replaces the key's timer of that name. */
  set({ partition, key, name, at }: QueuedTimer): void {
    const id = timerId(key, name);
    const old = this.byId.get(id);
    if (old?.at === at) return;
    if (old !== undefined) this.unlink(old);
    const entry = { partition, key, name, at, place: 0 };
    this.byId.set(id, entry);
    this.heap.add(entry);
    if (this.seriesOf === undefined) return;
    const seriesId = timerId(key, this.seriesOf(name));
    const series = this.seriesById.get(seriesId);
    if (series === undefined) this.seriesById.set(seriesId, new TimerSeries(entry));
    else series.add(entry);
  }

  delete(key: string, name: string): void {
    const id = timerId(key, name);
    const entry = this.byId.get(id);
    if (entry === undefined) return;
    this.byId.delete(id);
    this.unlink(entry);
  }

  /** The timers of a key's series in order, from the first that is set for `at` or later, while they pass `test`. */
  range(key: string, series: string, at: number, test: (timer: QueuedTimer) => boolean): QueuedTimer[] {
    return this.seriesById.get(timerId(key, series))?.range(at, test) ?? [];
  }

  private unlink(entry: HeapTimer): void {
    this.heap.remove(entry);
    if (this.seriesOf === undefined) return;
    const seriesId = timerId(entry.key, this.seriesOf(entry.name));
    const series = this.seriesById.get(seriesId)!;
    series.remove(entry);
    if (series.isEmpty) this.seriesById.delete(seriesId);
  }
}

/** A sorted list of timers. Most are added near its end and removed from its start, and both are cheap. */
class TimerSeries {
  private timers: QueuedTimer[];
  private start = 0;

  constructor(first: QueuedTimer) {
    this.timers = [first];
  }

  get isEmpty(): boolean {
    return this.start === this.timers.length;
  }

  add(timer: QueuedTimer): void {
    this.timers.splice(this.placeOf(timer), 0, timer);
  }

  remove(timer: QueuedTimer): void {
    if (this.timers[this.start] === timer) this.start++;
    else this.timers.splice(this.placeOf(timer), 1);
    if (2 * this.start < this.timers.length) return;
    this.timers = this.timers.slice(this.start);
    this.start = 0;
  }

  range(at: number, test: (timer: QueuedTimer) => boolean): QueuedTimer[] {
    const from = this.placeOf({ partition: 0, key: "", name: "", at });
    let to = from;
    while (to < this.timers.length && test(this.timers[to]!)) to++;
    return this.timers.slice(from, to);
  }

  private placeOf(timer: QueuedTimer): number {
    const { timers, start } = this;
    return start + countWhile(timers.length - start, (at) => compareTimers(timers[start + at]!, timer) < 0);
  }
}
