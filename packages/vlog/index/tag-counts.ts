import { LRUCache } from "lru-cache";
import type { Host } from "../../log/ports.ts";
import type { BookRow, Catalog } from "./catalog.ts";
import type { Postings } from "./postings/postings.ts";
import { idOfKey, keyOfId, LAST_BYTE, streamKey, tagOfStream, WHOLE_TENANT } from "./store/keys.ts";

const SLICE_CHUNKS = 1024;
/** Searches of the runs that one frame may cost the fold. */
const FRAME_SEARCHES = 1024;
const MAX_TENANTS = 100_000;

export interface TagContext {
  host: Pick<Host, "later">;
  catalog: Catalog;
  postings: Postings;
}

/** Whether a tag, as a byte text, has a record in this book that no trim has removed. */
export function hasTag(scene: Omit<TagContext, "host">, tenant: number, book: BookRow, tag: string): boolean {
  return scene.postings.last(streamKey(tenant, book.id, tag), scene.catalog.floorOf(tenant, book, tag)) > 0;
}

/** The same as far as the newest postings show, which takes no search. `parent` is the book's stream. */
export function hasFreshTag(scene: Omit<TagContext, "host">, book: BookRow, parent: string, tag: string): boolean {
  const last = scene.postings.fresh.lastOfTag(parent, tag);
  return last > 0 && last > scene.catalog.floorOf(idOfKey(parent, 0), book, tag);
}

/** What a count under way needs, to see the tenant as it was when the count began. */
interface Snapshot {
  /** The tenant's last seq. */
  through: number;
  rewrites: number;
  /** The tags that were found in memory. Runs may have them too. */
  recent: Set<string>;
  /** What trims and deletions have replaced since: books by id, and tags' floors by stream. */
  books: Map<number, BookRow>;
  floors: Map<string, number>;
}

/** The tags in use in one tenant's books. It is counted once from the postings, and the fold then tells it of each tag. */
export class TagCount {
  /** Some tags were counted as new without a look. */
  hasGuessed: boolean = false;
  /** Those that were in use when the count began, and those that have come into use since. */
  private counted: number = 0;
  private added: number = 0;
  private snapshot: Snapshot | undefined;
  private readonly waiting: (() => void)[] = [];
  private readonly scene: TagContext;
  private readonly tenant: number;
  private diedAt: number | undefined;
  private searchesLeft: number = 0;

  constructor(scene: TagContext, tenant: number) {
    this.scene = scene;
    this.tenant = tenant;
    this.begin();
  }

  /** Exact, or too high if the count is stale. */
  get tags(): number | undefined {
    return this.snapshot === undefined ? this.counted + this.added : undefined;
  }

  /** Whether a trim may have ended some of them, or some may have been counted twice. */
  get isStale(): boolean {
    return this.hasGuessed || this.scene.catalog.tenant(this.tenant)?.diedAt !== this.diedAt;
  }

  /** Calls back, perhaps at once, with the exact count of now or, if that is not known, of when the count began. */
  whenCounted(done: (tags: number) => void): void {
    if (this.snapshot === undefined) done(this.isStale ? this.counted : this.counted + this.added);
    else this.waiting.push(() => this.whenCounted(done));
  }

  beginFrame(): void {
    this.searchesLeft = FRAME_SEARCHES;
  }

  /** Before a record is posted under the tag. */
  use(book: BookRow, parent: string, tag: string): void {
    if (hasFreshTag(this.scene, book, parent, tag)) return;
    const isGuess = --this.searchesLeft < 0;
    this.hasGuessed ||= isGuess;
    if (isGuess || !hasTag(this.scene, this.tenant, book, tag)) this.added++;
  }

  beforeRemoval(book: BookRow, tag: string | undefined): void {
    if (this.snapshot === undefined) return;
    const { books, floors } = this.snapshot;
    if (!books.has(book.id)) books.set(book.id, book);
    if (tag === undefined) return;
    const stream = streamKey(this.tenant, book.id, tag);
    if (!floors.has(stream)) floors.set(stream, this.scene.catalog.floorOf(this.tenant, books.get(book.id)!, tag));
  }

