import { type Task, wait } from "../../log/task.ts";
import { ByteWriter } from "../../wire/bytes.ts";
import { type Chunk, decodePostings, writePosting } from "../index/block.ts";
import { type BookRow, Catalog, SYSTEM_TENANT, trimSeqOf } from "../index/catalog.ts";
import { expiryKey, setDeadline, setStreamCheck } from "../index/deadlines.ts";
import { idOfKey, isTenantStream, keyOfId, keyOfSeq } from "../index/keys.ts";
import type { Posting } from "../index/posting.ts";
import type { Table } from "../index/table.ts";
import type { JanitorScene } from "./scene.ts";

const SLICE_ROWS = 500;

type Rows<Row extends object> = Pick<Table<Row>, "slices" | "set">;

/** Takes what is dead out of the index. No verdict depends on any of it, so each gateway does this in its own time. */
export function* purge(scene: JanitorScene): Task {
  const { index } = scene;
  const position = index.position;
  yield* flushed(scene);
  yield* purgePostings(scene);
  yield* purgeRows(scene, position);
  if (index.state.droppedAt >= index.purgedAt) yield* purgePlaces(scene);
  index.purgedAt = position;
  yield* flushed(scene);
  yield* scene.tasks.until(() => !index.postings.isRemoving);
}

/** Waits until the store has all that the index has now. */
export function* flushed({ index, tasks }: JanitorScene): Task {
  yield* tasks.until(index.demandFlush());
}

/** Between two slices of work on rows: lets requests have a turn, and keeps the rows that wait for a flush bounded. */
export function* pause({ index, tasks }: Pick<JanitorScene, "index" | "tasks">): Task {
  yield* tasks.breathe();
  yield* tasks.until(() => !index.isFull);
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

/** Visits only the tenants that have trimmed or deleted something. Those that did so after `position` stay listed. */
function* purgeRows(scene: JanitorScene, position: number): Task {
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

function* purgeDeleted(scene: JanitorScene, tenant: number): Task {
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
  const { books, bookNames, producers, origins, imports, losses, tagFloors } = catalog;
  const tables: Rows<object>[] = [books, bookNames, producers, origins, imports, losses, tagFloors];
  for (const table of tables) yield* forEachRow(scene, table, tenant, (key) => table.set(key, undefined));
}

function* purgeTrimmed(scene: JanitorScene, tenant: number): Task {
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

function* forEachRow<Row extends object>(
  scene: JanitorScene,
  table: Rows<Row>,
  tenant: number,
  visit: (key: string, row: Row) => void,
): Task {
  for (const rows of table.slices(SLICE_ROWS, keyOfId(tenant))) {
    for (const [key, row] of rows) visit(key, row);
    if (rows.length === SLICE_ROWS) yield* pause(scene);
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
