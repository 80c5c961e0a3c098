import { type Task, wait } from "../../log/task.ts";
import { ByteWriter } from "../../wire/bytes.ts";
import { type BookRow, Catalog, SYSTEM_TENANT, trimSeqOf } from "../index/catalog.ts";
import { setDeadline, setExpiryCheck } from "../index/deadlines.ts";
import { type PostingChunk, decodePostings, writePosting } from "../index/postings/block.ts";
import type { Posting } from "../index/postings/posting.ts";
import { idOfKey, isTenantStream, keyOfId, keyOfSeq, tagOfStream } from "../index/store/keys.ts";
import { setToken } from "../index/tokens.ts";
import type { JanitorContext } from "./context.ts";
import { forEachRow, endSlice, type SlicedTable, SLICE_ROWS } from "./slices.ts";
import { WatchedTags, watchTags } from "./watched-tags.ts";

/** The tables whose keys start with a tenant's id, and whose rows no other table lists. */
const TABLES_BY_TENANT = [
  "books",
  "deletedBooks",
  "bookNames",
  "producers",
  "origins",
  "imports",
  "losses",
  "tagLosses",
  "tagFloors",
  "erased",
  "changes",
] as const;

/** Removes dead postings and rows from the index. No verdict depends on them, so each gateway purges when it likes. */
export function* purge(context: JanitorContext): Task {
  const { index } = context;
  const position = index.position;
  yield* flushed(context);
  yield* reviewWatchedTags(context);
  yield* purgePostings(context);
  yield* purgeRows(context, position);
  if (index.state.droppedAt >= index.purgedAt) yield* purgePlaces(context);
  index.purgedAt = position;
  yield* flushed(context);
  yield* context.tasks.until(() => !index.postings.isRemoving);
}

/** Waits until the store has all that the index holds at this moment. */
export function* flushed({ index, tasks }: JanitorContext): Task {
  yield* tasks.until(index.demandFlush());
}

/** Updates the watched tags of the tenants in `deaths`, which lists all that have trimmed or deleted a book. */
function* reviewWatchedTags(context: JanitorContext): Task {
  for (const tenant of tenantsWithDeaths(context)) {
    if (context.index.catalog.tenant(tenant) !== undefined) yield* watchTags(context, tenant);
    yield* endSlice(context);
  }
}

function* tenantsWithDeaths({ index }: JanitorContext): Generator<number> {
  for (const rows of index.catalog.deaths.slices(SLICE_ROWS)) for (const [key] of rows) yield idOfKey(key, 0);
}

function* purgePostings({ index, store, tasks }: JanitorContext): Task {
  const { postings, catalog } = index;
  yield* tasks.until(() => !postings.isMerging && !index.isFlushing);
  // Only the stored rows decide what is dead: after a crash the fold replays from them, and needs the same postings.
  const stored = new Catalog(store, catalog.facts, 1 / 8);
  const filter = new DeadPostingFilter(stored, catalog, (seq) => index.state.needsChunk(seq));
  const adopt = yield* wait<() => void>((done) => postings.rewrite((chunk) => filter.sift(chunk), done));
  // A manifest must not name the new run without its rows of losses, and `TrimmedBytes` needs the dead postings.
  yield* tasks.until(() => !index.isFlushing && index.trimmedBytes.isSettled);
  adopt();
}

/** Takes the dead postings out of each chunk, and records what was lost. */
class DeadPostingFilter {
  private readonly catalog: Catalog;
  /** The current catalog. Each trim whose postings are removed is noted in it, so that readers can learn of the gap. */
  private readonly live: Catalog;
  private readonly needsChunk: (seq: number) => boolean;
  private readonly out: ByteWriter = new ByteWriter(1024);
  private stream: { key: string; tenant: number; book: number; tag: string } = { key: "", tenant: 0, book: 0, tag: "" };
  /** The watched tags of the current stream's tenant. They are loaded at its first loss. */
  private watched: WatchedTags | undefined;
  /** The book whose loss was noted last. */
  private noted: BookRow | undefined;
  private last: { id: number; book: BookRow | undefined } | undefined;

  constructor(catalog: Catalog, live: Catalog, needsChunk: (seq: number) => boolean) {
    this.live = live;
    this.catalog = catalog;
    this.needsChunk = needsChunk;
  }

  sift(chunk: PostingChunk): PostingChunk | undefined {
    if (chunk.stream !== this.stream.key) {
      const key = chunk.stream;
      if (idOfKey(key, 0) !== this.stream.tenant) this.watched = undefined;
      this.stream = { key, tenant: idOfKey(key, 0), book: idOfKey(key, 4), tag: tagOfStream(key) };
      this.last = undefined;
    }
    if (this.stream.tenant === SYSTEM_TENANT) return this.filter(chunk, ({ seq }) => this.needsChunk(seq));
    const tenant = this.catalog.tenant(this.stream.tenant);
    if (tenant === undefined) return undefined;
    if (chunk.first > (tenant.diedAt ?? 0)) return chunk;
    const erased = this.catalog.erasedSeqs(tenant.id, chunk.first - 1);
    const unerased = erased ? this.filter(chunk, ({ seq }) => !erased.has(seq)) : chunk;
    return unerased && this.withoutTrimmed(unerased);
  }

