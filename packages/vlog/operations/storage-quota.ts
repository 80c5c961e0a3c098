import { invariant } from "../../primitives/invariant.ts";
import { KeyedQueue } from "../../primitives/keyed-queue.ts";
import type { Quota } from "../../wire/calls.ts";
import { type Problem, WeftlogError } from "../../wire/errors.ts";
import type { Overdraft } from "../../wire/frame.ts";
import { hiddenBookHas } from "../../wire/hidden-books.ts";
import type { TenantRow } from "../index/catalog.ts";
import type { LogIndex } from "../index/log-index.ts";
import { overQuota } from "../index/refusals.ts";
import { hasFreshTag, hasTag } from "../index/tag-counts.ts";
import { metadataBytesOf, quotaOf, usageOf } from "../index/usage.ts";
import type { Admitted } from "../write/admit.ts";
import type { OperationContext } from "./context.ts";
import { type AppendNeed, type BookTag, findNeeds, type SpaceNeed } from "./storage-needs.ts";

/**
 * The quotas of stored bytes and of tags. They are judged before a frame is written, so that the body of a refused
 * append is never stored. The index counts a frame only once it is ordered, and until then its share is reserved here.
 */

/** Groups' cursors and streams' renewals are never refused while a tenant has fewer bytes of them than this. */
const PROGRESS_BYTES = 64 * 1024 * 1024;

/**
 * How far past the quotas each overdraft reaches. A library has to write something, such as an acknowledgement, before
 * it can trim. What it writes while draining may stay, so the overdraft for trimming (`upkeep`) is the larger one.
 */
const OVERDRAFT_SIZES: Record<Overdraft, { storedBytes: number; tags: number }> = {
  drain: { storedBytes: 32 * 1024 * 1024, tags: 32_768 },
  upkeep: { storedBytes: 64 * 1024 * 1024, tags: 65_536 },
};

/** A frame with a larger header may have too many tags to look them all up in one go. */
const QUICK_HEADER_BYTES = 4096;
/** Other gateways' frames can spoil each count of tags, so a frame waits for this many at most. */
const MOST_RECOUNTS = 4;

export interface SpaceReservation {
  /** The appends that do not fit, by their index in the frame. */
  refusals: Map<number, Problem>;
  /** Gives back the share of the other appends. To be called when the frame has its verdict. */
  release: () => void;
}

/** What one tenant's frames in flight will add. */
interface Reserved {
  bytes: number;
  /** The streams of new tags, each with the number of frames that bring it. */
  tags: Map<string, number>;
  /** Reservations that have not been released. With none, the tenant's entry is dropped. */
  holders: number;
}

const NOTHING_RESERVED: Readonly<Reserved> = { bytes: 0, tags: new Map(), holders: 0 };

export class StorageQuota {
  private readonly context: OperationContext;
  private readonly index: LogIndex;
  private readonly reserved: Map<number, Reserved> = new Map();
  /** By tenant, the frames that wait for a count. Later frames queue behind them, and so keep their order. */
  private readonly counting: KeyedQueue = new KeyedQueue();

  constructor(context: OperationContext) {
    this.context = context;
    this.index = context.role.index;
  }

  limits(tenant: TenantRow): boolean {
    const { storedBytes, tags } = quotaOf(this.index.catalog, tenant);
    return storedBytes !== undefined || tags !== undefined;
  }

  /** Counts can be too high for a while after a trim. So before it refuses an append, this waits for exact ones. */
  async reserve(tenant: TenantRow, admitted: Admitted): Promise<SpaceReservation> {
    const { context, index } = this;
    const quota = quotaOf(index.catalog, tenant);
    const countsTags = quota.tags !== undefined;
    const isLarge = countsTags && admitted.header.length > QUICK_HEADER_BYTES;
    const steps = (): Generator<void, AppendNeed[]> => findNeeds(index, tenant, quota, admitted);
    const lookUp = async (): Promise<AppendNeed[]> => (isLarge ? context.inSlices(tenant, steps()) : runToEnd(steps()));
    const mustQueue = isLarge || this.counting.isBusy(tenant.name);
    const quick = mustQueue ? undefined : this.takeUnlessStale(tenant.id, quota, runToEnd(steps()));
    if (quick !== undefined) return quick;
    return this.counting.join(tenant.name, async () => {
      const reservation = this.takeUnlessStale(tenant.id, quota, await lookUp());
      if (reservation !== undefined) return reservation;
      for (let left = MOST_RECOUNTS; left > 0; left--) {
        await context.recount(tenant.id, countsTags);
        // A large frame that was indexed during the count makes it a guess again.
        if (!countsTags || !index.tagCounts.of(tenant.id).hasGuessed) break;
      }
      return this.take(tenant.id, quota, await lookUp());
    });
  }

