import { slotOffsets } from "../../log/batch.ts";
import { WHOLE_BODY_BYTES } from "../../log/body-blocks.ts";
import type { Fetched, Fetcher } from "../../log/fetcher.ts";
import type { BodyPart } from "../../log/messages.ts";
import type { Host } from "../../log/ports.ts";
import type { LogState } from "../../log/state.ts";
import { listAt } from "../../primitives/list-at.ts";
import { ByteReader, NO_BYTES } from "../../wire/bytes.ts";
import type { Problem } from "../../wire/errors.ts";
import { RecordView } from "../../wire/record.ts";
import type { TenantWeights } from "../fairness/tenant-weights.ts";
import { LOG_READERS, SYSTEM_TENANT } from "../index/catalog.ts";
import type { Place } from "../index/places.ts";
import { FairCache } from "./fair-cache.ts";
import { FetchQueue, TURN_BYTES } from "./fetch-queue.ts";
import { ScanFilter } from "./scan-filter.ts";

export const DEFAULT_CACHE_BYTES: number = 64 * 1024 * 1024;

/** A body this small is fetched whole, since its other records may be read next. A partition's reader never does so. */
const SMALL_BODY_BYTES = 8 * 1024;
/** The limits of one fetch: roughly how much storage must verify for it, and how much it returns. */
const FETCH_VERIFIED_BYTES = 16 * 1024 * 1024;
const FETCH_BYTES = 900 * 1024;
/** A body above this size is cached only if there is a sign that it will be read: see `remember` and `ScanFilter`. */
const LARGE_BODY_BYTES = 32 * 1024;
/** How long a tenant counts as a reader after a read. It is longer than a subscriber waits between two reads. */
const READER_MS = 10_000;
const SCAN_SLOTS = 8;
const PIECE_OVERHEAD_BYTES = 400;

const record = new RecordView();

/** The records that a read needs from one batch: their slots in rising order, and their total size. */
export interface BodyNeed {
  place: Place;
  slots: number[];
  bytes: number;
}

/** A batch's whole body, or only the slots that one read needed. */
export class Piece {
  readonly body: Uint8Array;
  readonly isWhole: boolean;
  readonly slots: number;
  /** A hole is a slot with no record. An index that has reached this seq knows the reason for each hole here. */
  readonly reclaimedAt: number;
  private cachedOffsets: Uint32Array | undefined;

  constructor(body: Uint8Array, slots: number, isWhole: boolean, reclaimedAt: number = 0) {
    this.reclaimedAt = reclaimedAt;
    // `subarray` is several times cheaper on a plain `Uint8Array` than on a `Buffer`.
    this.body = new Uint8Array(body.buffer, body.byteOffset, body.length);
    this.slots = slots;
    this.isWhole = isWhole;
  }

  get offsets(): Uint32Array {
    return (this.cachedOffsets ??= slotOffsets(this.body, this.slots));
  }

  /** A hole takes one byte at most, and a record has at least its length and its flags. */
  isHole(slot: number): boolean {
    return this.offsets[slot + 1]! - this.offsets[slot]! <= 1;
  }

  /** Returns `undefined` for a hole. */
  tagsAt(slot: number): string[] | undefined {
    return this.recordAt(slot)?.tags();
  }

  keyAt(slot: number): string | undefined {
    return this.recordAt(slot)?.key();
  }

  private recordAt(slot: number): RecordView | undefined {
    if (this.isHole(slot)) return undefined;
    const reader = new ByteReader(this.body, this.offsets[slot]);
    record.open(this.body, reader.skip(reader.varint()), reader.at);
    return record;
  }
}

export interface BodyReader {
  tenant: number;
  /** Whether it reads one partition. Then only the records that it needs are fetched. */
  isShare?: boolean;
}

export interface BodyCacheOptions {
  host: Host;
  fetcher: Fetcher;
  head: LogState;
  weights: TenantWeights;
  cacheBytes: number;
}

interface Load {
  /** The cache key: the batch's first seq for a whole body, and that with the slots for a part. */
  key: number | string;
  need: BodyNeed;
  isWhole: boolean;
}

type Loaded = (piece: Piece | Problem) => void;

