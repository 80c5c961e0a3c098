import { listAt } from "../../../primitives/list-at.ts";
import { placedBy, type Placement } from "../../../wire/placement.ts";
import type { EncodedRecord } from "./outgoing.ts";

interface BookOrder<Frame> {
  book: string;
  by: Placement["by"];
  /** The latest unfinished frame of each key or tag that the book is placed by; "" stands for none. */
  latest: Map<string, Frame>;
  /** Unfinished frames from when the book was placed in another way. Every later record follows them. */
  inherited: Frame[];
}

/**
 * Knows which unfinished frames a record must follow: those of its book, or of its key or tag where placed by one. While
 * all frames are in one line there is nothing to follow, so their books are only listed until a frame leaves that line.
 */
export class CallOrder<Frame> {
  private readonly books: Map<string, BookOrder<Frame>> = new Map();
  private readonly indexed: Map<Frame, [BookOrder<Frame>, string][]> = new Map();
  private readonly unindexed: Map<Frame, string[]> = new Map();
  /** The frame that was listed last, for as long as nothing has been marked since. */
  private lastUnindexed: { frame: Frame; books: string[] } | undefined;
  private readonly stayInOrder: (frame: Frame, other: Frame) => boolean;
  private readonly follow: (frame: Frame, earlier: Frame) => void;

  /** `inLine` says whether two frames keep their order by themselves. */
  constructor(follow: (frame: Frame, earlier: Frame) => void, stayInOrder: (frame: Frame, other: Frame) => boolean) {
    this.stayInOrder = stayInOrder;
    this.follow = follow;
  }

  /** Notes that the record went into the frame, and calls `follow` for each other frame that must come first. */
  note(frame: Frame, record: EncodedRecord, placement: Placement | undefined): void {
    const list = placement?.by === undefined ? this.unindexedBooksOf(frame) : undefined;
    if (list !== undefined) return void list.push(record.book);
    if (this.unindexed.size > 0) this.indexAll();
    this.index(frame, this.orderOf(record.book, placement?.by), (placement && placedBy(placement, record)) ?? "");
  }

  /** The frame, and all that it had to follow, has been answered. */
  finish(frame: Frame): void {
    for (const [order, label] of this.indexed.get(frame) ?? []) {
      if (order.latest.get(label) === frame) order.latest.delete(label);
      if (order.latest.size === 0 && this.books.get(order.book) === order) this.books.delete(order.book);
    }
    this.indexed.delete(frame);
    this.unindexed.delete(frame);
    if (this.lastUnindexed?.frame === frame) this.lastUnindexed = undefined;
  }

  private unindexedBooksOf(frame: Frame): string[] | undefined {
    if (this.lastUnindexed?.frame === frame) return this.lastUnindexed.books;
    if (!this.stayInOrder(frame, frame)) return undefined;
    for (const other of this.indexed.keys()) if (!this.stayInOrder(frame, other)) return undefined;
    const [first = frame] = this.unindexed.keys();
    if (!this.stayInOrder(frame, first)) return undefined;
    this.lastUnindexed = { frame, books: listAt(this.unindexed, frame) };
    return this.lastUnindexed.books;
  }

  private indexAll(): void {
    for (const [frame, books] of this.unindexed)
      for (const book of books) this.index(frame, this.orderOf(book, undefined), "");
    this.unindexed.clear();
    this.lastUnindexed = undefined;
  }

  private index(frame: Frame, order: BookOrder<Frame>, label: string): void {
    const latest = order.latest.get(label);
    if (latest === frame) return;
    for (const earlier of latest === undefined ? order.inherited : [latest]) {
      if (earlier !== frame) this.follow(frame, earlier);
    }
    order.latest.set(label, frame);
    listAt(this.indexed, frame).push([order, label]);
  }

  private orderOf(book: string, by: Placement["by"]): BookOrder<Frame> {
    const known = this.books.get(book);
    if (known !== undefined && known.by === by) return known;
    const order = { book, by, latest: new Map<string, Frame>(), inherited: [...new Set(known?.latest.values())] };
    this.books.set(book, order);
    return order;
  }
}
