/*
 * A block of places, in varints. For each batch in the log's order:
 *   first seq and time (each as the distance from the place before, or from 0), slots, segment, number, header bytes,
 *   body bytes, the count of its tenants, and their ids
 *
 * A block of batches leads back from a segment to its places, in varints: the number of its first batch, then each
 * batch's first seq as the distance from the one before, or from 0.
 */
import type { BatchId } from "../../log/batch.ts";
import { countWhile } from "../../primitives/bisect.ts";
import { listAt } from "../../primitives/list-at.ts";
import { ByteReader, ByteWriter } from "../../wire/bytes.ts";
import { keyOfSeq, seqOfKey } from "./store/keys.ts";
import type { IndexStore, Write } from "./store/store.ts";

const BLOCK_PLACES = 128;
const CACHED_BLOCKS = 512;
const SWEPT_BLOCKS = 256;

/** Where a stretch of seqs is stored, and when it was ordered. */
export interface Place extends BatchId {
  first: number;
  slots: number;
  time: number;
  headerBytes: number;
  bodyBytes: number;
  /** Whose frames it has. Their streams tell which of its records live. */
  tenants: number[];
}

/** Maps seqs to batches and to times, and batches to seqs. It has an entry a batch, not a record. */
export class Places {
  private readonly store: IndexStore;
  /** Those that the store does not have yet. */
  private readonly recent: Place[] = [];
  private readonly recentBySegment: Map<number, Place[]> = new Map();
  private frozen: number = 0;
  /** For the next flush. Blocks are encoded as they fill, since thousands of places at once would hold up requests. */
  private readonly writes: Write[] = [];
  /** The places of the blocks that are not full yet. */
  private readonly filling: Place[] = [];
  private readonly fillingBySegment: Map<number, Place[]> = new Map();
  /** Decoded blocks in the log's order, so that scattered reads find theirs without asking the store. */
  private readonly blocks: Place[][] = [];
  /** Reads mostly go on in the block where the last one ended. */
  private lastBlock: Place[] = [];
  private lastBatches: { segment: number; from: number; firsts: number[] } | undefined;

  constructor(store: IndexStore) {
    this.store = store;
  }

  get unflushed(): number {
    return this.recent.length - this.frozen;
  }

  add(place: Place): void {
    this.recent.push(place);
    listAt(this.recentBySegment, place.segment).push(place);
    if (this.filling.push(place) === BLOCK_PLACES) this.writes.push(placesBlock(this.filling.splice(0)));
    const ofSegment = listAt(this.fillingBySegment, place.segment);
    if (ofSegment.push(place) === BLOCK_PLACES) this.writes.push(batchesBlock(ofSegment.splice(0)));
  }

  /** `undefined` if the seq's segment was dropped and has left the index. */
  of(seq: number): Place | undefined {
    const place = this.from(seq);
    return place !== undefined && place.first <= seq ? place : undefined;
  }

  ofBatch({ segment, number }: BatchId): Place | undefined {
    const recent = this.recentBySegment.get(segment);
    if (recent !== undefined && number >= recent[0]!.number) return recent[number - recent[0]!.number];
    const find = (): number | undefined =>
      this.lastBatches?.segment === segment ? this.lastBatches.firsts[number - this.lastBatches.from] : undefined;
    if (find() === undefined) this.loadBatches(segment, number);
    const first = find();
    return first === undefined ? undefined : this.of(first);
  }

  /** The time of the first seq from this one on that has a place. */
  timeFrom(seq: number): number {
    return this.from(seq)?.time ?? Infinity;
  }

  /** The last seq up to `position` that was ordered before `time`. Log time never falls, so this can bisect. */
  lastBefore(time: number, position: number): number {
    return countWhile(position, (index) => this.timeFrom(index + 1) < time);
  }

  /** Starts a flush: returns the writes for all places so far. */
  freeze(): Write[] {
    this.frozen = this.recent.length;
    if (this.filling.length > 0) this.writes.push(placesBlock(this.filling.splice(0)));
    for (const places of this.fillingBySegment.values()) if (places.length > 0) this.writes.push(batchesBlock(places));
    this.fillingBySegment.clear();
    return this.writes.splice(0);
  }

  thaw(): void {
    this.recent.splice(0, this.frozen);
    this.recentBySegment.clear();
    this.frozen = 0;
    for (const place of this.recent) listAt(this.recentBySegment, place.segment).push(place);
  }