/** The record cache, bounded in bytes. It fetches misses from storage, and a tenant's readers share their fetches. */
export class BodyCache {
  private readonly cache: FairCache<Piece>;
  private readonly scanFilter: ScanFilter<Piece>;
  private readonly fetches: FetchQueue;
  private readonly options: BodyCacheOptions;
  private readonly loading: Map<string, Loaded[]> = new Map();
  /** The tenants that have read since `readersAtMs`, and those of the period before. */
  private readers: [Set<number>, Set<number>] = [new Set(), new Set()];
  private readersAtMs: number = 0;

  constructor(options: BodyCacheOptions) {
    const { host, weights, cacheBytes } = options;
    this.options = options;
    this.cache = new FairCache(host, weights, cacheBytes);
    this.scanFilter = new ScanFilter(cacheBytes);
    this.fetches = new FetchQueue(host, weights);
  }

  /** Call this for every read, also one that finds nothing yet. */
  sawReader(tenant: number): void {
    this.readers[0].add(tenant);
  }

  /**
   * Caches a body that this gateway wrote. `extraBytes` is the rest of the buffer that it keeps alive. A large body is
   * cached only if its tenant reads here, since each 64 MiB that passes through costs a full garbage collection.
   */
  remember(tenant: number, first: number, slots: number, body: Uint8Array, extraBytes: number): void {
    if (body.length > LARGE_BODY_BYTES && !this.isRead(tenant)) return;
    const piece = new Piece(body, slots, true);
    this.cache.set(tenant, first, piece, sizeOf(first, piece) + extraBytes);
  }

  /** Calls back with a piece or a problem for each need. It does so at once if all are cached. */
  load(needs: readonly BodyNeed[], done: (pieces: (Piece | Problem)[]) => void, reader?: BodyReader): void {
    const { tenant = SYSTEM_TENANT, isShare = false } = reader ?? {};
    const pieces: (Piece | Problem)[] = [];
    const bySegment = new Map<number, Load[]>();
    let missing = 0;
    needs.forEach((need, index) => {
      const whole = this.get(need.place.first);
      if (whole !== undefined) return void (pieces[index] = whole);
      const load = this.plan(need, isShare, needs[index - 1]);
      const cached = this.get(load.key);
      if (cached !== undefined) return void (pieces[index] = cached);
      missing++;
      const loaded: Loaded = (piece) => {
        pieces[index] = piece;
        if (--missing === 0) done(pieces);
      };
      if (listAt(this.loading, `${tenant}/${load.key}`).push(loaded) === 1)
        listAt(bySegment, need.place.segment).push(load);
    });
    if (missing === 0) done(pieces);
    const mostVerified = this.options.weights.isShared ? TURN_BYTES : FETCH_VERIFIED_BYTES;
    for (const loads of bySegment.values())
      for (const group of splitBySize(loads, mostVerified)) this.fetch(tenant, group);
  }

  /** What is cached under this key. A whole body's key is its batch's first seq. */
  get(key: Load["key"]): Piece | undefined {
    const piece = this.cache.get(key);
    if (piece === undefined) return this.scanFilter.get(key);
    const bytes = piece.body.length;
    if (bytes > LARGE_BODY_BYTES && this.options.weights.isShared) this.scanFilter.sawHit(key, bytes);
    return piece;
  }

  private isRead(tenant: number): boolean {
    const nowMs = this.options.host.monotonicMs();
    if (nowMs - this.readersAtMs > READER_MS) [this.readers, this.readersAtMs] = [[new Set(), this.readers[0]], nowMs];
    return this.readers.some((readers) => readers.has(tenant) || readers.has(LOG_READERS));
  }

  /** Decides whether to load the whole body or only the slots needed. `before` is the read's previous need. */
  private plan(need: BodyNeed, isShare: boolean, before?: BodyNeed): Load {
    const { first, slots, bodyBytes } = need.place;
    const isWorthIt =
      !isShare && (bodyBytes <= SMALL_BODY_BYTES || need.bytes > 0.75 * bodyBytes || isScan(need, before));
    const isWhole = isWorthIt || need.slots.length === slots;
    return { key: isWhole ? first : `${first}:${need.slots.join()}`, need, isWhole };
  }

