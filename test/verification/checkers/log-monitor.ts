import assert from "node:assert/strict";
import { decodeHead } from "../../../packages/log/batch.ts";
import { decodeEntry, type Entry, hashEntry } from "../../../packages/log/entry.ts";
import { LogState } from "../../../packages/log/state.ts";
import { filledSlots, slotsOf } from "./slots.ts";

/** Whether a server has a batch durably, or had when its disk was lost. */
export type Holds = (server: string, segment: number, number: number) => boolean;

/** Slots that left a disk, the seq at which they were said to be dead, and where the older checkpoint then stood. */
export interface Reclaimed {
  segment: number;
  number: number;
  slots: number[];
  lostHeader: boolean;
  seq: number;
  checkpointSeq: number;
}

/** Watches all that becomes durable in one log, and throws at the moment that an invariant breaks. */
export class LogMonitor {
  readonly state = new LogState();
  /** By position, from 1. A void one has no entry. */
  readonly entries: (Entry | undefined)[] = [];
  readonly reclaimed: Reclaimed[] = [];
  private readonly batches = new Map<string, Uint8Array>();
  private readonly segmentIds = new Set<number>();
  private readonly holds: Holds;

  constructor(holds: Holds) {
    this.holds = holds;
  }

  batch(segment: number, number: number) {
    return this.batches.get(`${segment}.${number}`)!;
  }

  /** Notes a batch that a disk has stored. Every copy must equal the first, apart from slots that were reclaimed. */
  stored(segment: number, number: number, bytes: Uint8Array) {
    const known = this.batches.get(`${segment}.${number}`) ?? bytes;
    this.batches.set(`${segment}.${number}`, known);
    if (Buffer.compare(known, bytes) === 0) return;
    const [head, first, now] = [decodeHead(bytes)!, slotsOf(known), slotsOf(bytes)];
    const isThinner = head.reclaimedAt > 0 && now.every((blob, slot) => blob === first[slot] || blob.length <= 2);
    assert(isThinner, `one value per slot: batch ${segment}.${number} has two`);
    const slots = filledSlots(known).filter((slot) => now[slot] !== first[slot]);
    this.reclaimed.push({
      segment,
      number,
      slots,
      lostHeader: head.header.length === 0,
      ...this.moment(head.reclaimedAt),
    });
  }

  private moment(seq: number) {
    return { seq, checkpointSeq: this.state.olderCheckpoint?.seq ?? 0 };
  }

  private noteDrop(segment: number) {
    for (let number = 0; number < this.state.segments.get(segment)!.batches; number++) {
      const slots = filledSlots(this.batch(segment, number));
      this.reclaimed.push({ segment, number, slots, lostHeader: true, ...this.moment(this.state.seq) });
    }
  }

  dropped(server: string, id: number, from: number) {
    const segment = this.state.segments.get(id);
    const isNeeded = segment?.holders.includes(server) && from < segment.batches;
    assert(!isNeeded, `durability: ${server} dropped batch ${id}.${from}, which is ordered and which it holds`);
  }

  /** Applies and checks the metalog's next entry, which may be void. */
  appended(bytes: Uint8Array) {
    const { state } = this;
    const entry = decodeEntry(bytes);
    if (typeof entry !== "object" || entry.previous !== state.hash || entry.number !== state.entries + 1) {
      this.entries.push(undefined);
      return state.pass(hashEntry(bytes));
    }
    assert(entry.time >= state.time, `log time: it falls in entry ${entry.number}`);
    this.checkCut(entry);
    for (const change of entry.changes) if (change.type === "drop") this.noteDrop(change.segment);
    const before = entry.changes.length > 0 ? this.holdersOfSegments() : undefined;
    state.apply(entry, hashEntry(bytes));
    this.entries.push(entry);
    if (before !== undefined) this.checkHolders(before);
  }

  /** How many of a segment's ordered batches a server lacks. */
  lacks(server: string, id: number) {
    const { batches } = this.state.segments.get(id)!;
    return Array.from({ length: batches }).filter((_, number) => !this.holds(server, id, number)).length;
  }

  private checkCut({ cut }: Entry) {
    for (const [id, batches, records] of cut) {
      const segment = this.state.open.get(id);
      assert(segment && batches > segment.batches, `cuts: segment ${id} is not open, or does not move forward`);
      const { holders } = segment;
      // Worked out afresh, so that a wrong quorum in the metalog is caught too.
      const isMasked = this.state.shards.get(segment.shard)!.policy === "mask";
      const quorum = isMasked ? Math.ceil((holders.length + 1) / 2) : holders.length;
      for (let number = segment.batches; number < batches; number++) {
        const copies = new Set(holders.filter((server) => this.holds(server, id, number))).size;
        assert(copies >= quorum, `durability: batch ${id}.${number} is cut with ${copies} of ${quorum} copies`);
      }
      const last = decodeHead(this.batch(id, batches - 1))!;
      assert(last.firstSlot + last.slots === records, `cuts: segment ${id} is cut at a wrong count of records`);
    }
  }

  private holdersOfSegments() {
    return new Map([...this.state.segments.values()].map((segment) => [segment, segment.holders]));
  }

  private checkHolders(before: ReturnType<LogMonitor["holdersOfSegments"]>) {
    for (const segment of this.state.segments.values()) {
      const { id, holders, sealed } = segment;
      const old = before.get(segment);
      assert(old || !this.segmentIds.has(id), `one value per slot: segment id ${id} is used again`);
      this.segmentIds.add(id);
      assert(new Set(holders).size === (old ?? holders).length, `durability: segment ${id} has too few holders`);
      for (const server of holders.filter((holder) => old?.includes(holder) === false)) {
        assert(sealed, `durability: the holders of segment ${id} change while it is open`);
        assert(this.lacks(server, id) === 0, `durability: ${server} takes over segment ${id} without a whole copy`);
      }
    }
  }
}