  private begin(): void {
    const { catalog, postings } = this.scene;
    const through = postings.last(streamKey(this.tenant, WHOLE_TENANT), 0);
    const recent = new Set<string>();
    this.snapshot = { through, rewrites: postings.rewrites, recent, books: new Map(), floors: new Map() };
    this.diedAt = catalog.tenant(this.tenant)?.diedAt;
    this.hasGuessed = false;
    this.added = 0;
    this.countRecent(postings.endsInMemory(keyOfId(this.tenant)).entries());
  }

  private countRecent(ends: Iterator<[stream: string, last: number], undefined>): void {
    const { recent } = this.snapshot!;
    for (let left = SLICE_CHUNKS, end = ends.next(); !end.done; end = ends.next()) {
      if (this.wasInUse(...end.value)) recent.add(end.value[0]);
      if (--left === 0) return this.scene.host.later(() => this.countRecent(ends));
    }
    this.counted = recent.size;
    this.countFrom(streamKey(this.tenant, WHOLE_TENANT + 1));
  }

  private countFrom(from: string): void {
    const { postings, host } = this.scene;
    const { recent, rewrites } = this.snapshot!;
    // A purge has taken postings that the snapshot needs.
    if (postings.rewrites !== rewrites && this.isStale) return this.begin();
    const ends = postings.endsInRuns(keyOfId(this.tenant), from, SLICE_CHUNKS);
    for (const [stream, last] of ends) if (!recent.has(stream) && this.wasInUse(stream, last)) this.counted++;
    const reached = [...ends.keys()].at(-1);
    if (reached !== undefined) return host.later(() => this.countFrom(reached + LAST_BYTE));
    this.snapshot = undefined;
    for (const wake of this.waiting.splice(0)) wake();
  }

  private wasInUse(stream: string, last: number): boolean {
    const { catalog, postings } = this.scene;
    const { through, books, floors } = this.snapshot!;
    const [id, tag] = [idOfKey(stream, 4), tagOfStream(stream)];
    const book = tag === "" ? undefined : (books.get(id) ?? catalog.bookById(this.tenant, id));
    if (book === undefined) return false;
    const floor = floors.get(stream) ?? catalog.floorOf(this.tenant, book, tag);
    return last > through ? postings.last(stream, floor, through + 1) > 0 : last > floor;
  }
}

/** Keeping a count costs a lookup for each tag of each record, so only tenants with a quota of tags have one kept. */
export class TagCounts {
  private readonly scene: TagContext;
  private readonly counts: LRUCache<number, TagCount> = new LRUCache({
    maxSize: MAX_TENANTS,
    sizeCalculation: () => 1,
  });

  constructor(scene: TagContext) {
    this.scene = scene;
  }

  /** For the fold, at each frame. It must tell a count that goes on of every tag. */
  kept(tenant: number, isLimited: boolean): TagCount | undefined {
    const count = this.counts.peek(tenant);
    count?.beginFrame();
    if (count === undefined || isLimited || count.tags === undefined) return count;
    this.counts.delete(tenant);
    return undefined;
  }

  /** For the fold: before a trim of the book or of one tag of it, and before the book's deletion. */
  beforeRemoval(tenant: number, book: BookRow, tag: string | undefined): void {
    this.counts.peek(tenant)?.beforeRemoval(book, tag);
  }

  /** The count as it stands, which may be stale or under way. */
  of(tenant: number): TagCount {
    return this.counts.get(tenant) ?? this.begin(tenant);
  }

  /** Calls back, perhaps at once, with a count that knows of every trim so far. */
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
    const count = new TagCount(this.scene, tenant);
    this.counts.set(tenant, count);
    return count;
  }
}
