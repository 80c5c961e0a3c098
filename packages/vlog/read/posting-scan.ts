import type { Host } from "../../log/ports.ts";
import type { LogState } from "../../log/state.ts";
import { HIDDEN_MARK, isAmongBooks } from "../../wire/names.ts";
import { hashSeq, hashText, type Partition, partitionOfHash } from "../../wire/partition.ts";
import type { ReadRequest } from "../../wire/requests.ts";
import type { BodyCache } from "../cache/body-cache.ts";
import type { BookRow } from "../index/catalog.ts";
import { TenantTimeline } from "../index/imported-seqs.ts";
import type { LogIndex } from "../index/log-index.ts";
import type { Place } from "../index/places.ts";
import { NO_KEY, type Posting } from "../index/postings/posting.ts";
import { keyOfName, streamKey, WHOLE_TENANT } from "../index/store/keys.ts";

/** How many postings one step gives, and how many it looks at, before other work has a turn. */
const STEP_POSTINGS = 16_384;
const STEP_SEEN = 8 * STEP_POSTINGS;
/** The same, and how many bytes of records it gives, while other tenants wait for their turn. */
export const SHORT_STEP = { postings: 512, seen: 8192, bytes: 128 * 1024 };
/** A page of a read by key ends once it has searched this many records, since a key may be anywhere or nowhere. */
export const KEY_SEARCH_RECORDS: number = STEP_SEEN;

export interface IndexQuery extends Omit<ReadRequest, "tenant" | "waitMs" | "idleWaitMs" | "position"> {
  /** `LOG_READERS` for a read across tenants. */
  tenant: number;
  /** For a count: see `count.ts`. */
  cursors?: number[] | undefined;
  /** If given, only the seqs for which it is true can match. */
  admits?: ((seq: number) => boolean) | undefined;
  /** For a move's own reads, which go on while the tenant is held. */
  isOfMove?: boolean | undefined;
  onWait?: WaitListener | undefined;
}

/** Hears of each wait of a traced read as it ends: for a turn on the event loop, or for a fetch from a shard. */
export type WaitListener = (stage: "turn" | "fetch", sinceMs: number, shard?: string) => void;

/** Calls back when the tenant may take the next step of a read, or never if the read is to stop. */
export type Pacing = (step: () => void) => void;

export interface ReadContext {
  host: Pick<Host, "later">;
  index: LogIndex;
  bodies: Pick<BodyCache, "load">;
  head: LogState;
  /** Whether other tenants are active. */
  isShared?: boolean;
}

export type ScanContext = Pick<ReadContext, "index" | "head" | "isShared">;

/** A posting, and the sizes of the same book's postings at the seqs right after it. */
export interface PostingRange extends Posting {
  following: number[] | undefined;
}

/**
 * Goes through the postings that a query selects, a step at a time, as of the index's position when the scan began.
 * A posting is the index's entry for one record: its seq, size, book and key's hash.
 */
export class PostingScan {
  readonly position: number;
  readonly backward: boolean;
  readonly tags: string[] | undefined;
  /** The one book, if the query names one and it exists. */
  readonly book: BookRow | undefined;
  readonly timeline: TenantTimeline;
  /** The seqs that remain to be scanned lie strictly between these two. */
  after: number;
  before: number;
  isAtEnd: boolean = false;
  /** How many postings it has passed, wanted or not. */
  searched: number = 0;
  /** The shard of the batch that `placeOf` found last, unless its segment was dropped. */
  shard: string | undefined;
  private readonly index: LogIndex;
  private readonly head: LogState;
  private readonly query: IndexQuery;
  private readonly most: typeof SHORT_STEP;
  /** For each partition, 1 if it is wanted. */
  private readonly partitions: Uint8Array | undefined;
  private readonly keyHash: number | undefined;
  /** Across a tenant: the books met in this step, `undefined` for those that the query leaves out. */
  private readonly books: Map<number, BookRow | undefined> = new Map();
  private place: Place | undefined;

  /** Scans of many tenants share one mask of `partitions`, which can be large. */
  constructor(
    { index, head, isShared }: ScanContext,
    query: IndexQuery,
    partitions: Uint8Array | undefined = query.partition && maskOf(query.partition),
  ) {
    this.most = isShared ? SHORT_STEP : { postings: STEP_POSTINGS, seen: STEP_SEEN, bytes: Infinity };
    this.head = head;
    this.index = index;
    this.query = query;
    this.position = index.position;
    this.backward = query.direction === "backward";
    this.tags = query.tags?.length ? [...new Set(query.tags)] : undefined;
    this.book = query.book === undefined ? undefined : index.catalog.book(query.tenant, query.book);
    this.timeline = new TenantTimeline(index, query.tenant);
    this.partitions = partitions;
    this.keyHash = query.key === undefined ? undefined : hashText(query.key);
    const sinceSeq = query.since === undefined ? 0 : this.timeline.lastBefore(query.since, this.position);
    this.after = Math.max(query.after ?? 0, sinceSeq);
    this.before = Math.min(query.before ?? Infinity, this.position + 1);
  }

