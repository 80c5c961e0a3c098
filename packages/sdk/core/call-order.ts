import { placedBy, type Placement } from "../../wire/placement.ts";
import type { EncodedRecord } from "./outgoing.ts";

interface BookOrder<Frame> {
  book: string;
  by: Placement["by"];
  /** The latest unfinished frame of each key or tag that the book is placed by; "" stands for none. */
  latest: Map<string, Frame>;
  /** Unfinished frames from when the book was placed in another way. Every later record follows them. */
  inherited: Frame[];
}

/** Knows which unfinished frames a record must follow: those of its book, or of its key or tag where placed by one. */
export class CallOrder<Frame> {
  private readonly books: Map<string, BookOrder<Frame>> = new Map();
  private readonly marks: Map<Frame, [BookOrder<Frame>, string][]> = new Map();
  private readonly follow: (frame: Frame, earlier: Frame) => void;

  constructor(follow: (frame: Frame, earlier: Frame) => void) {
    this.follow = follow;
  }

  /** Notes that the record went into the frame, and calls `follow` for each other frame that must come first. */
  note(frame: Frame, record: EncodedRecord, placement: Placement | undefined): void {
    const order = this.orderOf(record.book, placement?.by);
    const label = (placement && placedBy(placement, record)) ?? "";
    const latest = order.latest.get(label);
    if (latest === frame) return;
    for (const earlier of latest === undefined ? order.inherited : [latest]) {
      if (earlier !== frame) this.follow(frame, earlier);
    }
    order.latest.set(label, frame);
    const marks = this.marks.get(frame);
    if (marks === undefined) this.marks.set(frame, [[order, label]]);
    else marks.push([order, label]);
  }

  /** The frame, and all that it had to follow, has been answered. */
  finish(frame: Frame): void {
    for (const [order, label] of this.marks.get(frame) ?? []) {
      if (order.latest.get(label) === frame) order.latest.delete(label);
      if (order.latest.size === 0 && this.books.get(order.book) === order) this.books.delete(order.book);
    }
    this.marks.delete(frame);
  }

  private orderOf(book: string, by: Placement["by"]): BookOrder<Frame> {
    const known = this.books.get(book);
    if (known !== undefined && known.by === by) return known;
    const order = { book, by, latest: new Map<string, Frame>(), inherited: [...new Set(known?.latest.values())] };
    this.books.set(book, order);
    return order;
  }
}
