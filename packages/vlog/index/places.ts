/*
 * A place says which batch holds a range of seqs. Places are stored in blocks of varints. For each batch, in the log's
 * order: first seq and time (each as the difference from the place before, or from 0), slots, segment, number, header
 * bytes, body bytes, the count of its tenants, and their ids.
 *
 * A block of batches maps a segment's batches back to their places. It holds, as varints, the number of its first
 * batch, and then each batch's first seq as the difference from the one before, or from 0.
 */
import type { BatchId } from "../../log/batch.ts";
import { countWhile } from "../../primitives/bisect.ts";
import { invariant } from "../../primitives/invariant.ts";
import { listAt } from "../../primitives/list-at.ts";
import { ByteReader, ByteWriter } from "../../wire/bytes.ts";
import { keyOfSeq, seqOfKey } from "./store/keys.ts";
import { firstRow, type IndexStore, type RowWrite } from "./store/store.ts";

const BLOCK_PLACES = 128;
const CACHED_BLOCKS = 512;
const SWEPT_BLOCKS = 256;

/** Where a range of seqs is stored, and when it was ordered. */
export interface Place extends BatchId {
  first: number;
  slots: number;
  time: number;
  headerBytes: number;
  bodyBytes: number;
  /** The tenants that have frames in the batch. Their postings tell which of its records are live. */
  tenants: number[];
}

/** Maps seqs to batches and to times, and batches to seqs. It has one entry for each batch, not for each record. */
export class Places {
  private readonly store: IndexStore;
  /** The places that are not in the store yet. The first `frozen` of them are being flushed. */
  private readonly recent: Place[] = [];
  private readonly recentBySegment: Map<number, Place[]> = new Map();
  private frozen: number = 0;
  /** The blocks for the next flush. Each is encoded as it fills, since encoding all at once would block requests. */
  private readonly writes: RowWrite[] = [];
  /** The places of the blocks that are not full yet. */
  private readonly filling: Place[] = [];
  private readonly fillingBySegment: Map<number, Place[]> = new Map();
  /** A cache of decoded blocks, in the log's order. It is searched by range, which `lru-cache` cannot do. */
  private readonly blocks: Place[][] = [];
  /** Most reads continue in the block where the last one ended. */
  private lastBlock: Place[] = [];
  private lastBatches: { segment: number; from: number; firsts: number[] } | undefined;

  constructor(store: IndexStore) {
    this.store = store;
  }

  get unflushed(): number {
    return this.recent.length - this.frozen;
  }

  add(place: Place): void {
    invariant(this.recent.length === 0 || place.first >= endOf(this.recent), "batches take rising seqs");
    this.recent.push(place);
    listAt(this.recentBySegment, place.segment).push(place);
    if (this.filling.push(place) === BLOCK_PLACES) this.writes.push(placesBlock(this.filling.splice(0)));
    const ofSegment = listAt(this.fillingBySegment, place.segment);
    if (ofSegment.push(place) === BLOCK_PLACES) this.writes.push(batchesBlock(ofSegment.splice(0)));
  }

  /** Returns `undefined` if the seq's segment was dropped and its places were purged. */
  of(seq: number): Place | undefined {
    const place = this.from(seq);
    return place !== undefined && place.first <= seq ? place : undefined;
  }

  /** The place that holds the seq, or else the next one. */
  from(seq: number): Place | undefined {
    const isRecent = this.recent.length > 0 && seq >= this.recent[0]!.first;
    if (!isRecent && !covers(this.lastBlock, seq)) this.lastBlock = this.load(seq);
    const places = isRecent || this.lastBlock.length === 0 ? this.recent : this.lastBlock;
    return places[countWhile(places.length, (index) => places[index]!.first + places[index]!.slots <= seq)];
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
  freeze(): RowWrite[] {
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

  /** Returns the removals of some blocks whose segments are all dropped, and the next `from`. Start with "". */
  findDropped(from: string, isDropped: (segment: number) => boolean): { writes: RowWrite[]; next: string | undefined } {
    const writes: RowWrite[] = [];
    let [next, left]: [string | undefined, number] = [undefined, SWEPT_BLOCKS];
    this.store.scan(from || "p", "r", (key, block) => {
      const segments = key.startsWith("q") ? [seqOfKey(key, 1)] : decodePlaces(block).map(({ segment }) => segment);
      if (segments.every(isDropped)) writes.push([key, undefined]);
      if (--left === 0) next = `${key}\0`;
      return left > 0;
    });
    return { writes, next };
  }

  private load(seq: number): Place[] {
    const { blocks } = this;
    const at = countWhile(blocks.length, (index) => endOf(blocks[index]!) <= seq);
    if (covers(blocks[at] ?? [], seq)) return blocks[at]!;
    const block = firstRow(this.store, `p${keyOfSeq(seq)}`, "q")?.value;
    const places = block === undefined ? [] : decodePlaces(block);
    if (!covers(places, seq)) return places;
    blocks.splice(at, 0, places);
    // Evicts at random, with the seq as the source of chance.
    if (blocks.length > CACHED_BLOCKS) blocks.splice(seq % blocks.length, 1);
    return places;
  }

  private loadBatches(segment: number, number: number): void {
    const row = firstRow(this.store, batchesKey({ segment, number }), batchesKey({ segment: segment + 1, number: 0 }));
    if (row === undefined) return;
    const reader = new ByteReader(row.value);
    const [from, firsts] = [reader.varint(), [] as number[]];
    while (!reader.done) firsts.push((firsts.at(-1) ?? 0) + reader.varint());
    this.lastBatches = { segment, from, firsts };
  }
}

function batchesKey({ segment, number }: BatchId): string {
  return `q${keyOfSeq(segment)}${keyOfSeq(number)}`;
}

function placesBlock(places: Place[]): RowWrite {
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
  return [`p${keyOfSeq(endOf(places) - 1)}`, out.view()];
}

function batchesBlock(places: Place[]): RowWrite {
  const out = new ByteWriter(4 * places.length);
  out.varint(places[0]!.number);
  places.forEach(({ first }, at) => out.varint(first - (places[at - 1]?.first ?? 0)));
  return [batchesKey(places.at(-1)!), out.view()];
}

function endOf(places: Place[]): number {
  return places.at(-1)!.first + places.at(-1)!.slots;
}

function covers(places: Place[], seq: number): boolean {
  return places.length > 0 && seq >= places[0]!.first && seq < endOf(places);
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
