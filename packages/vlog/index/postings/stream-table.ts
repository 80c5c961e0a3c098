import { randomInt } from "node:crypto";
import { NO_ROW } from "./paged-rows.ts";
import { inSlices, sortedByKey } from "./sliced-sort.ts";

/** The cells of a slot. A free slot has no last range. */
const BOOK = 0;
const TAG = 1;
const LAST_RANGE = 2;
const SLOT_CELLS = 3;

const FIRST_SLOTS = 4;
const MOST_LOAD = 0.75;
/** Keeps a tenant from choosing books and tags that collide. Nothing that the index gives out depends on it. */
const HASH_SEED = randomInt(2 ** 30);

/**
 * One tenant's streams in a memtable, each with its last range. With many tenants or tags, most postings start a
 * stream. So a stream is only a slot of a hash table, and has no object or string of its own.
 */
export class StreamTable {
  count: number = 0;
  private cells: Uint32Array = new Uint32Array(FIRST_SLOTS * SLOT_CELLS);
  private slots: number = FIRST_SLOTS;

  /** The slot that has the stream, or the free one where it belongs. It is valid until the table grows. */
  slotOf(book: number, tag: number): number {
    const { cells } = this;
    const mask = this.slots - 1;
    for (let slot = mix(mix(HASH_SEED ^ book) ^ tag) & mask; ; slot = (slot + 1) & mask) {
      const at = slot * SLOT_CELLS;
      if (cells[at + LAST_RANGE] === NO_ROW || (cells[at + TAG] === tag && cells[at + BOOK] === book)) return slot;
    }
  }

  bookAt(slot: number): number {
    return this.cells[slot * SLOT_CELLS + BOOK]!;
  }

  tagAt(slot: number): number {
    return this.cells[slot * SLOT_CELLS + TAG]!;
  }

  lastRangeAt(slot: number): number {
    return this.cells[slot * SLOT_CELLS + LAST_RANGE]!;
  }

  /** Call `reserve` before the slot is looked up. */
  set(slot: number, book: number, tag: number, lastRange: number): void {
    const { cells } = this;
    const at = slot * SLOT_CELLS;
    if (cells[at + LAST_RANGE] === NO_ROW) this.count++;
    cells[at + BOOK] = book;
    cells[at + TAG] = tag;
    cells[at + LAST_RANGE] = lastRange;
  }

  /** Makes room for this many more streams. */
  reserve(streams: number): void {
    if (this.count + streams > MOST_LOAD * this.slots) this.grow(this.count + streams);
  }

  *takenSlots(): Generator<number, void> {
    for (let slot = 0; slot < this.slots; slot++) if (this.lastRangeAt(slot) !== NO_ROW) yield slot;
  }

  /** Returns the taken slots in the order of their streams' keys. It pauses after each slice of the work. */
  *sortedSlots(tagRanks: Uint32Array): Generator<undefined, Uint32Array> {
    const taken = new Uint32Array(this.count);
    let count = 0;
    yield* inSlices(this.slots, (start, end) => {
      for (let slot = start; slot < end; slot++) if (this.lastRangeAt(slot) !== NO_ROW) taken[count++] = slot;
    });
    const byTag = yield* sortedByKey(taken, (slot) => tagRanks[this.tagAt(slot)]!);
    return yield* sortedByKey(byTag, (slot) => this.bookAt(slot));
  }

  private grow(streams: number): void {
    const old = this.cells;
    while (streams > MOST_LOAD * this.slots) this.slots *= 2;
    this.cells = new Uint32Array(this.slots * SLOT_CELLS);
    this.count = 0;
    for (let at = 0; at < old.length; at += SLOT_CELLS) {
      const book = old[at + BOOK]!;
      const tag = old[at + TAG]!;
      if (old[at + LAST_RANGE] !== NO_ROW) this.set(this.slotOf(book, tag), book, tag, old[at + LAST_RANGE]!);
    }
  }
}

function mix(value: number): number {
  const once = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  const twice = Math.imul(once ^ (once >>> 13), 0xc2b2ae35);
  return twice ^ (twice >>> 16);
}
