import type { TenantRow } from "../index/catalog.ts";
import { TenantTimeline } from "../index/imported-seqs.ts";
import { SEEK_COST, tenantFilter, tenantsBetween, type Work, workSlice } from "./log-tenants.ts";
import {
  type IndexQuery,
  maskOf,
  partitionOfPosting,
  type PostingRange,
  PostingScan,
  type ScanContext,
  SHORT_STEP,
} from "./posting-scan.ts";
import { TrimRules } from "./trims.ts";

/** A window is made a little larger than the page needs, so that a second one is rarely needed. */
const MARGIN = 1.125;
/** How many times as many seqs a window may span as the one before, if that had few matches. */
const MOST_GROWTH = 16;
/** The most records in a window while other tenants are active, since sorting them does not yield. */
const SHARED_WINDOW_RECORDS = 4096;

/** The scan that found a posting. `name` is its tenant's, in a read across tenants. */
export interface Owner {
  scan: PostingScan;
  trims: TrimRules;
  name: string | undefined;
}

export interface OwnedRange extends PostingRange {
  owner: Owner;
  /** Its seq in the log's order. For an imported record that is its slot, while `seq` is the original one. */
  order: number;
}

/** The matches in a range of seqs, as they are gathered. */
interface Window {
  after: number;
  before: number;
  found: OwnedRange[];
  records: number;
  /** How many records it should end up with. */
  wanted: number;
}

/**
 * Goes through the postings of all tenants in the log's order, a step at a time, as `PostingScan` does for one. It takes
 * a window of seqs, scans each tenant that has records in it, and sorts what it found. A window is sized to fill the
 * page, by how dense the matches were in the last one.
 */
export class LogScan {
  readonly position: number;
  readonly backward: boolean;
  /** The seqs that are in no window yet lie strictly between these two. */
  after: number;
  before: number;
  private readonly context: ScanContext;
  private readonly query: IndexQuery;
  private readonly isWanted: (tenant: TenantRow) => boolean;
  /** For partitions by key. */
  private readonly partitions: Uint8Array | undefined;
  /** The size of the last window, and what it held. */
  private seen: { seqs: number; records: number; bytes: number } = { seqs: 0, records: 0, bytes: 0 };
  private search: Work<void> | undefined;
  /** What is left of the last window. The next posting is last. */
  private ready: OwnedRange[] = [];

  constructor(context: ScanContext, query: IndexQuery) {
    const { position, places } = context.index;
    const { partition, since } = query;
    const isByTenant = partition?.by === "tenant";
    this.context = context;
    this.query = query;
    this.position = position;
    this.backward = query.direction === "backward";
    this.after = Math.max(query.after ?? 0, since === undefined ? 0 : places.lastBefore(since, position));
    this.before = Math.min(query.before ?? Infinity, position + 1);
    this.isWanted = tenantFilter(query.across?.tenantPrefix, isByTenant ? partition : undefined);
    this.partitions = partition && !isByTenant ? maskOf(partition) : undefined;
  }

  get isAtEnd(): boolean {
    return this.ready.length === 0 && this.after + 1 >= this.before;
  }

  /** Gives the next postings, or none while it is still searching. The page has room for so many records and bytes. */
  step(records: number, bytes: number): OwnedRange[] {
    const { isShared = false } = this.context;
    if (this.ready.length === 0 && !this.isAtEnd) {
      if (!workSlice((this.search ??= this.searchWindow(records, bytes)), isShared).done) return [];
      this.search = undefined;
    }
    const taken: OwnedRange[] = [];
    let [recordsLeft, bytesLeft] = isShared ? [SHORT_STEP.postings, SHORT_STEP.bytes] : [Infinity, Infinity];
    while (this.ready.length > 0 && recordsLeft > 0 && bytesLeft > 0) {
      const range = this.ready.pop()!;
      taken.push(range);
      recordsLeft -= recordsOf(range);
      bytesLeft -= bytesOf(range);
    }
    return taken;
  }

  /** Makes the next step start just past this seq. */
  pass(seq: number): void {
    this.ready = [];
    if (this.backward) this.before = seq;
    else this.after = seq;
  }

  private *searchWindow(records: number, bytes: number): Work<void> {
    const { index } = this.context;
    const window = this.nextWindow(records, bytes);
    for (const id of yield* tenantsBetween(index, window.after, window.before)) {
      const tenant = index.catalog.tenant(id);
      if (tenant !== undefined && this.isWanted(tenant)) yield* this.searchTenant(window, tenant);
      else yield 1;
    }
    this.sortAndCut(window, 2 * window.wanted);
    this.pass(this.backward ? window.after + 1 : window.before - 1);
    this.ready = window.found.reverse();
    const foundBytes = this.ready.reduce((sum, range) => sum + bytesOf(range), 0);
    this.seen = { seqs: window.before - window.after - 1, records: window.records, bytes: foundBytes };
  }

