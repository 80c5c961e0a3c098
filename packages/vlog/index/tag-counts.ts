import { LRUCache } from "lru-cache";
import type { Host } from "../../log/ports.ts";
import type { BookRow, Catalog } from "./catalog.ts";
import { idOfKey, keyOfId, LAST_BYTE, streamKey, tagOfStream, WHOLE_TENANT } from "./keys.ts";
import type { Postings } from "./postings.ts";

const SLICE_CHUNKS = 1024;
const MAX_TENANTS = 100_000;

export interface TagScene {
  host: Pick<Host, "later">;
  catalog: Catalog;
  postings: Postings;
}

/** Whether a tag, as a byte text, has a record in this book that no trim has removed. */
export function hasTag(scene: Omit<TagScene, "host">, tenant: number, book: BookRow, tag: string): boolean {
  return scene.postings.last(streamKey(tenant, book.id, tag), scene.catalog.floorOf(tenant, book, tag)) > 0;
}

/** The tags in use in one tenant's books. It is counted once from the postings, and the fold then tells it of each tag. */
export class TagCount {
  private counted: number = 0;
  /** While counting: the tags that were found in memory, or have come since. Runs may have them too. */
  private recent: Set<string> | undefined = new Set();
  private readonly waiting: (() => void)[] = [];
  private readonly scene: TagScene;
  private readonly tenant: number;
  private readonly diedAt: number | undefined;

  constructor(scene: TagScene, tenant: number) {
    this.scene = scene;
    this.tenant = tenant;
    this.diedAt = scene.catalog.tenant(tenant)?.diedAt;
    for (const [stream, last] of scene.postings.endsInMemory(keyOfId(tenant))) {
      if (this.isInUse(stream, last)) this.recent!.add(stream);
    }
    this.countFrom(streamKey(tenant, WHOLE_TENANT + 1));
  }

  get tags(): number | undefined {
    return this.recent === undefined ? this.counted : undefined;
  }

  /** Whether a trim may have ended some of them. */
  get isStale(): boolean {
    return this.scene.catalog.tenant(this.tenant)?.diedAt !== this.diedAt;
  }

  /** Calls back, perhaps at once. */
  whenCounted(done: (tags: number) => void): void {
    if (this.recent === undefined) done(this.counted);
    else this.waiting.push(() => done(this.counted));
  }

  /** Before a record is posted under the tag. */
  use(book: BookRow, tag: string): void {
    if (hasTag(this.scene, this.tenant, book, tag)) return;
    if (this.recent === undefined) this.counted++;
    else this.recent.add(streamKey(this.tenant, book.id, tag));
  }

  private countFrom(from: string): void {
    const recent = this.recent!;
    const ends = this.scene.postings.endsInRuns(keyOfId(this.tenant), from, SLICE_CHUNKS);
    for (const [stream, last] of ends) if (!recent.has(stream) && this.isInUse(stream, last)) this.counted++;
    const reached = [...ends.keys()].at(-1);
    if (reached !== undefined) return this.scene.host.later(() => this.countFrom(reached + LAST_BYTE));
    this.counted += recent.size;
    this.recent = undefined;
    for (const wake of this.waiting.splice(0)) wake();
  }

  private isInUse(stream: string, last: number): boolean {
    const { catalog } = this.scene;
    const tag = tagOfStream(stream);
    const book = tag === "" ? undefined : catalog.bookById(this.tenant, idOfKey(stream, 4));
    return book !== undefined && last > catalog.floorOf(this.tenant, book, tag);
  }
}

/** Keeping a count costs a lookup for each tag of each record, so only tenants with a quota of tags have one kept. */
export class TagCounts {
  private readonly scene: TagScene;
  private readonly counts: LRUCache<number, TagCount> = new LRUCache({
    maxSize: MAX_TENANTS,
    sizeCalculation: () => 1,
  });

  constructor(scene: TagScene) {
    this.scene = scene;
  }

  /** For the fold, which must tell a count that goes on of every tag. */
  kept(tenant: number, isLimited: boolean): TagCount | undefined {
    const count = this.counts.peek(tenant);
    if (count === undefined || isLimited || count.tags === undefined) return count;
    this.counts.delete(tenant);
    return undefined;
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
