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
/** A frozen tenant is still read, and its readers' cursors move on with the log. An import leaves them this much room. */
const FROZEN_SEQS = 2 ** 36;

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

/** A tenant that this froze is unfrozen if the export fails. */
export async function exportTenant(
  session: Session,
  tenant: string,
  path: string,
  freeze: boolean,
): Promise<ExportReport> {
  const report = { books: 0, records: 0, position: 0 };
  const partial = `${path}.partial`;
  const { frozen: wasFrozen } = await session.call("tenant.get", { tenant });
  try {
    if (freeze) await session.call("export.freeze", { tenant, frozen: true });
    const text = withEndLine(linesOf(session, tenant, report));
    await pipeline(text, createWriteStream(partial, { mode: 0o600, flush: true }));
    await rename(partial, path);
    return report;
  } catch (error) {
    if (freeze && !wasFrozen) await session.call("export.freeze", { tenant, frozen: false });
    throw error;
  } finally {
    await rm(partial, { force: true });
  }
}

async function* linesOf(session: Session, tenant: string, report: ExportReport): AsyncGenerator<TenantFileLine> {
  const { retention, weight, quota, frozen } = await session.call("tenant.get", { tenant });
  await session.call("export.begin", { tenant });
  const { addresses } = await session.call("export.addresses", { tenant });
  const books = await listBooks(session, tenant);
  const through = (await session.read({ tenant, limit: 1, direction: "backward" }, { linearizable: true })).position;
  Object.assign(report, { books: books.size, position: through });
  const head = { name: tenant, settings: { retention, weight, quota }, addresses };
  yield { type: "tenant", format: TENANT_FILE_FORMAT, ...head, through: through + (frozen ? FROZEN_SEQS : 0) };
  for (const book of books.values()) yield bookLine(book);
  yield* recordLines(session, tenant, through, books, report);
  yield* rowLines(session, tenant, through);
  yield* floorLines(books, await listBooks(session, tenant), through);
}

async function* rowLines(session: Session, tenant: string, through: number): AsyncGenerator<TenantFileLine> {
  let after: string | undefined;
  do {
    const { rows, next } = await session.call("export.rows", { tenant, through, after });
    if (rows.length > 0) yield { type: "rows", rows };
    after = next;
  } while (after !== undefined);
}

/** A placement names shards of the old log, so only its `by` setting is exported. */
function bookLine({ name, retention, metadata, placement }: BookWithFloors): TenantFileLine {
  const settings = { retention, metadata, placement: placement?.by && { by: placement.by } };
  return { type: "book", book: name, settings };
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
      if (!books.has(reader.book)) throw changed(reader.book);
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
    const { floor = 0, tags = [], createdAt } = now.get(book) ?? {};
    const isSameBook = createdAt === old.createdAt;
    // A library trims its hidden book up to a snapshot, and that snapshot may be too new to be in the export.
    const isTrimSafe = floor <= through && (floor === old.floor || !book.includes(HIDDEN_MARK));
    if (!isSameBook || !isTrimSafe || !isDeepStrictEqual(floorsOf({ ...old, tags }), floorsOf(old)))
      throw changed(book);
    if (floor > 0) yield { type: "floor", book, floor };
    for (const tag of tags) yield { type: "floor", book, tag: tag.tag, floor: tag.floor };
  }
}

function changed(book: string): CommandFailure {
  return new CommandFailure(
    `book ${JSON.stringify(book)} was made, trimmed or deleted during the export. Try again, or use --freeze.`,
  );
}
