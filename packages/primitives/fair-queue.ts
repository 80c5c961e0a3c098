import { Heap, type Placed } from "./heap.ts";

/** Weights are clamped to this range, so that no cost is lost in rounding. */
const MIN_WEIGHT = 1e-3;
const MAX_WEIGHT = 1e6;
/** Past this, the virtual clock is reset when the queue is next empty, before it loses precision. */
const CLOCK_RESTARTS_AT = 1e12;
const MAX_IDLE_FLOWS = 1024;
/** How many keys `take` skips before it gives up. */
const LOOK_AHEAD = 16;

interface Entry<Key, Item> {
  key: Key;
  item: Item;
  cost: number;
  weight: number | undefined;
  arrival: number;
  next: Entry<Key, Item> | undefined;
}

interface Flow<Key, Item> extends Placed {
  key: Key;
  weight: number;
  /** The flow's virtual time: it rises by the cost of each item served, divided by the weight. */
  served: number;
  /** The virtual finish time of its first item, as computed when the flow was put in the heap. */
  rank: number;
  first: Entry<Key, Item> | undefined;
  last: Entry<Key, Item> | undefined;
}

/**
 * A weighted fair queue. Each key's items leave in order, and busy keys share the total cost served in proportion to
 * their weights. An idle key earns no credit: it resumes at the virtual time of the key that was served last.
 */
export class FairQueue<Key, Item> {
  size: number = 0;
  /** The total cost of the items in the queue. */
  cost: number = 0;
  private readonly flows: Map<Key, Flow<Key, Item>> = new Map();
  /** The flows that have items, by virtual finish time. */
  private readonly heap: Heap<Flow<Key, Item>> = new Heap<Flow<Key, Item>>(byRank);
  /** The newest items, in order of arrival. They join their flows only when the queue has to choose between keys. */
  private firstUnsorted: Entry<Key, Item> | undefined;
  private lastUnsorted: Entry<Key, Item> | undefined;
  private clock: number = 0;
  private arrivals: number = 0;

  /** With no `weight`, a key keeps the one it has, which is at first 1. */
  push(key: Key, item: Item, cost: number, weight?: number): void {
    const entry = { key, item, cost, weight, arrival: this.arrivals++, next: undefined };
    if (this.lastUnsorted === undefined) this.firstUnsorted = entry;
    else this.lastUnsorted.next = entry;
    this.lastUnsorted = entry;
    this.size++;
    this.cost += cost;
  }

  has(key: Key): boolean {
    if (this.size === 0) return false;
    this.sort();
    return this.flows.get(key)?.first !== undefined;
  }

  /**
   * Removes the oldest item if it passes `mayGo`, and nothing has had to wait for its share. Its key is not charged. This
   * is much cheaper than `take`, and is for items so small that their order makes no difference.
   */
  takeUncontended(mayGo: (item: Item) => boolean): Item | undefined {
    if (this.heap.size > 0 || this.firstUnsorted === undefined || !mayGo(this.firstUnsorted.item)) return undefined;
    return this.shiftUnsorted().item;
  }

  /** Removes the next item. A key whose first item fails `mayGo` is skipped, and keeps its place. */
  take(mayGo?: (item: Item) => boolean): Item | undefined {
    this.sort();
    const passed: Flow<Key, Item>[] = [];
    let flow = this.pop();
    while (flow !== undefined && mayGo?.(flow.first!.item) === false)
      flow = passed.push(flow) < LOOK_AHEAD ? this.pop() : undefined;
    for (const each of passed) this.insert(each);
    return flow && this.serve(flow);
  }

  /** Adds a cost that was known only after an item was taken. */
  charge(key: Key, cost: number): void {
    this.sort();
    const flow = this.flows.get(key);
    if (flow !== undefined) flow.served += cost / flow.weight;
  }

  /** Removes the matching items without charging their keys, and returns them in order of arrival. */
  remove(isRemoved: (item: Item) => boolean): Item[] {
    this.sort();
    const removed: Entry<Key, Item>[] = [];
    const flows: Flow<Key, Item>[] = [];
    for (let flow = this.pop(); flow !== undefined; flow = this.pop()) flows.push(flow);
    this.size = this.cost = 0;
    for (const flow of flows) {
      let entry = flow.first;
      flow.first = flow.last = undefined;
      while (entry !== undefined) {
        const { next } = entry;
        entry.next = undefined;
        if (isRemoved(entry.item)) removed.push(entry);
        else if (this.append(flow, entry)) this.insert(flow);
        entry = next;
      }
    }
    return removed.sort((a, b) => a.arrival - b.arrival).map(({ item }) => item);
  }

  private sort(): void {
    while (this.firstUnsorted !== undefined) {
      const entry = this.shiftUnsorted();
      const flow = this.flows.get(entry.key) ?? this.addFlow(entry.key);
      if (entry.weight !== undefined) flow.weight = Math.min(Math.max(entry.weight, MIN_WEIGHT), MAX_WEIGHT);
      if (flow.first === undefined) flow.served = Math.max(flow.served, this.clock);
      if (this.append(flow, entry)) this.insert(flow);
    }
  }

  private shiftUnsorted(): Entry<Key, Item> {
    const entry = this.firstUnsorted!;
    this.firstUnsorted = entry.next;
    if (entry.next === undefined) this.lastUnsorted = undefined;
    entry.next = undefined;
    this.size--;
    this.cost -= entry.cost;
    return entry;
  }

  /** Adds an entry to the end of a flow, and returns whether it is the flow's only one. */
  private append(flow: Flow<Key, Item>, entry: Entry<Key, Item>): boolean {
    if (flow.last === undefined) flow.first = entry;
    else flow.last.next = entry;
    flow.last = entry;
    this.size++;
    this.cost += entry.cost;
    return flow.first === entry;
  }

  private serve(flow: Flow<Key, Item>): Item {
    const { item, cost, next } = flow.first!;
    // A dead entry in V8's old generation would keep every later item alive until a full garbage collection.
    flow.first!.next = undefined;
    this.clock = Math.max(this.clock, flow.served);
    flow.served = flow.rank;
    flow.first = next;
    if (next === undefined) flow.last = undefined;
    else this.insert(flow);
    this.cost -= cost;
    if (--this.size === 0 && this.clock > CLOCK_RESTARTS_AT) {
      this.flows.clear();
      this.clock = 0;
    }
    return item;
  }

  private addFlow(key: Key): Flow<Key, Item> {
    if (this.flows.size >= 2 * this.heap.size + MAX_IDLE_FLOWS)
      for (const idle of this.flows.values()) if (idle.first === undefined) this.flows.delete(idle.key);
    const flow = { key, weight: 1, served: 0, rank: 0, place: 0, first: undefined, last: undefined };
    this.flows.set(key, flow);
    return flow;
  }

  private insert(flow: Flow<Key, Item>): void {
    flow.rank = rankOf(flow);
    this.heap.add(flow);
  }

  /** Removes the first flow. One whose cost or weight changed in the heap is reinserted when it reaches the top. */
  private pop(): Flow<Key, Item> | undefined {
    for (let top = this.heap.first; top !== undefined; top = this.heap.first) {
      this.heap.remove(top);
      if (top.rank === rankOf(top)) return top;
      this.insert(top);
    }
    return undefined;
  }
}

function rankOf({ served, first, weight }: Flow<unknown, unknown>): number {
  return served + first!.cost / weight;
}

function byRank(a: Flow<unknown, unknown>, b: Flow<unknown, unknown>): number {
  return a.rank - b.rank || a.first!.arrival - b.first!.arrival;
}