  private nextWindow(records: number, bytes: number): Window {
    const { seen, after, before, backward } = this;
    const { index, isShared } = this.context;
    const place = index.places.from(backward ? before - 1 : after + 1);
    const recordBytes = seen.records > 0 ? seen.bytes / seen.records : place && place.bodyBytes / place.slots;
    const fitting = Math.min(records, Math.max(bytes, 0) / (recordBytes || 1) + 2);
    const wanted = Math.ceil(Math.min(MARGIN * fitting, isShared ? SHARED_WINDOW_RECORDS : Infinity));
    const { index: shares = 0, of = 1 } = this.query.partition ?? {};
    const fewestSeqs = (wanted * of) / [shares].flat().length;
    const bySeen = seen.seqs * Math.min(wanted / seen.records, MOST_GROWTH);
    const seqs = Math.ceil(Math.max(fewestSeqs, bySeen));
    return {
      after: backward ? Math.max(after, before - 1 - seqs) : after,
      before: backward ? before : Math.min(before, after + 1 + seqs),
      found: [],
      records: 0,
      wanted,
    };
  }

  private *searchTenant(window: Window, tenant: TenantRow): Work<void> {
    const { index } = this.context;
    const { book } = this.query;
    const { id, importedThrough = 0, importedAt = Infinity } = tenant;
    if (book !== undefined && index.catalog.book(id, book) === undefined) return yield 1;
    if (importedThrough > 0 && window.after < importedAt) {
      const timeline = new TenantTimeline(index, id);
      const [after, through] = [timeline.importedUpTo(window.after), timeline.importedUpTo(window.before - 1)];
      yield* this.collect(window, this.ownerFor(tenant, after, through + 1, undefined), true);
    }
    const after = Math.max(window.after, importedThrough);
    yield* this.collect(window, this.ownerFor(tenant, after, window.before, this.partitions), false);
  }

  private ownerFor({ id, name }: TenantRow, after: number, before: number, partitions: Uint8Array | undefined): Owner {
    const { book, bookPrefix, hidden, tags, direction } = this.query;
    const onTrimmed = "skip";
    const query = { tenant: id, book, bookPrefix, hidden, tags, direction, after, before, onTrimmed } as const;
    const scan = new PostingScan(this.context, query, partitions);
    const trims = new TrimRules(this.context.index.catalog, query, scan);
    trims.start();
    return { scan, trims, name };
  }

  private *collect(window: Window, owner: Owner, isImported: boolean): Work<void> {
    const { scan } = owner;
    const { partitions } = this;
    // The book may have been deleted while the search was paused.
    if (this.query.book !== undefined && scan.book === undefined) return;
    while (!scan.isAtEnd) {
      const postings = scan.step(
        Math.min(window.wanted, SHORT_STEP.postings),
        Infinity,
        isImported ? undefined : "runs",
      );
      for (const { seq, size, keyHash, book, following } of postings) {
        if (seq + (following?.length ?? 0) <= (scan.bookOf(book)?.floor ?? Infinity)) continue;
        // A purge takes a deleted tenant's origins.
        const order = isImported ? scan.timeline.origin(seq)?.slot : seq;
        if (order === undefined || order <= window.after || order >= window.before) return yield SEEK_COST;
        if (isImported && partitions?.[partitionOfPosting(order, keyHash, partitions.length)] === 0) continue;
        const range = { seq, size, keyHash, book, following, owner, order };
        window.found.push(range);
        window.records += recordsOf(range);
      }
      if (window.records > 3 * window.wanted) this.sortAndCut(window, window.wanted);
      yield scan.isAtEnd ? SEEK_COST + postings.length / 4 : SHORT_STEP.postings / 4;
    }
  }

  /** Narrows a window that has over `most` records, as it does where matches suddenly become denser. */
  private sortAndCut(window: Window, most: number): void {
    const { found } = window;
    found.sort(this.backward ? (a, b) => b.order - a.order : (a, b) => a.order - b.order);
    if (window.records <= most) return;
    let kept = 0;
    for (window.records = 0; window.records < most; kept++) window.records += recordsOf(found[kept]!);
    const [next] = found.splice(kept);
    if (next === undefined) return;
    if (this.backward) window.after = next.order;
    else window.before = next.order;
  }
}

function recordsOf({ following }: PostingRange): number {
  return 1 + (following?.length ?? 0);
}

function bytesOf({ size, following }: PostingRange): number {
  return following === undefined ? size : following.reduce((sum, each) => sum + each, size);
}
