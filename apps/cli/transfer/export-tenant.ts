import { createWriteStream } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { pipeline } from "node:stream/promises";
import { isDeepStrictEqual } from "node:util";
import type { Session } from "../../../packages/sdk/session/session.ts";
import type { ExportedBook, TagFloor } from "../../../packages/wire/calls.ts";
import { FrameBuilder } from "../../../packages/wire/frame.ts";
import { MAX_APPEND_TAGS, MAX_TAGS } from "../../../packages/wire/limits.ts";
import { HIDDEN_MARK } from "../../../packages/wire/names.ts";
import { PageReader } from "../../../packages/wire/page.ts";
import type { RecordLabels } from "../../../packages/wire/record.ts";
import { CommandFailure } from "../terminal/failure.ts";
import { TENANT_FILE_FORMAT, type TenantFileLine, withEndLine } from "./tenant-file.ts";

const PAGE = { limit: 1000, maxBytes: 1024 * 1024 };

interface BookWithFloors extends ExportedBook {
  tags: TagFloor[];
}

type BooksByName = Map<string, BookWithFloors>;

interface ExportedRecord {
  seq: number;
  time: number;
  book: string;
  labels: RecordLabels;
  data: Uint8Array | string;
  binary: boolean;
}

export interface ExportReport {
  books: number;
  records: number;
  /** The file has the tenant as it was at this seq. */
  position: number;
}

export async function exportTenant(session: Session, tenant: string, path: string): Promise<ExportReport> {
  const report = { books: 0, records: 0, position: 0 };
  const partial = `${path}.partial`;
  try {
    const text = withEndLine(linesOf(session, tenant, report));
    await pipeline(text, createWriteStream(partial, { mode: 0o600, flush: true }));
    await rename(partial, path);
    return report;
  } finally {
    await rm(partial, { force: true });
  }
}

async function* linesOf(session: Session, tenant: string, report: ExportReport): AsyncGenerator<TenantFileLine> {
  const { retention, weight, quota } = await session.call("tenant.get", { tenant });
  await session.call("export.begin", { tenant });
  const books = await listBooks(session, tenant);
  const through = (await session.read({ tenant, limit: 1, direction: "backward" }, { linearizable: true })).position;
  Object.assign(report, { books: [...books.values()].filter(({ deleted }) => !deleted).length, position: through });
  yield { type: "tenant", format: TENANT_FILE_FORMAT, name: tenant, settings: { retention, weight, quota }, through };
  yield* deletedLines([...books.values()].filter(({ deleted }) => deleted));
  for (const book of books.values()) if (!book.deleted) yield bookLine(book);
  yield* recordLines(session, tenant, through, books, report);
  yield* floorLines(books, await listBooks(session, tenant), through);
}

/** A placement names shards of the old log, so only its `by` setting is exported. */
function bookLine({ name, retention, metadata, placement }: BookWithFloors): TenantFileLine {
  const settings = { retention, metadata, placement: placement?.by && { by: placement.by } };
  return { type: "book", book: name, settings };
}

/** Deleted books come first: deleting a book also deletes its hidden books, which may have been created since. */
function* deletedLines(books: BookWithFloors[]): Generator<TenantFileLine> {
  yield* books.map(bookLine);
  for (const { name: book, floor } of books) yield { type: "floor", book, floor };
  for (const { name: book } of books) yield { type: "deleted", book };
}

async function listBooks(session: Session, tenant: string): Promise<BooksByName> {
  const books: BooksByName = new Map();
  let after: string | undefined;
  do {
    const page = await session.call("export.books", { tenant, after });
    for (const book of page.books) {
      books.set(book.name, { ...book, tags: book.hasTagFloors ? await listTagFloors(session, tenant, book) : [] });
    }
    after = page.next;
  } while (after !== undefined);
  return books;
}

async function listTagFloors(session: Session, tenant: string, book: ExportedBook): Promise<TagFloor[]> {
  const tags: TagFloor[] = [];
  let after: string | undefined;
  do {
    const page = await session.call("export.tagFloors", { tenant, book: book.name, after });
    tags.push(...page.tags.filter(({ floor }) => floor > book.floor));
    after = page.next;
  } while (after !== undefined);
  return tags;
}