  private withoutTrimmed(chunk: PostingChunk): PostingChunk | undefined {
    if (isTenantStream(chunk.stream)) return this.filter(chunk, ({ seq, book }) => this.lives(seq, book));
    const book = this.bookOf(this.stream.book);
    if (book === undefined) return undefined;
    if (chunk.first > book.floor) return chunk;
    if (chunk.last > book.floor) return this.filter(chunk, ({ seq }) => this.lives(seq, book.id));
    this.noteLoss(book, chunk.last);
    return undefined;
  }

  private bookOf(id: number): BookRow | undefined {
    if (this.last?.id !== id) this.last = { id, book: this.catalog.bookById(this.stream.tenant, id) };
    return this.last.book;
  }

  private lives(seq: number, id: number): boolean {
    const book = this.bookOf(id);
    if (book === undefined || seq > book.floor) return book !== undefined;
    this.noteLoss(book, seq);
    return false;
  }

  /** Called for every kind of stream, as a trim may be stored between the sifting of a tenant's and of its books'. */
  private noteLoss(book: BookRow, seq: number): void {
    const { live } = this;
    const { tenant, tag } = this.stream;
    if (tag !== "") (this.watched ??= new WatchedTags(live, tenant)).noteLoss(tag, book, seq);
    if (book === this.noted) return;
    this.noted = book;
    const key = keyOfId(tenant) + keyOfSeq(trimSeqOf(book));
    if (live.losses.get(key) === undefined) live.losses.set(key, { book: book.id, floor: book.floor });
  }

  private filter(chunk: PostingChunk, lives: (posting: Posting) => boolean): PostingChunk | undefined {
    const all = decodePostings(chunk);
    const kept = all.filter(lives);
    if (kept.length === 0 || kept.length === all.length) return kept.length === 0 ? undefined : chunk;
    const { out } = this;
    out.length = 0;
    kept.forEach(({ seq, size, keyHash, book }, at) => {
      if (at > 0) out.varint(seq - kept[at - 1]!.seq);
      writePosting(out, size, keyHash, isTenantStream(chunk.stream) ? book : undefined);
    });
    return { stream: chunk.stream, first: kept[0]!.seq, last: kept.at(-1)!.seq, postings: out.view() };
  }
}

/** Visits only the tenants that have trimmed or deleted something. Those that did so after `position` stay listed. */
function* purgeRows(context: JanitorContext, position: number): Task {
  const { catalog } = context.index;
  for (const tenant of tenantsWithDeaths(context)) {
    const key = keyOfId(tenant);
    const { seq } = catalog.deaths.get(key)!;
    yield* catalog.tenant(tenant) === undefined
      ? purgeDeleted(context, tenant)
      : purgeTrimmed(context, tenant, position);
    if (seq <= position && catalog.deaths.get(key)!.seq === seq) catalog.deaths.set(key, undefined);
    yield* endSlice(context);
  }
}

function* purgeDeleted(context: JanitorContext, tenant: number): Task {
  const { catalog } = context.index;
  yield* forEachRow(context, catalog.tokens, tenant, (_key, token) => setToken(catalog, tenant, token, false));
  const { deadlines, expiryChecks } = catalog;
  yield* forEachRow(context, deadlines, tenant, (key) => setDeadline(catalog, tenant, idOfKey(key, 4)));
  yield* forEachRow(context, expiryChecks, tenant, (key) => setExpiryCheck(catalog, tenant, idOfKey(key, 4)));
  for (const name of TABLES_BY_TENANT) yield* clearRows(context, catalog[name], tenant);
}

function clearRows(context: JanitorContext, table: SlicedTable<object>, tenant: number): Task {
  return forEachRow(context, table, tenant, (key) => table.set(key, undefined));
}

function* purgeTrimmed(context: JanitorContext, tenant: number, position: number): Task {
  const { catalog } = context.index;
  yield* forEachRow(context, catalog.erased, tenant, (key, { at }) => {
    if (at <= position) catalog.erased.set(key, undefined);
  });
  const row = catalog.tenant(tenant);
  if (row?.erasedThrough && row.erasedAt! <= position)
    catalog.tenants.set(keyOfId(tenant), { ...row, erasedThrough: undefined });
  yield* forEachRow(context, catalog.changes, tenant, (key) => {
    if (catalog.tenant(tenant)?.move === undefined) catalog.changes.set(key, undefined);
  });
  // A book's latest loss covers its earlier ones, so only that is kept.
  const latest = new Map<number, string>();
  yield* forEachRow(context, catalog.losses, tenant, (key, { book }) => {
    const dead = catalog.bookById(tenant, book) === undefined ? key : latest.get(book);
    if (dead !== undefined) catalog.losses.set(dead, undefined);
    latest.set(book, key);
  });
  yield* forEachRow(context, catalog.tagFloors, tenant, (key, { floor }) => {
    if (floor <= (catalog.bookById(tenant, idOfKey(key, 4))?.floor ?? Infinity)) catalog.tagFloors.set(key, undefined);
  });
}

function* purgePlaces({ index, store }: JanitorContext): Task {
  for (let from: string | undefined = ""; from !== undefined;) {
    const { writes, next } = index.places.findDropped(from, (segment) => index.state.isDropped(segment));
    yield* wait((done) => store.write(writes, done));
    from = next;
  }
}
