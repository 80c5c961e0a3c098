import { listAt } from "../../../primitives/list-at.ts";
import { shortList } from "../../../primitives/short-list.ts";
import { placedBy, type Placement } from "../../../wire/placement.ts";
import type { EncodedRecord } from "./outgoing.ts";

interface BookOrder<Frame> {
  book: string;
  by: Placement["by"];
  /** The latest unfinished frame for each key or tag that the book is placed by. Other records go under "". */
  latest: Map<string, Frame>;
  /** Frames that were unfinished when the book's `by` changed. Every later record must wait for them. */
  inherited: Frame[];
}

/**
 * Keeps appends in call order across producers. A frame must wait for earlier unfinished frames with records of the
 * same book, or if the book is placed by key or tag, of the same key or tag.
 *
 * Usually all frames go through one producer, whose numbers keep them in order. Their books are then only noted in
 * `unindexed`, which is cheap, and are indexed when a frame goes another way.
 */
export class CallOrder<Frame> {
  private readonly books: Map<string, BookOrder<Frame>> = new Map();
  private readonly indexed: Map<Frame, [BookOrder<Frame>, string][]> = new Map();
  /** Oldest first. These are frames of one producer, so they finish in this order too. */
  private readonly unindexed: Frame[] = shortList();
  /** For each of those entries, the book that it notes. A frame with several books has several entries. */
  private readonly unindexedBooks: string[] = shortList();
  private readonly stayInOrder: (frame: Frame, other: Frame) => boolean;
  private readonly follow: (frame: Frame, earlier: Frame) => void;

  /** `follow` makes a frame wait for an earlier one. `stayInOrder` says whether two frames need no such wait. */
  constructor(follow: (frame: Frame, earlier: Frame) => void, stayInOrder: (frame: Frame, other: Frame) => boolean) {
    this.stayInOrder = stayInOrder;
    this.follow = follow;
  }

  /** Notes that the record went into the frame, and calls `follow` for each other frame that must come first. */
  note(frame: Frame, record: EncodedRecord, placement: Placement | undefined): void {
    if (placement?.by === undefined && this.noteUnindexed(frame, record.book)) return;
    if (this.unindexed.length > 0) this.indexAll();
    this.index(frame, this.orderOf(record.book, placement?.by), (placement && placedBy(placement, record)) ?? "");
  }

  /** Forgets a frame, once it and all the frames that it waited for have been answered. */
  finish(frame: Frame): void {
    let count = 0;
    while (this.unindexed[count] === frame) count++;
    dropFirst(this.unindexed, count);
    dropFirst(this.unindexedBooks, count);
    if (this.indexed.size === 0) return;
    for (const [order, label] of this.indexed.get(frame) ?? []) {
      if (order.latest.get(label) === frame) order.latest.delete(label);
      if (order.latest.size === 0 && this.books.get(order.book) === order) this.books.delete(order.book);
    }
    this.indexed.delete(frame);
  }

  /** Returns false if the frame may have to wait for another, and so needs indexing. */
  private noteUnindexed(frame: Frame, book: string): boolean {
    const last = this.unindexed.at(-1);
    if (last !== frame) {
      if (!this.stayInOrder(frame, last ?? frame)) return false;
      if (this.indexed.size > 0)
        for (const other of this.indexed.keys()) if (!this.stayInOrder(frame, other)) return false;
    }
    this.unindexed.push(frame);
    this.unindexedBooks.push(book);
    return true;
  }

  private indexAll(): void {
    const books = this.unindexedBooks.splice(0);
    for (const [at, frame] of this.unindexed.splice(0).entries())
      this.index(frame, this.orderOf(books[at]!, undefined), "");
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

function dropFirst(list: unknown[], count: number): void {
  if (count === 1) list.shift();
  else if (count > 1) list.splice(0, count);
}