  /**
   * Gives the next postings of the wanted partitions and key hash, `wanted` at most. Each tag's scan also stops one posting past
   * `wantedBytes`. `keeps` filters the postings that were found under a tag. With `"runs"` in its place, a forward scan
   * of one stream joins adjacent postings into a range.
   */
  step(
    wanted: number,
    wantedBytes: number,
    keeps?: ((posting: Posting, tag: string) => boolean) | "runs",
  ): PostingRange[] {
    const { most } = this;
    const [limit, maxBytes] = [Math.min(wanted, most.postings), Math.min(wantedBytes, most.bytes)];
    const tags = this.tags ?? [""];
    const sign = this.backward ? -1 : 1;
    const joins = keeps === "runs" && tags.length === 1 && !this.backward;
    const scans = tags.map((tag) => this.scanTag(tag, limit, maxBytes, Math.ceil(most.seen / tags.length), joins));
    this.books.clear();
    this.place = undefined;
    // Past the end of the shortest scan, one tag's postings are missing. So the merged result stops there.
    let reached = sign * Math.min(...scans.map((scan) => sign * scan.reached));
    const lists = scans.map(({ found }, at) =>
      typeof keeps === "function" ? found.filter((posting) => keeps(posting, tags[at]!)) : found,
    );
    let postings = lists[0]!;
    if (lists.length > 1) {
      const merged = lists.flat().sort((a, b) => sign * (a.seq - b.seq));
      postings = merged.filter(({ seq }, at) => sign * seq <= sign * reached && seq !== merged[at - 1]?.seq);
      if (postings.length > limit) reached = (postings = postings.slice(0, limit)).at(-1)!.seq;
    }
    this.isAtEnd = !Number.isFinite(reached);
    if (!this.isAtEnd) this.pass(reached);
    return postings;
  }

  /** Makes the next step start just past this seq. */
  pass(seq: number): void {
    if (this.backward) this.before = seq;
    else this.after = seq;
  }

  /** The book of a posting, unless it is deleted or the query leaves it out. */
  bookOf(id: number): BookRow | undefined {
    const known = this.book ?? this.books.get(id);
    if (known !== undefined || this.books.has(id)) return known;
    const { tenant, bookPrefix = "", books, hidden } = this.query;
    const book = this.index.catalog.bookById(tenant, id);
    const isInReach = book?.name.startsWith(bookPrefix) && (books === undefined || isAmongBooks(book.name, books));
    const isShown = isInReach && (hidden || !book!.name.includes(HIDDEN_MARK));
    this.books.set(id, isShown ? book : undefined);
    return isShown ? book : undefined;
  }

  placeOf(slot: number): Place | undefined {
    const { place } = this;
    if (place !== undefined && slot >= place.first && slot < place.first + place.slots) return place;
    this.place = this.index.places.of(slot);
    this.shard = this.place && this.head.segments.get(this.place.segment)?.shard;
    return this.place;
  }

  /** `reached` is the last seq looked at, or infinite at the stream's end. */
  private scanTag(
    tag: string,
    limit: number,
    maxBytes: number,
    mostSeen: number,
    joins: boolean,
  ): { found: PostingRange[]; reached: number } {
    const { after, before, backward, partitions, keyHash: wantedHash } = this;
    const stream = streamKey(this.query.tenant, this.book?.id ?? WHOLE_TENANT, keyOfName(tag));
    const { admits } = this.query;
    const found: PostingRange[] = [];
    let run: PostingRange | undefined;
    let nextSeq = 0;
    let count = 0;
    let reached = backward ? -Infinity : Infinity;
    let seen = 0;
    let bytes = 0;
    this.index.postings.scan({ stream, after, before, backward }, (seq, size, keyHash, book) => {
      const isInPartition =
        partitions === undefined || partitions[partitionOfPosting(seq, keyHash, partitions.length)] === 1;
      const isWanted = isInPartition && (wantedHash ?? keyHash) === keyHash && (admits === undefined || admits(seq));
      const isLast = isWanted && (++count >= limit || bytes >= maxBytes);
      if (isWanted) {
        if (joins && seq === nextSeq && book === run?.book) (run.following ??= []).push(size);
        else found.push((run = { seq, size, keyHash, book, following: undefined }));
        nextSeq = seq + 1;
        bytes += size;
      }
      if (!isLast && ++seen < mostSeen) return true;
      reached = seq;
      return false;
    });
    this.searched += seen;
    return { found, reached };
  }
}

export function partitionOfPosting(seq: number, keyHash: number, partitions: number): number {
  return partitionOfHash(keyHash === NO_KEY ? hashSeq(seq) : keyHash, partitions);
}

/** For each partition, 1 if it is wanted. */
export function maskOf({ index, of }: Partition): Uint8Array {
  const mask = new Uint8Array(of);
  for (const each of [index].flat()) mask[each] = 1;
  return mask;
}
