/** The timers of some partitions in the order in which they fire. An index in memory, rebuilt from the state. */
import { countWhile } from "../../../../primitives/bisect.ts";
import { Heap, type Placed } from "../../../../primitives/heap.ts";

export interface QueuedTimer {
  readonly partition: number;
  readonly key: string;
  readonly name: string;
  readonly at: number;
}

type Entry = QueuedTimer & Placed;

/** Sorts a key's timers into lanes, each of which can be searched by time. */
export type LaneOf = (name: string) => string;

/** A key holds no control character, so the first one ends it. */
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
  private readonly heap: Heap<Entry> = new Heap<Entry>(compareTimers);
  private readonly byId = new Map<string, Entry>();
  private readonly lanes = new Map<string, Lane>();
  private readonly laneOf: LaneOf | undefined;

  constructor(laneOf?: LaneOf) {
    this.laneOf = laneOf;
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
    if (this.laneOf === undefined) return;
    const laneId = timerId(key, this.laneOf(name));
    const lane = this.lanes.get(laneId);
    if (lane === undefined) this.lanes.set(laneId, new Lane(entry));
    else lane.add(entry);
  }

  delete(key: string, name: string): void {
    const id = timerId(key, name);
    const entry = this.byId.get(id);
    if (entry === undefined) return;
    this.byId.delete(id);
    this.unlink(entry);
  }

  /** The timers of a key's lane in order, from the first that is set for `at` or later, while they pass the test. */
  range(key: string, lane: string, at: number, test: (timer: QueuedTimer) => boolean): QueuedTimer[] {
    return this.lanes.get(timerId(key, lane))?.range(at, test) ?? [];
  }

  private unlink(entry: Entry): void {
    this.heap.remove(entry);
    if (this.laneOf === undefined) return;
    const laneId = timerId(entry.key, this.laneOf(entry.name));
    const lane = this.lanes.get(laneId)!;
    lane.remove(entry);
    if (lane.isEmpty) this.lanes.delete(laneId);
  }
}

/** A sorted list. Timers come near its end and fire from its start, and neither moves the rest. */
class Lane {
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
