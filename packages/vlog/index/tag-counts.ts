import { LRUCache } from "lru-cache";
import type { Host } from "../../log/ports.ts";
import type { BookRow, Catalog } from "./catalog.ts";
import type { Postings } from "./postings/postings.ts";
import { idOfKey, LAST_BYTE, streamKey, tagOfStream, WHOLE_TENANT } from "./store/keys.ts";

const SLICE_CHUNKS = 1024;
/** The most searches of the runs that the fold makes for one frame. Further tags are assumed to be new. */
const FRAME_SEARCHES = 1024;
const MAX_TENANTS = 100_000;

/** What the counts that follow the fold in the background may use. */
export interface CountingContext {
  host: Pick<Host, "later">;
  catalog: Catalog;
  postings: Postings;
}

type TagSource = Omit<CountingContext, "host">;

/** Whether a tag, as a byte text, has a record in this book that no trim has removed. */
export function hasTag(context: TagSource, tenant: number, book: BookRow, tag: string): boolean {
  return context.postings.last(streamKey(tenant, book.id, tag), context.catalog.floorOf(tenant, book, tag)) > 0;
}

/** Like `hasTag`, but it looks only at the memtable, so it is cheap and may miss. */
export function hasFreshTag(context: TagSource, tenant: number, book: BookRow, tag: string): boolean {
  const last = context.postings.fresh.lastOfTag(tenant, book.id, tag);
  const { catalog } = context;
  return last > 0 && last > catalog.floorOf(tenant, book, tag) && !catalog.erasedSeqs(tenant, last - 1)?.has(last);
}

/** What a running count needs in order to see the tenant as it was when the count began. */
interface Snapshot {
  /** The tenant's last seq. */
  through: number;
  rewrites: number;
  /** The streams of the tags that were found in the memtables. The runs may have them too. */
  recent: Set<string>;
  /** The old values that trims and deletions have since replaced: books by id, and tags' floors by stream. */
  books: Map<number, BookRow>;
  floors: Map<string, number>;
}

/** How many tags one tenant uses. They are counted once from the postings, and the fold then adds each new one. */
export class TagCount {
  /** Whether some tags were assumed to be new without a search. */
  hasGuessed: boolean = false;
  /** The tags that were in use when the count began, and those that have come into use since. */
  private counted: number = 0;
  private added: number = 0;
  private snapshot: Snapshot | undefined;
  private readonly waiting: (() => void)[] = [];
  private readonly context: CountingContext;
  private readonly tenant: number;
  private diedAt: number | undefined;
  private searchesLeft: number = 0;

  constructor(context: CountingContext, tenant: number) {
    this.context = context;
    this.tenant = tenant;
    this.begin();
  }

  /** `undefined` while the count runs. Then it is exact, or too high if `isStale`. */
  get tags(): number | undefined {
    return this.snapshot === undefined ? this.counted + this.added : undefined;
  }

  /** Whether the count may be too high, because a trim may have removed a tag or one may have been counted twice. */
  get isStale(): boolean {
    return this.hasGuessed || this.context.catalog.tenant(this.tenant)?.diedAt !== this.diedAt;
  }

  /** Calls back, perhaps at once, with the current count or, if that is stale, with the count when counting began. */
  whenCounted(done: (tags: number) => void): void {
    if (this.snapshot === undefined) done(this.isStale ? this.counted : this.counted + this.added);
    else this.waiting.push(() => this.whenCounted(done));
  }

  beginFrame(): void {
    this.searchesLeft = FRAME_SEARCHES;
  }

  /** The fold calls this before it posts a record under the tag. */
  use(book: BookRow, tag: string): void {
    if (hasFreshTag(this.context, this.tenant, book, tag)) return;
    const isGuess = --this.searchesLeft < 0;
    this.hasGuessed ||= isGuess;
    if (isGuess || !hasTag(this.context, this.tenant, book, tag)) this.added++;
  }

  beforeRemoval(book: BookRow, tag: string | undefined): void {
    if (this.snapshot === undefined) return;
    const { books, floors } = this.snapshot;
    if (!books.has(book.id)) books.set(book.id, book);
    if (tag === undefined) return;
    const stream = streamKey(this.tenant, book.id, tag);
    if (!floors.has(stream)) floors.set(stream, this.context.catalog.floorOf(this.tenant, books.get(book.id)!, tag));
  }