  private fetch(tenant: number, loads: Load[]): void {
    const parts = loads.map(({ need: { place, slots }, isWhole }): BodyPart =>
      isWhole
        ? { number: place.number }
        : { number: place.number, slots, hasBlocks: place.bodyBytes > WHOLE_BODY_BYTES },
    );
    const { segment } = loads[0]!.need.place;
    const bytes = loads.reduce((sum, { need }) => sum + need.place.bodyBytes + PIECE_OVERHEAD_BYTES, 0);
    const start = (done: () => void): void =>
      this.options.fetcher.fetch(segment, { kind: "bodies", parts }, (result) => {
        done();
        // No one server has all these batches intact, but each batch may still have a good copy somewhere.
        if (result === "corrupt" && loads.length > 1) for (const load of loads) this.fetch(tenant, [load]);
        else loads.forEach((load, index) => this.finish(tenant, load, result, index));
      });
    this.fetches.add({ tenant, bytes, start });
  }

  private finish(tenant: number, { key, need, isWhole }: Load, result: Fetched, index: number): void {
    const slots = isWhole ? need.place.slots : need.slots.length;
    const found = result === "dropped" ? { items: [], reclaimedAt: this.options.head.droppedAt } : result;
    const piece =
      typeof found === "string"
        ? fetchProblem(found, need.place)
        : new Piece(detached(found.items[index] ?? NO_BYTES), slots, isWhole, found.reclaimedAt);
    if (piece instanceof Piece) this.keep(tenant, key, piece);
    // The list is emptied, as the map's old hash tables point to it and would keep pieces until a full collection.
    const waiting = this.loading.get(`${tenant}/${key}`)!.splice(0);
    this.loading.delete(`${tenant}/${key}`);
    for (const loaded of waiting) loaded(piece);
  }

  private keep(tenant: number, key: Load["key"], piece: Piece): void {
    const size = sizeOf(key, piece) + piece.body.buffer.byteLength - piece.body.length;
    if (this.options.weights.isShared && size > LARGE_BODY_BYTES && this.scanFilter.offer(key, piece, size)) return;
    this.cache.set(tenant, key, piece, size);
  }
}

function sizeOf(key: Load["key"], piece: Piece): number {
  return piece.body.length + 4 * piece.slots + String(key).length + PIECE_OVERHEAD_BYTES;
}

/** Copies bytes that lie in a much larger buffer, such as a whole reply, so that the cache does not keep it alive. */
function detached(bytes: Uint8Array): Uint8Array {
  return bytes.buffer.byteLength > 1.125 * bytes.length ? new Uint8Array(bytes) : bytes;
}

/**
 * Whether a need looks like part of a scan: consecutive slots that are many, or that continue from the end of the batch
 * before. The reader will probably want the rest of the body next, which storage would have to verify again.
 */
function isScan(need: BodyNeed, before: BodyNeed | undefined): boolean {
  const { slots, bytes, place } = need;
  if (slots.at(-1)! - slots[0]! >= slots.length) return false;
  if (slots.length >= SCAN_SLOTS && bytes > place.bodyBytes / 16) return true;
  if (slots[0] !== 0 || before === undefined) return false;
  return before.slots.length >= SCAN_SLOTS && before.slots.at(-1) === before.place.slots - 1;
}

function splitBySize(loads: Load[], mostVerified: number): Load[][] {
  const groups: Load[][] = [];
  let [verified, returned] = [Infinity, Infinity];
  for (const load of loads) {
    const { bodyBytes } = load.need.place;
    const bytes = load.isWhole ? bodyBytes : load.need.bytes;
    if (verified + bodyBytes > mostVerified || returned + bytes > FETCH_BYTES) {
      groups.push([]);
      verified = returned = 0;
    }
    groups.at(-1)!.push(load);
    verified += bodyBytes;
    returned += bytes;
  }
  return groups;
}

export function fetchProblem(
  code: "corrupt" | "unavailable",
  { first, slots }: Pick<Place, "first" | "slots">,
): Problem {
  const seqs: [number, number] = [first, first + slots - 1];
  if (code === "unavailable") return { code, message: "no storage server with these records answered; try again" };
  return { code, message: `seqs ${seqs[0]} to ${seqs[1]} have no sound copy; read around them`, seqs };
}
