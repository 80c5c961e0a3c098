import { type Task, wait } from "../../log/task.ts";
import { ByteWriter } from "../../wire/bytes.ts";
import { type BookRow, Catalog, SYSTEM_TENANT, trimSeqOf } from "../index/catalog.ts";
import { expiryKey, setDeadline, setStreamCheck } from "../index/deadlines.ts";
import { type Chunk, decodePostings, writePosting } from "../index/postings/block.ts";
import type { Posting } from "../index/postings/posting.ts";
import { idOfKey, isTenantStream, keyOfId, keyOfSeq, tagOfStream } from "../index/store/keys.ts";
import type { JanitorContext } from "./context.ts";
import { forEachRow, pause, type Rows, SLICE_ROWS } from "./slices.ts";
import { WatchedTags, watchTags } from "./watched-tags.ts";

/** Takes what is dead out of the index. No verdict depends on any of it, so each gateway does this in its own time. */
export function* purge(scene: JanitorContext): Task {
  const { index } = scene;
  const position = index.position;
  yield* flushed(scene);
  yield* reviewWatchedTags(scene);
  yield* purgePostings(scene);
  yield* purgeRows(scene, position);
  if (index.state.droppedAt >= index.purgedAt) yield* purgePlaces(scene);
  index.purgedAt = position;
  yield* flushed(scene);
  yield* scene.tasks.until(() => !index.postings.isRemoving);
}

/** Waits until the store has all that the index has now. */
export function* flushed({ index, tasks }: JanitorContext): Task {
  yield* tasks.until(index.demandFlush());
}

/** Only a tenant that has trimmed has postings to lose, and deleting a control book lists its tenant too. */
function* reviewWatchedTags(scene: JanitorContext): Task {
  const { catalog } = scene.index;
  for (const deaths of catalog.deaths.slices(SLICE_ROWS)) {
    for (const [key] of deaths) {
      const tenant = idOfKey(key, 0);
      if (catalog.tenant(tenant) !== undefined) yield* watchTags(scene, tenant);
      yield* pause(scene);
    }
  }
}

function* purgePostings({ index, store, tasks }: JanitorContext): Task {
  const { postings, catalog } = index;
  yield* tasks.until(() => !postings.isMerging && !index.isFlushing);
  // Judged by the stored rows alone: after a crash the log is replayed from them, and must find what it found before.
  const stored = new Catalog(store, catalog.facts, 1 / 8);
  const sieve = new Sieve(stored, catalog, (seq) => index.state.needsChunk(seq));
  const adopt = yield* wait<() => void>((done) => postings.rewrite((chunk) => sieve.sift(chunk), done));
  // No manifest may name the new run without the rows of its losses, and refunds need the postings that it lacks.
  yield* tasks.until(() => !index.isFlushing && index.trimmedBytes.isSettled);
  adopt();
}

class Sieve {
  private readonly catalog: Catalog;
  /** Told of each trim whose postings go, so that a reader can still learn of the gap. */
  private readonly live: Catalog;
  private readonly needsChunk: (seq: number) => boolean;
  private readonly out: ByteWriter = new ByteWriter(1024);
  private stream: { key: string; tenant: number; book: number; tag: string } = { key: "", tenant: 0, book: 0, tag: "" };
  /** Those of the stream's tenant, once it has lost something. */
  private watched: WatchedTags | undefined;
  /** The book whose loss was noted last. */
  private noted: BookRow | undefined;
  private last: { id: number; book: BookRow | undefined } | undefined;

  constructor(catalog: Catalog, live: Catalog, needsChunk: (seq: number) => boolean) {
    this.live = live;
    this.catalog = catalog;
    this.needsChunk = needsChunk;
  }

  sift(chunk: Chunk): Chunk | undefined {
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

  /**
   * Called for a dead posting of any stream: a trim may be stored after the tenant's streams were sifted, and before
   * its books' are.
   */
  private noteLoss(book: BookRow, seq: number): void {
    const { live } = this;
    const { tenant, tag } = this.stream;
    if (tag !== "") (this.watched ??= new WatchedTags(live, tenant)).noteLoss(tag, book, seq);
    if (book === this.noted) return;
    this.noted = book;
    const key = keyOfId(tenant) + keyOfSeq(trimSeqOf(book));
    if (live.losses.get(key) === undefined) live.losses.set(key, { book: book.id, floor: book.floor });
  }

  private filter(chunk: Chunk, lives: (posting: Posting) => boolean): Chunk | undefined {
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
function* purgeRows(scene: JanitorContext, position: number): Task {
  const { catalog } = scene.index;
  for (const deaths of catalog.deaths.slices(SLICE_ROWS)) {
    for (const [key] of deaths) {
      const tenant = idOfKey(key, 0);
      const row = catalog.deaths.get(key)!;
      yield* catalog.tenant(tenant) === undefined ? purgeDeleted(scene, tenant) : purgeTrimmed(scene, tenant);
      if (row.seq <= position && catalog.deaths.get(key)!.seq === row.seq) catalog.deaths.set(key, undefined);
      yield* pause(scene);
    }
  }
}

function* purgeDeleted(scene: JanitorContext, tenant: number): Task {
  const { catalog } = scene.index;
  yield* forEachRow(scene, catalog.tokens, tenant, (key, token) => {
    catalog.tokens.set(key, undefined);
    if (token.expiresAt !== undefined) catalog.tokensByExpiry.set(expiryKey(tenant, token), undefined);
  });
  yield* forEachRow(scene, catalog.deadlines, tenant, (key) =>
    setDeadline(catalog, tenant, idOfKey(key, 4), undefined),
  );
  yield* forEachRow(scene, catalog.streamChecks, tenant, (key) =>
    setStreamCheck(catalog, tenant, idOfKey(key, 4), undefined),
  );
  const { books, bookNames, producers, origins, imports, losses, tagLosses, tagFloors } = catalog;
  const tables: Rows<object>[] = [books, bookNames, producers, origins, imports, losses, tagLosses, tagFloors];
  for (const table of tables) yield* forEachRow(scene, table, tenant, (key) => table.set(key, undefined));
}

function* purgeTrimmed(scene: JanitorContext, tenant: number): Task {
  const { catalog } = scene.index;
  // A book's latest loss stands for its earlier ones.
  const latest = new Map<number, string>();
  yield* forEachRow(scene, catalog.losses, tenant, (key, { book }) => {
    const dead = catalog.bookById(tenant, book) === undefined ? key : latest.get(book);
    if (dead !== undefined) catalog.losses.set(dead, undefined);
    latest.set(book, key);
  });
  yield* forEachRow(scene, catalog.tagFloors, tenant, (key, { floor }) => {
    if (floor <= (catalog.bookById(tenant, idOfKey(key, 4))?.floor ?? Infinity)) catalog.tagFloors.set(key, undefined);
  });
}

function* purgePlaces({ index, store }: JanitorContext): Task {
  const { places, state } = index;
  const isDropped = (segment: number): boolean => segment < state.nextSegment && !state.segments.has(segment);
  for (let from: string | undefined = ""; from !== undefined;) {
    const { writes, next } = places.findDropped(from, isDropped);
    yield* wait((done) => store.write(writes, done));
    from = next;
  }
}