async function* recordLines(
  session: Session,
  tenant: string,
  through: number,
  books: BooksByName,
  report: ExportReport,
): AsyncGenerator<TenantFileLine> {
  const placeholders = placeholdersOf(books);
  for (let after = 0, time = 0; after < through;) {
    const request = { tenant, after, before: through + 1, hidden: true, ...PAGE };
    const page = await session.read(request, { position: through });
    const records = new Map<number, ExportedRecord>();
    while (placeholders.length > 0 && placeholders.at(-1)!.seq <= page.cursor)
      records.set(placeholders.at(-1)!.seq, placeholders.pop()!);
    for (const reader = new PageReader(page); reader.next(); report.records++) {
      if (books.get(reader.book)?.deleted !== false) throw changed(reader.book);
      records.set(reader.seq, recordOf(reader));
    }
    const sorted = [...records.values()].sort((a, b) => a.seq - b.seq);
    for (const record of sorted) time = record.time = Math.max(record.time, time);
    while (sorted.length > 0) yield recordsLine(sorted.splice(0, Math.floor(MAX_APPEND_TAGS / MAX_TAGS)));
    after = page.cursor;
  }
}

/**
 * A condition on a fully trimmed tag still sees the tag's last seq. To keep that, the file has a placeholder record at
 * that seq, which the tag's floor then trims. The result is sorted by falling seq.
 */
function placeholdersOf(books: BooksByName): ExportedRecord[] {
  const bySeq = new Map<number, ExportedRecord>();
  for (const { name: book, tags } of books.values()) {
    for (const { tag, last: seq } of tags.filter(({ floor, last }) => last === floor)) {
      const labels = { tags: [...(bySeq.get(seq)?.labels.tags ?? []), tag] };
      bySeq.set(seq, { seq, time: 0, book, labels, data: "null", binary: false });
    }
  }
  return [...bySeq.values()].sort((a, b) => b.seq - a.seq);
}

function recordOf({ seq, time, book, record }: PageReader): ExportedRecord {
  const labels = { tags: record.tags(), key: record.key(), headers: record.headers() };
  return { seq, time, book, labels, data: record.data(), binary: record.binary };
}

function recordsLine(records: ExportedRecord[]): TenantFileLine {
  const builder = new FrameBuilder();
  builder.begin(records.length);
  for (const { book, labels, data, binary } of records) builder.record(book, labels, data, binary);
  const frame = Buffer.from(builder.finish()).toString("base64");
  return { type: "records", frame, seqs: records.map(({ seq }) => seq), times: records.map(({ time }) => time) };
}

/** A trim during the export may have removed records before they were read, so the floors at its end are exported. */
function* floorLines(before: BooksByName, now: BooksByName, through: number): Generator<TenantFileLine> {
  const floorsOf = ({ tags }: BookWithFloors): unknown => tags.map(({ tag, floor }) => [tag, floor]);
  for (const [book, old] of before) {
    const { floor, tags, deleted, createdAt } = now.get(book) ?? { ...old, deleted: true };
    const isSameBook = deleted === old.deleted && createdAt === old.createdAt;
    // A library trims its hidden book up to a snapshot, and that snapshot may be too new to be in the export.
    const isTrimSafe = floor <= through && (floor === old.floor || !book.includes(HIDDEN_MARK));
    if (!isSameBook || !isTrimSafe || !isDeepStrictEqual(floorsOf({ ...old, tags }), floorsOf(old)))
      throw changed(book);
    if (deleted) continue;
    if (floor > 0) yield { type: "floor", book, floor };
    for (const tag of tags) yield { type: "floor", book, tag: tag.tag, floor: tag.floor };
  }
}

function changed(book: string): CommandFailure {
  return new CommandFailure(
    `book ${JSON.stringify(book)} was made, trimmed or deleted during the export. Stop the tenant's writers, and try again.`,
  );
}
