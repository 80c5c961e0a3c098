/*
 * A block of places: for each batch in the log's order, varints:
 *   first seq and time (each as the distance from the place before, or from 0), slots, segment, number, body bytes
 */
import { LRUCache } from "lru-cache";
import type { BatchId } from "../../log/batch.ts";
import { ByteReader, ByteWriter } from "../../wire/bytes.ts";
import { countWhile } from "./bisect.ts";
import { keyOfSeq } from "./keys.ts";
import type { IndexStore, Write } from "./store.ts";

const BLOCK_PLACES = 128;
const CACHED_BLOCKS = 512;

/** Where a stretch of seqs is stored, and when it was ordered. */
export interface Place extends BatchId {
  first: number;
  slots: number;
  time: number;
  bodyBytes: number;
}

/** Maps seqs to batches and to times. It has an entry a batch, not a record. */
export class Places {
  private readonly store: IndexStore;
  /** Those that the store does not have yet. */
  private readonly recent: Place[] = [];
  private frozen: number = 0;
  private readonly blocks: LRUCache<string, Place[]> = new LRUCache({ max: CACHED_BLOCKS });
  /** Reads mostly go on in the block where the last one ended. */
  private lastBlock: Place[] = [];

  constructor(store: IndexStore) {
    this.store = store;
  }

  get unflushed(): number {
    return this.recent.length - this.frozen;
  }

  add(place: Place): void {
    this.recent.push(place);
  }

  /** `seq` must have been given out. */
  of(seq: number): Place {
    if (!covers(this.recent, seq) && !covers(this.lastBlock, seq)) this.lastBlock = this.load(seq);
    const places = covers(this.recent, seq) ? this.recent : this.lastBlock;
    return places[countWhile(places.length, (index) => places[index]!.first <= seq) - 1]!;
  }

  /** The last seq up to `position` that was ordered before `time`. Log time never falls, so this can bisect. */
  lastBefore(time: number, position: number): number {
    return countWhile(position, (index) => this.of(index + 1).time < time);
  }

  /** Starts a flush: returns the writes for all places so far. */
  freeze(): Write[] {
    const writes: Write[] = [];
    this.frozen = this.recent.length;
    for (let start = 0; start < this.frozen; start += BLOCK_PLACES) {
      const places = this.recent.slice(start, start + BLOCK_PLACES);
      writes.push([`p${keyOfSeq(endOf(places) - 1)}`, encode(places)]);
    }
    return writes;
  }

  thaw(): void {
    this.recent.splice(0, this.frozen);
    this.frozen = 0;
  }

  private load(seq: number): Place[] {
    let places: Place[] = [];
    this.store.scan(`p${keyOfSeq(seq)}`, "q", (key, block) => {
      places = this.blocks.get(key) ?? decode(block);
      this.blocks.set(key, places);
      return false;
    });
    if (!covers(places, seq)) throw new Error(`the index has no place for seq ${seq}. Remove it, and it is rebuilt.`);
    return places;
  }
}

function endOf(places: Place[]): number {
  return places.at(-1)!.first + places.at(-1)!.slots;
}

function covers(places: Place[], seq: number): boolean {
  return places.length > 0 && seq >= places[0]!.first && seq < endOf(places);
}

function encode(places: Place[]): Uint8Array {
  const out = new ByteWriter(16 * places.length);
  let before = { first: 0, time: 0 };
  for (const place of places) {
    const { first, time, slots, segment, number, bodyBytes } = place;
    for (const value of [first - before.first, time - before.time, slots, segment, number, bodyBytes])
      out.varint(value);
    before = place;
  }
  return out.view();
}

function decode(block: Uint8Array): Place[] {
  const reader = new ByteReader(block);
  const next = (): number => reader.varint();
  const places: Place[] = [];
  for (let first = 0, time = 0; !reader.done;) {
    first += next();
    time += next();
    places.push({ first, time, slots: next(), segment: next(), number: next(), bodyBytes: next() });
  }
  return places;
}
