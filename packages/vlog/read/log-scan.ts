import type { TenantRow } from "../index/catalog.ts";
import { TenantTimeline } from "../index/imported-seqs.ts";
import { SEEK_COST, tenantFilter, tenantsBetween, type Work, workSlice } from "./log-tenants.ts";
import { LogWindow, type OwnedRange, type Owner } from "./log-window.ts";
import {
  type IndexQuery,
  KEY_SEARCH_RECORDS,
  maskOf,
  partitionOfPosting,
  PostingScan,
  type ScanContext,
  SHORT_STEP,
} from "./posting-scan.ts";
import { TrimRules } from "./trims.ts";

/** A window is made a little larger than the page needs, so that a second one is rarely needed. */
const MARGIN = 1.125;
/** How many times as many seqs a window may span as the one before, if that had few matches. */
const MOST_GROWTH = 16;
/** A window that comes to hold this many times what the page needs is narrowed, which bounds its memory. */
const MOST_EXCESS = 3;

/**
 * Goes through the postings of all tenants in the log's order, a step at a time, as `PostingScan` does for one. It takes
 * a window of seqs, scans each tenant that has records in it, and merges what it found. A window is sized to fill the
 * page, by how dense the matches were in the last one.
 */
export class LogScan {
  readonly position: number;
  readonly backward: boolean;
  /** The seqs that are in no window yet lie strictly between these two. */
  after: number;
  before: number;
  /** How many seqs its windows have spanned. */
  searched: number = 0;
  private readonly context: ScanContext;
  private readonly query: IndexQuery;
  private readonly isWanted: (tenant: TenantRow) => boolean;
  /** For partitions by key. */
  private readonly partitions: Uint8Array | undefined;
  /** The size of the last window, and what it held. */
  private seen: { seqs: number; records: number; bytes: number } = { seqs: 0, records: 0, bytes: 0 };
  private search: Work<void> | undefined;
  /** How many records the window that is being searched should hold. */
  private wanted: number = 0;
  /** The last window that was searched, less what has been given. */
  private ready: LogWindow | undefined;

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

  /** Whether it has postings to give that lie short of `after`, or of `before` if it runs backward. */
  get isAhead(): boolean {
    return Boolean(this.ready?.records);
  }

  get isAtEnd(): boolean {
    return !this.isAhead && this.after + 1 >= this.before;
  }

  /** Gives the next postings, or none while it is still searching. The page has room for so many records and bytes. */
  step(records: number, bytes: number): OwnedRange[] {
    const { isShared = false } = this.context;
    if (!this.ready?.records && !this.isAtEnd) {
      if (!workSlice((this.search ??= this.searchWindow(records, bytes)), isShared).done) return [];
      this.search = undefined;
    }
    const { ready } = this;
    const taken: OwnedRange[] = [];
    if (ready === undefined) return taken;
    const recordsKept = Math.max(0, ready.records - (isShared ? SHORT_STEP.postings : records));
    const bytesKept = isShared ? ready.bytes - SHORT_STEP.bytes : -1;
    while (ready.records > recordsKept && ready.bytes > bytesKept) taken.push(ready.take()!);
    return taken;
  }

  /** Makes the next step start just past this seq. */
  pass(seq: number): void {
    this.ready = undefined;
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
    this.pass(this.backward ? window.after + 1 : window.before - 1);
    this.ready = window;
    this.seen = { seqs: window.before - window.after - 1, records: window.records, bytes: window.bytes };
    this.searched += this.seen.seqs;
  }

  private nextWindow(records: number, bytes: number): LogWindow {
    const { seen, after, before, backward } = this;
    const { index } = this.context;
    const place = index.places.from(backward ? before - 1 : after + 1);
    const recordBytes = seen.records > 0 ? seen.bytes / seen.records : place && place.bodyBytes / place.slots;
    const fitting = Math.min(records, Math.max(bytes, 0) / (recordBytes || 1) + 2);
    const wanted = (this.wanted = Math.ceil(MARGIN * fitting));
    const { index: shares = 0, of = 1 } = this.query.partition ?? {};
    const fewestSeqs = (wanted * of) / [shares].flat().length;
    const bySeen = seen.seqs * Math.min(wanted / seen.records, MOST_GROWTH);
    const mostSeqs = this.query.key === undefined ? Infinity : KEY_SEARCH_RECORDS;
    const seqs = Math.min(Math.ceil(Math.max(fewestSeqs, bySeen)), mostSeqs);
    return backward
      ? new LogWindow(Math.max(after, before - 1 - seqs), before, true)
      : new LogWindow(after, Math.min(before, after + 1 + seqs), false);
  }

  private *searchTenant(window: LogWindow, tenant: TenantRow): Work<void> {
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
    const { book, bookPrefix, books, hidden, tags, key, direction } = this.query;
    const onTrimmed = "skip";
    const query = {
      tenant: id,
      book,
      bookPrefix,
      books,
      hidden,
      tags,
      key,
      direction,
      after,
      before,
      onTrimmed,
    } as const;
    const scan = new PostingScan(this.context, query, partitions);
    const trims = new TrimRules(this.context.index.catalog, query, scan);
    trims.start();
    return { scan, trims, name };
  }

  private *collect(window: LogWindow, owner: Owner, isImported: boolean): Work<void> {
    const { scan } = owner;
    const { partitions, wanted } = this;
    // The book may have been deleted while the search was paused.
    if (this.query.book !== undefined && scan.book === undefined) return;
    for (let isOver = false; !isOver;) {
      const postings = scan.step(Math.min(wanted, SHORT_STEP.postings), Infinity, isImported ? undefined : "runs");
      const ranges: OwnedRange[] = [];
      isOver = scan.isAtEnd;
      for (const { seq, size, keyHash, book, following } of postings) {
        // A purge takes a deleted tenant's origins. And the window may have been narrowed since the scan began.
        const order = isImported ? scan.timeline.origin(seq)?.slot : seq;
        if (order === undefined || order <= window.after || order >= window.before) isOver = true;
        else if (seq + (following?.length ?? 0) <= (scan.bookOf(book)?.floor ?? Infinity)) continue;
        else if (isImported && partitions?.[partitionOfPosting(order, keyHash, partitions.length)] === 0) continue;
        else ranges.push({ seq, size, keyHash, book, following, owner, order });
      }
      window.add(ranges);
      yield SEEK_COST * (scan.tags?.length ?? 1) + (isOver ? postings.length : SHORT_STEP.postings) / 4;
      if (window.records > MOST_EXCESS * wanted) yield* window.narrow(wanted);
    }
  }
}
