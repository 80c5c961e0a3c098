import { LRUCache } from "lru-cache";
import { type BatchHead, type BatchId, batchKey, decodeHead, trustedBody } from "../../log/batch.ts";
import type { Entry } from "../../log/entry.ts";
import type { Fetcher } from "../../log/fetcher.ts";
import { Follower } from "../../log/follower.ts";
import type { RoleSetup } from "../../log/ports.ts";
import type { LogState, BatchRange } from "../../log/state.ts";
import { invariant } from "../../primitives/invariant.ts";
import type { BodyCache } from "../cache/body-cache.ts";
import type { TenantWeights } from "../fairness/tenant-weights.ts";
import { SYSTEM_TENANT } from "../index/catalog.ts";
import type { LogIndex } from "../index/log-index.ts";
import type { Meter } from "../interference/meter.ts";
import type { OwnBatch } from "../write/shard-writer.ts";
import type { Writer } from "../write/writer.ts";

const HEADS_BYTES = 32 * 1024 * 1024;
const HEAD_OVERHEAD_BYTES = 256;
/** Folding yields to the event loop after this many slots, or after the second number if several tenants are active. */
const SLICE_SLOTS = 32_768;
const SHARED_SLICE_SLOTS = 4096;
/** Tags and conditions take time but no slots, so a large header counts as one slot for each of this many bytes. */
const HEADER_BYTES_A_SLOT = 8;

export interface IndexerOptions extends Pick<RoleSetup, "host" | "metalog" | "timing"> {
  index: LogIndex;
  /** The newest state that the gateway knows. The index never runs ahead of it. */
  head: LogState;
  writer: Writer;
  fetcher: Fetcher;
  bodies: BodyCache;
  weights: TenantWeights;
  meter: Meter;
  /** Called when the index has moved. */
  advanced(): void;
  /** Called for each entry, as soon as it is wholly folded. */
  passed(position: number): void;
  /** Called if the entries or headers that the index needs next have been reclaimed. */
  overtaken(): void;
}

/**
 * Feeds the index: for each metalog entry in turn, it folds the heads of the batches that the entry orders. It has a
 * follower of its own, since the index may lag while it waits for a head, and fetching that head needs the newest state
 * to know which servers hold it.
 */
export class Indexer {
  readonly follower: Follower;
  /** The position of the last entry that is wholly folded, and the hash of the verdicts up to it. */
  folded: { position: number; verdictHash: number };
  /** When it began to fold the latest batch. */
  foldingMs: number = 0;
  private readonly options: IndexerOptions;
  /** The heads of other gateways' batches, until they are folded. */
  private readonly heads: LRUCache<string, BatchHead> = new LRUCache({ maxSize: HEADS_BYTES });
  /** The batches of the current entry that are still to be folded. */
  private ranges: BatchRange[] | undefined;
  /** Whether the current entry skips seqs. */
  private jumps: boolean = false;
  private isWaiting: boolean = false;
  private isWorking: boolean = false;
  private sliceSlots: number = 0;

  constructor(options: IndexerOptions) {
    const { host, metalog, timing, index } = options;
    this.options = options;
    this.folded = { position: index.state.position, verdictHash: index.verdictHash };
    const applied = (entry: Entry | undefined, ranges: BatchRange[]): void => {
      invariant(this.ranges === undefined, "an entry is wholly folded before the next is applied");
      this.jumps = entry?.changes.some(({ type }) => type === "jump" || type === "restore") ?? false;
      index.beginEntry(index.state.time, entry?.changes);
      this.ranges = ranges;
      this.follower.pause();
      this.work();
    };
    const overtaken = (): false => {
      options.overtaken();
      return false;
    };
    this.follower = new Follower({ host, metalog, timing, state: index.state, applied, overtaken });
  }

  /** Takes a head from another gateway's broadcast, or from storage. */
  offerHead(bytes: Uint8Array): void {
    // The bytes are copied, so that the cache does not keep alive the larger buffer that they came in.
    const head = decodeHead(Buffer.from(bytes));
    if (head === undefined) return;
    this.heads.set(batchKey(head), head, { size: head.headBytes + HEAD_OVERHEAD_BYTES });
    this.options.meter.heard(head);
  }

  tick(): void {
    this.sliceSlots = 0;
    this.follower.tick();
    this.flushIfDue(false);
    this.work();
  }