  /** The removals of some stored blocks that have only dropped segments, and where to go on from. Start with "". */
  findDropped(from: string, isDropped: (segment: number) => boolean): { writes: Write[]; next: string | undefined } {
    const writes: Write[] = [];
    let [next, left]: [string | undefined, number] = [undefined, SWEPT_BLOCKS];
    this.store.scan(from || "p", "r", (key, block) => {
      const segments = key.startsWith("q") ? [seqOfKey(key, 1)] : decodePlaces(block).map(({ segment }) => segment);
      if (segments.every(isDropped)) writes.push([key, undefined]);
      if (--left === 0) next = `${key}\0`;
      return left > 0;
    });
    return { writes, next };
  }

  /** The place that has the seq, or else the next one. */
  private from(seq: number): Place | undefined {
    const isRecent = this.recent.length > 0 && seq >= this.recent[0]!.first;
    if (!isRecent && !covers(this.lastBlock, seq)) this.lastBlock = this.load(seq);
    const places = isRecent || this.lastBlock.length === 0 ? this.recent : this.lastBlock;
    return places[countWhile(places.length, (index) => places[index]!.first + places[index]!.slots <= seq)];
  }

  private load(seq: number): Place[] {
    const { blocks } = this;
    const at = countWhile(blocks.length, (index) => endOf(blocks[index]!) <= seq);
    if (covers(blocks[at] ?? [], seq)) return blocks[at]!;
    let places: Place[] = [];
    this.store.scan(`p${keyOfSeq(seq)}`, "q", (_key, block) => !(places = decodePlaces(block)));
    if (!covers(places, seq)) return places;
    blocks.splice(at, 0, places);
    // The seq picks the one to go, which is as good as chance.
    if (blocks.length > CACHED_BLOCKS) blocks.splice(seq % blocks.length, 1);
    return places;
  }

  private loadBatches(segment: number, number: number): void {
    this.store.scan(batchesKey({ segment, number }), batchesKey({ segment: segment + 1, number: 0 }), (_key, block) => {
      const reader = new ByteReader(block);
      const [from, firsts] = [reader.varint(), [] as number[]];
      while (!reader.done) firsts.push((firsts.at(-1) ?? 0) + reader.varint());
      this.lastBatches = { segment, from, firsts };
      return false;
    });
  }
}

function batchesKey({ segment, number }: BatchId): string {
  return `q${keyOfSeq(segment)}${keyOfSeq(number)}`;
}

function placesBlock(places: Place[]): Write {
  return [`p${keyOfSeq(endOf(places) - 1)}`, encodePlaces(places)];
}

function batchesBlock(places: Place[]): Write {
  return [batchesKey(places.at(-1)!), encodeBatches(places)];
}

function endOf(places: Place[]): number {
  return places.at(-1)!.first + places.at(-1)!.slots;
}

function covers(places: Place[], seq: number): boolean {
  return places.length > 0 && seq >= places[0]!.first && seq < endOf(places);
}

function encodePlaces(places: Place[]): Uint8Array {
  const out = new ByteWriter(24 * places.length);
  let before = { first: 0, time: 0 };
  for (const place of places) {
    out.varint(place.first - before.first);
    out.varint(place.time - before.time);
    out.varint(place.slots);
    out.varint(place.segment);
    out.varint(place.number);
    out.varint(place.headerBytes);
    out.varint(place.bodyBytes);
    out.varint(place.tenants.length);
    for (const tenant of place.tenants) out.varint(tenant);
    before = place;
  }
  return out.view();
}

function decodePlaces(block: Uint8Array): Place[] {
  const reader = new ByteReader(block);
  const next = (): number => reader.varint();
  const places: Place[] = [];
  for (let first = 0, time = 0; !reader.done;) {
    first += next();
    time += next();
    const sizes = { slots: next(), segment: next(), number: next(), headerBytes: next(), bodyBytes: next() };
    places.push({ first, time, ...sizes, tenants: Array.from({ length: reader.count() }, next) });
  }
  return places;
}

function encodeBatches(places: Place[]): Uint8Array {
  const out = new ByteWriter(4 * places.length);
  out.varint(places[0]!.number);
  places.forEach(({ first }, at) => out.varint(first - (places[at - 1]?.first ?? 0)));
  return out.view();
}
