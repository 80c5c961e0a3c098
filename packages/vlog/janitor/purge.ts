import { type Task, wait } from "../../log/task.ts";
import { ByteWriter } from "../../wire/bytes.ts";
import { type Chunk, decodePostings, writePosting } from "../index/block.ts";
import { type BookRow, Catalog, SYSTEM_TENANT, trimSeqOf } from "../index/catalog.ts";
import { idOfKey, isTenantStream, keyOfId, keyOfSeq } from "../index/keys.ts";
import type { Posting } from "../index/posting.ts";
import type { Table } from "../index/table.ts";
import type { JanitorScene } from "./scene.ts";

const SLICE_ROWS = 2000;

type Rows<Row extends object> = Pick<Table<Row>, "slices" | "set" | "unflushed">;

/** Takes what is dead out of the index. No verdict depends on any of it, so each gateway does this in its own time. */
export function* purge(scene: JanitorScene): Task {
  const { index } = scene;
  const position = index.position;
  yield* flushed(scene);
  yield* purgePostings(scene);
  yield* purgeRows(scene);
  yield* purgePlaces(scene);
  index.purgedAt = position;
  yield* flushed(scene);
  yield* scene.tasks.until(() => !index.postings.isRemoving);
}

/** Waits until the store has all that the index has now. */
export function* flushed({ index, tasks }: JanitorScene): Task {
  yield* tasks.until(index.demandFlush());
}

function* purgePostings({ index, store, tasks }: JanitorScene): Task {
  const { postings, catalog } = index;
  yield* tasks.until(() => !postings.isMerging && !index.isFlushing);
  // Judged by the stored rows alone: after a crash the log is replayed from them, and must find what it found before.
  const stored = new Catalog(store, catalog.facts, 1 / 8);
  const sieve = new Sieve(stored, catalog.losses, (seq) => index.state.needsChunk(seq));
  const adopt = yield* wait<() => void>((done) => postings.rewrite((chunk) => sieve.sift(chunk), done));
  // No manifest may name the new run without the rows of its losses, and refunds need the postings that it lacks.
  yield* tasks.until(() => !index.isFlushing && index.refunds.isSettled);
  adopt();
}

class Sieve {
  private readonly catalog: Catalog;
  /** Told of each trim that takes postings out of a tenant's stream, so that a reader can still learn of the gap. */
  private readonly losses: Catalog["losses"];
  private readonly needsChunk: (seq: number) => boolean;
  private readonly out: ByteWriter = new ByteWriter(1024);
  private stream: { key: string; tenant: number; book: number } = { key: "", tenant: 0, book: 0 };
  /** The book whose loss was noted last. */
  private noted: BookRow | undefined;
  private last: { id: number; book: BookRow | undefined } | undefined;

  constructor(catalog: Catalog, losses: Catalog["losses"], needsChunk: (seq: number) => boolean) {
    this.losses = losses;
    this.catalog = catalog;
    this.needsChunk = needsChunk;
  }

  sift(chunk: Chunk): Chunk | undefined {
    if (chunk.stream !== this.stream.key) {
      this.stream = { key: chunk.stream, tenant: idOfKey(chunk.stream, 0), book: idOfKey(chunk.stream, 4) };
      this.last = undefined;
    }
    if (this.stream.tenant === SYSTEM_TENANT) return this.filter(chunk, ({ seq }) => this.needsChunk(seq));
    const tenant = this.catalog.tenant(this.stream.tenant);
    if (tenant === undefined) return undefined;
    if (chunk.first > (tenant.diedAt ?? 0)) return chunk;
    if (isTenantStream(chunk.stream)) return this.filter(chunk, (posting) => this.lives(posting));
    const floor = this.bookOf(this.stream.book)?.floor ?? Infinity;
    if (chunk.first > floor) return chunk;
    return chunk.last > floor ? this.filter(chunk, ({ seq }) => seq > floor) : undefined;
  }

  private bookOf(id: number): BookRow | undefined {
    if (this.last?.id !== id) this.last = { id, book: this.catalog.bookById(this.stream.tenant, id) };
    return this.last.book;
  }

  private lives({ seq, book: id }: Posting): boolean {
    const book = this.bookOf(id);
    if (book === undefined || seq > book.floor) return book !== undefined;
    if (book === this.noted) return false;
    this.noted = book;
    const key = keyOfId(this.stream.tenant) + keyOfSeq(trimSeqOf(book));
    if (this.losses.get(key) === undefined) this.losses.set(key, { book: id, floor: book.floor });
    return false;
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

function* purgeRows(scene: JanitorScene): Task {
  const { catalog } = scene.index;
  const isOrphan = (key: string): boolean => catalog.tenant(idOfKey(key, 0)) === undefined;
  const tables: Rows<object>[] = [
    catalog.tokens,
    catalog.books,
    catalog.bookNames,
    catalog.producers,
    catalog.origins,
    catalog.imports,
  ];
  for (const table of tables) yield* removeWhere(scene, table, isOrphan);
  yield* purgeLosses(scene);
  yield* removeWhere(scene, catalog.tagFloors, (key, { floor }) => {
    return isOrphan(key) || floor <= (catalog.bookById(idOfKey(key, 0), idOfKey(key, 4))?.floor ?? Infinity);
  });
}

/** A book's latest loss stands for its earlier ones. */
function* purgeLosses(scene: JanitorScene): Task {
  const { catalog } = scene.index;
  const latest = new Map<string, string>();
  yield* removeWhere(scene, catalog.losses, (key, { book }) => {
    const tenant = idOfKey(key, 0);
    if (catalog.tenant(tenant) === undefined || catalog.bookById(tenant, book) === undefined) return true;
    const earlier = latest.get(keyOfId(tenant) + keyOfId(book));
    if (earlier !== undefined) catalog.losses.set(earlier, undefined);
    latest.set(keyOfId(tenant) + keyOfId(book), key);
    return false;
  });
}

function* removeWhere<Row extends object>(
  scene: JanitorScene,
  table: Rows<Row>,
  isDead: (key: string, row: Row) => boolean,
): Task {
  for (const rows of table.slices(SLICE_ROWS)) {
    for (const [key, row] of rows) if (isDead(key, row)) table.set(key, undefined);
    if (table.unflushed > 5 * SLICE_ROWS) yield* flushed(scene);
    yield* scene.tasks.breathe();
  }
}

function* purgePlaces({ index, store }: JanitorScene): Task {
  const { places, state } = index;
  const isDropped = (segment: number): boolean => segment < state.nextSegment && !state.segments.has(segment);
  for (let from: string | undefined = ""; from !== undefined;) {
    const { writes, next } = places.findDropped(from, isDropped);
    yield* wait((done) => store.write(writes, done));
    from = next;
  }
}