  /** Returns whether a flush is running. */
  flushIfDue(force: boolean): boolean {
    return this.ranges === undefined && this.options.index.flushIfDue(force);
  }

  /** Folds as far as it can. Call it whenever `head` has advanced. */
  work(): void {
    if (this.isWorking) return;
    const { index } = this.options;
    const [entryBefore, seqBefore] = [this.folded.position, index.position];
    this.isWorking = true;
    while (this.ranges !== undefined && this.foldEntry(this.ranges)) {
      this.ranges = undefined;
      this.folded = { position: index.state.position, verdictHash: index.verdictHash };
      this.options.passed(index.state.position);
      index.flushIfDue();
      this.follower.resume();
    }
    this.isWorking = false;
    this.options.meter.settle();
    if (this.folded.position > entryBefore || index.position > seqBefore) this.options.advanced();
  }

  /** Returns whether the entry is wholly folded. If not, a later `work` goes on with it. */
  private foldEntry(ranges: BatchRange[]): boolean {
    const { index, head, host } = this.options;
    if (this.isWaiting || index.isOverfull || index.state.position > head.position) return false;
    const mostSlots = this.options.weights.isShared ? SHARED_SLICE_SLOTS : SLICE_SLOTS;
    for (const move of ranges) {
      for (; move.from < move.to; move.from++) {
        if (this.sliceSlots > mostSlots) return this.waitFor((resume) => host.later(resume));
        const id = { segment: move.segment, number: move.from };
        if (!this.foldBatch(id)) return this.waitFor((resume) => this.fetchHeads(id, resume));
      }
    }
    if (this.jumps) index.position = Math.max(index.position, index.state.seq);
    if (index.position === index.state.seq) return true;
    host.fail(`the batches of metalog entry ${index.state.position} do not hold the records that it counts`);
    return false;
  }

  /** Folds one batch, and answers its frames if this gateway wrote it. Returns false if its head is missing. */
  private foldBatch(id: BatchId): boolean {
    const { index, writer, bodies, meter } = this.options;
    const own = writer.orderedBatch(id);
    const head = own?.head ?? this.heads.get(batchKey(id));
    if (head === undefined) return false;
    const first = index.position + 1;
    this.foldingMs = meter.now();
    const decisions = index.fold(head);
    meter.folded(head, own, this.foldingMs);
    this.sliceSlots += Math.max(head.slots, head.header.length / HEADER_BYTES_A_SLOT);
    if (own === undefined) {
      this.heads.delete(batchKey(id));
    } else {
      const owner = ownerOf(own);
      // A checkpoint's chunks are not cached: nobody reads them here, and they would evict records.
      if (owner !== SYSTEM_TENANT)
        bodies.remember(owner, first, head.slots, trustedBody(own.bytes, head), head.headBytes);
      writer.finish(own, decisions);
    }
    return true;
  }

  private waitFor(start: (resume: () => void) => void): false {
    this.isWaiting = true;
    start(() => {
      this.isWaiting = false;
      this.sliceSlots = 0;
      this.work();
    });
    return false;
  }

  private fetchHeads({ segment, number }: BatchId, done: () => void): void {
    const { host, fetcher, head } = this.options;
    let to = number + 1;
    const ordered = Math.min(head.segments.get(segment)?.batches ?? 0, number + 2048);
    while (to < ordered && !this.heads.has(batchKey({ segment, number: to }))) to++;
    host.note("debug", "heads fetched from storage", { segment, number });
    fetcher.fetch(segment, { kind: "heads", from: number, to }, (result) => {
      if (result === "corrupt") {
        return host.fail(`batch ${number} of segment ${segment} has no sound header left, so the index cannot go on`);
      }
      if (result === "unavailable") return done();
      const isGone = (bytes: Uint8Array): boolean => decodeHead(bytes)!.header.length === 0;
      if (result === "dropped" || result.items.some(isGone)) return this.options.overtaken();
      for (const bytes of result.items.toReversed()) this.offerHead(bytes);
      done();
    });
  }
}

/** The tenant whose share of the cache a batch counts against: that of its largest frame. */
function ownerOf({ submissions }: OwnBatch): number {
  return submissions.reduce((largest, frame) => (frame.body.length > largest.body.length ? frame : largest)).tenant;
}