  private begin(): void {
    const { catalog, postings } = this.context;
    const through = postings.last(streamKey(this.tenant, WHOLE_TENANT), 0);
    const recent = new Set<string>();
    this.snapshot = { through, rewrites: postings.rewrites, recent, books: new Map(), floors: new Map() };
    this.diedAt = catalog.tenant(this.tenant)?.diedAt;
    this.hasGuessed = false;
    this.added = 0;
    this.countRecent(postings.endsInMemory(this.tenant).entries());
  }

  private countRecent(ends: Iterator<[stream: string, last: number], undefined>): void {
    const { recent } = this.snapshot!;
    for (let left = SLICE_CHUNKS, end = ends.next(); !end.done; end = ends.next()) {
      if (this.wasInUse(...end.value)) recent.add(end.value[0]);
      if (--left === 0) return this.context.host.later(() => this.countRecent(ends));
    }
    this.counted = recent.size;
    this.countFrom(streamKey(this.tenant, WHOLE_TENANT + 1));
  }

  private countFrom(from: string): void {
    const { postings, host } = this.context;
    const { recent, rewrites } = this.snapshot!;
    // A purge may have removed postings that the snapshot needs, so the count starts over.
    if (postings.rewrites !== rewrites && this.isStale) return this.begin();
    const ends = postings.endsInRuns(this.tenant, from, SLICE_CHUNKS);
    for (const [stream, last] of ends) if (!recent.has(stream) && this.wasInUse(stream, last)) this.counted++;
    const reached = [...ends.keys()].at(-1);
    if (reached !== undefined) return host.later(() => this.countFrom(reached + LAST_BYTE));
    this.snapshot = undefined;
    for (const wake of this.waiting.splice(0)) wake();
  }

  private wasInUse(stream: string, last: number): boolean {
    const { catalog, postings } = this.context;
    const { through, books, floors } = this.snapshot!;
    const [id, tag] = [idOfKey(stream, 4), tagOfStream(stream)];
    const book = tag === "" ? undefined : (books.get(id) ?? catalog.bookById(this.tenant, id));
    if (book === undefined) return false;
    const floor = floors.get(stream) ?? catalog.floorOf(this.tenant, book, tag);
    return last > through || postings.isErased(stream, last)
      ? postings.last(stream, floor, through + 1) > 0
      : last > floor;
  }
}

/** Tenants' tag counts. Updating one costs a lookup for each tag of each record, so only a tag quota keeps it alive. */
export class TagCounts {
  private readonly context: CountingContext;
  private readonly counts: LRUCache<number, TagCount> = new LRUCache({ maxSize: MAX_TENANTS });

  constructor(context: CountingContext) {
    this.context = context;
  }

  /** Returns the count that the fold must update for this frame. It drops a finished count that no quota needs. */
  kept(tenant: number, isLimited: boolean): TagCount | undefined {
    const count = this.counts.peek(tenant);
    count?.beginFrame();
    if (count === undefined || isLimited || count.tags === undefined) return count;
    this.counts.delete(tenant);
    return undefined;
  }

  /** The fold calls this before it trims the book or one of its tags, and before it deletes the book. */
  beforeRemoval(tenant: number, book: BookRow, tag: string | undefined): void {
    this.counts.peek(tenant)?.beforeRemoval(book, tag);
  }

  /** The tenant's count, which may be stale or still running. If there is none, this starts one. */
  of(tenant: number): TagCount {
    return this.counts.get(tenant) ?? this.begin(tenant);
  }

  /** Calls back, perhaps at once, with a count that reflects every trim so far. */
  recount(tenant: number, done: (tags: number) => void): void {
    const count = this.of(tenant);
    const wasStale = count.isStale;
    count.whenCounted((tags) => {
      if (!wasStale) return done(tags);
      const latest = this.of(tenant);
      (latest === count ? this.begin(tenant) : latest).whenCounted(done);
    });
  }

  private begin(tenant: number): TagCount {
    const count = new TagCount(this.context, tenant);
    this.counts.set(tenant, count, { size: 1 });
    return count;
  }
}