  /** Reserves what a command adds to a book's metadata, and gives the function that releases it. */
  async reserveMetadata(id: number, book: string, metadata: string | undefined): Promise<() => void> {
    const { catalog } = this.index;
    const tenant = catalog.tenant(id);
    const storedBytes = tenant && quotaOf(catalog, tenant).storedBytes;
    const bytes = metadataBytesOf({ metadata }) - metadataBytesOf(catalog.book(id, book)?.settings);
    if (storedBytes === undefined || tenant?.importingAt !== undefined || bytes <= 0) return () => {};
    await this.context.recount(id, false);
    const { progressBytes, metadataBytes } = usageOf(catalog, id);
    const isExempt =
      hiddenBookHas(book, "holdsProgress") &&
      progressBytes + metadataBytes + this.reservedBy(id).bytes < PROGRESS_BYTES;
    const need = { append: 0, bytes, tags: new Map(), isProgress: false, overdraft: undefined };
    const { refusals, release } = this.take(id, isExempt ? {} : { storedBytes }, [need]);
    if (refusals.size === 0) return release;
    release();
    throw WeftlogError.from(refusals.get(0)!);
  }

  private reservedBy(tenant: number): Readonly<Reserved> {
    return this.reserved.get(tenant) ?? NOTHING_RESERVED;
  }

  /** `undefined` if the tags have not been counted yet, or if a refusal might rest on a count that is too high. */
  private takeUnlessStale(tenant: number, quota: Quota, needs: AppendNeed[]): SpaceReservation | undefined {
    const count = quota.tags === undefined ? undefined : this.index.tagCounts.of(tenant);
    if (count !== undefined && count.tags === undefined) return undefined;
    const reservation = this.take(tenant, quota, needs);
    if (reservation.refusals.size === 0 || !(this.index.trimmedBytes.isOwed(tenant) || count?.isStale))
      return reservation;
    reservation.release();
    return undefined;
  }

  /** Judges on the counts as they stand. */
  private take(tenant: number, quota: Quota, needs: AppendNeed[]): SpaceReservation {
    const reserved = this.reserved.get(tenant) ?? { bytes: 0, tags: new Map<string, number>(), holders: 0 };
    if (reserved.holders++ === 0) this.reserved.set(tenant, reserved);
    const refusals = new Map<number, Problem>();
    const taken: SpaceNeed = { bytes: 0, tags: new Map() };
    for (const need of needs) {
      // Another frame may have brought a tag into use since the needs were found.
      for (const [stream, { book, tag }] of need.tags)
        if (hasFreshTag(this.index, tenant, book, tag)) need.tags.delete(stream);
      const problem = this.refusalOf(tenant, quota, need);
      if (problem !== undefined && !this.isExempt(tenant, quota, need)) {
        refusals.set(need.append, problem);
        continue;
      }
      taken.bytes += need.bytes;
      reserved.bytes += need.bytes;
      for (const [stream, tag] of need.tags) {
        if (!taken.tags.has(stream)) reserved.tags.set(stream, (reserved.tags.get(stream) ?? 0) + 1);
        taken.tags.set(stream, tag);
      }
    }
    return { refusals, release: () => this.release(tenant, reserved, taken) };
  }

  private release(tenant: number, reserved: Reserved, taken: SpaceNeed): void {
    invariant(reserved.holders > 0, "a reservation is released once");
    if (--reserved.holders === 0) return void this.reserved.delete(tenant);
    reserved.bytes -= taken.bytes;
    for (const [stream, tag] of taken.tags) {
      const frames = (reserved.tags.get(stream) ?? 0) - 1;
      // Once the index counts a tag, the other frames that bring it must not count it again.
      if (frames <= 0 || this.isInUse(tenant, tag)) reserved.tags.delete(stream);
      else reserved.tags.set(stream, frames);
    }
  }

  /** Whether an append that the quota has no room for is taken all the same. */
  private isExempt(tenant: number, { storedBytes = Infinity, tags = Infinity }: Quota, need: AppendNeed): boolean {
    if (need.isProgress && usageOf(this.index.catalog, tenant).progressBytes < PROGRESS_BYTES) return true;
    if (need.overdraft === undefined) return false;
    const more = OVERDRAFT_SIZES[need.overdraft];
    return !this.refusalOf(tenant, { storedBytes: storedBytes + more.storedBytes, tags: tags + more.tags }, need);
  }

  private isInUse(tenant: number, { book: { id }, tag }: BookTag): boolean {
    const book = this.index.catalog.bookById(tenant, id);
    return book !== undefined && hasTag(this.index, tenant, book, tag);
  }

  private refusalOf(
    tenant: number,
    { storedBytes = Infinity, tags = Infinity }: Quota,
    need: SpaceNeed,
  ): Problem | undefined {
    const reserved = this.reservedBy(tenant);
    const usage = usageOf(this.index.catalog, tenant);
    if (usage.storedBytes + usage.metadataBytes + reserved.bytes + need.bytes > storedBytes) {
      return overQuota("storedBytes", storedBytes);
    }
    let added = 0;
    for (const stream of need.tags.keys()) if (!reserved.tags.has(stream)) added++;
    if (added === 0) return undefined;
    const inUse = (this.index.tagCounts.of(tenant).tags ?? 0) + reserved.tags.size;
    return inUse + added > tags ? overQuota("tags", tags) : undefined;
  }
}

function runToEnd<Result>(steps: Iterator<void, Result>): Result {
  for (let step = steps.next(); ; step = steps.next()) if (step.done) return step.value;
}
