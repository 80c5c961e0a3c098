import { Heap, type Placed } from "../../primitives/heap.ts";
import type { Work } from "./log-tenants.ts";
import type { PostingRange, PostingScan } from "./posting-scan.ts";
import type { TrimRules } from "./trims.ts";

/** What taking one posting from the heap costs. */
const TAKE_COST = 1 / 4;

/** The scan that found a posting. `name` is its tenant's, in a read across tenants. */
export interface Owner {
  scan: PostingScan;
  trims: TrimRules;
  name: string | undefined;
}

export interface OwnedRange extends PostingRange {
  owner: Owner;
  /** Its seq in the log's order. For an imported record that is its slot, while `seq` is the original one. */
  order: number;
}

interface SortedList extends Placed {
  ranges: OwnedRange[];
  next: number;
  /** The next range's `order`, negated in a backward read. */
  key: number;
}

/** The matches between two seqs, both exclusive. It merges tenants' sorted lists into the log's order, on demand. */
export class LogWindow {
  after: number;
  before: number;
  /** What it holds. */
  records: number = 0;
  bytes: number = 0;
  private readonly sign: number;
  private lists: Heap<SortedList> = new Heap(byKey);

  constructor(after: number, before: number, backward: boolean) {
    this.after = after;
    this.before = before;
    this.sign = backward ? -1 : 1;
  }

  /** The ranges must be in the order of the read. */
  add(ranges: OwnedRange[]): void {
    if (ranges.length > 0) this.lists.add({ ranges, next: 0, key: this.sign * ranges[0]!.order, place: 0 });
    for (const range of ranges) this.count(range, 1);
  }

  take(): OwnedRange | undefined {
    const list = this.lists.first;
    if (list === undefined) return undefined;
    const range = list.ranges[list.next++]!;
    this.lists.remove(list);
    if (list.next < list.ranges.length) {
      list.key = this.sign * list.ranges[list.next]!.order;
      this.lists.add(list);
    }
    this.count(range, -1);
    return range;
  }

  /** Moves the far end so that it holds only about this many records. It must hold more. */
  *narrow(records: number): Work<void> {
    const kept: OwnedRange[] = [];
    for (const rest = this.records - records; this.records > rest; yield TAKE_COST) kept.push(this.take()!);
    const end = this.take()?.order;
    if (end !== undefined) this[this.sign > 0 ? "before" : "after"] = end;
    this.lists = new Heap(byKey);
    this.records = this.bytes = 0;
    this.add(kept);
  }

  private count({ size, following }: PostingRange, sign: number): void {
    this.records += sign * (1 + (following?.length ?? 0));
    this.bytes += sign * (following === undefined ? size : following.reduce((sum, each) => sum + each, size));
  }
}

function byKey(a: SortedList, b: SortedList): number {
  return a.key - b.key;
}
