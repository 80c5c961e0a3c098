/*
 * Reads a moving tenant for its new log, a step at a time, while it is still in use. First come its rows, table by table.
 * Each later step has the rows that have changed since (the fold lists them in `catalog.changes`), and then the next
 * records. So catching up takes time for what is new, and none for the tenant's size.
 */
import { invariant } from "../../primitives/invariant.ts";
import { WeftlogError } from "../../wire/errors.ts";
import { FrameBuilder } from "../../wire/frame.ts";
import { MAX_APPEND_TAGS } from "../../wire/limits.ts";
import { type Page, PageReader } from "../../wire/page.ts";
import { type BookRow, type CopiedRow, highestOf, type TenantRow, trimSeqOf } from "../index/catalog.ts";
import { noSuchTenant } from "../index/refusals.ts";
import { keyOfId, keyOfSeq } from "../index/store/keys.ts";
import type { Table } from "../index/store/table.ts";
import type { IndexQuery } from "../read/posting-scan.ts";
import type { ImportedRecords } from "./append.ts";
import type { OperationContext } from "./context.ts";
import {
  currentRow,
  fillWithEvents,
  type KeyedTable,
  RowBatch,
  tagLossesOf,
  tenantRow,
  usageRow,
} from "./copy-rows.ts";
import { runQuery } from "./read.ts";

const PAGE = { limit: 4096, maxBytes: 1024 * 1024 };
/** Tags' losses come after the records, since from then on the other log has whatever a trim takes. */
const STAGES = [
  "books",
  "deletedBooks",
  "tagFloors",
  "tokens",
  "producers",
  "audit",
  "records",
  "tagLosses",
  "following",
] as const;

/** How far a copy has got. Only the gateway that began it can go on from here. */
export interface CopyCursor {
  stage: (typeof STAGES)[number];
  /** Where the stage's scan goes on. */
  key: string;
  /** Where the list of changes goes on. */
  change: string;
  /** The records up to this seq are copied. */
  after: number;
  /** The number of the log's last audit event when the copy began. Later ones are among the changes. */
  events: number;
}

/** The rows must be applied before the records. */
export interface CopyStep {
  rows: CopiedRow[];
  records?: ImportedRecords | undefined;
  cursor: CopyCursor;
  /** Whether the copy, with this step, has all that the tenant had when the step began. */
  isCaughtUp: boolean;
}

export async function copyOut(context: OperationContext, id: number, given: CopyCursor | undefined): Promise<CopyStep> {
  const { catalog } = context;
  await context.nextSlice(livingTenant(context, id));
  livingTenant(context, id);
  const { changes = 0, auditEvents: events = 0 } = catalog.facts;
  const cursor = given ?? { stage: STAGES[0], key: "", change: keyOfSeq(changes + 1), after: 0, events };
  const { stage, key } = cursor;
  if (stage === "records" || stage === "following") return follow(context, id, cursor);
  const { index } = context.role;
  const batch = new RowBatch();
  let next: string | undefined;
  if (stage === "audit") next = fillWithEvents(batch, catalog, id, key, cursor.events);
  else if (stage === "tagLosses")
    next = batch.fill(catalog.books, keyOfId(id), key, (_, book) => tagLossesOf(index, id, book));
  else
    next = batch.fill(catalog[stage] as Table<object>, keyOfId(id), key, (each) => [
      currentRow(index, id, stage, each),
    ]);
  return {
    rows: batch.rows,
    cursor: next === undefined ? nextStage(cursor) : { ...cursor, key: next },
    isCaughtUp: false,
  };
}

/** The changes are read after the page, so the other log has each record's book by the time that it gets the record. */
async function follow(context: OperationContext, id: number, cursor: CopyCursor): Promise<CopyStep> {
  const { catalog, role } = context;
  const tenant = livingTenant(context, id);
  const query: IndexQuery = { tenant: id, after: cursor.after, hidden: true, isOfMove: true, ...PAGE };
  const page = await runQuery<Page>(context, tenant, undefined, (inTurn, done) => role.read(query, inTurn, done));
  const hasErased = livingTenant(context, id).erasedAt !== tenant.erasedAt;
  const batch = new RowBatch();
  const seen = new Set<string>();
  const next = batch.fill(catalog.changes, keyOfId(id), cursor.change, (_, change) => {
    if (change.row !== undefined) return [change];
    if (seen.size === seen.add(change.table + change.key).size) return [];
    const copied = currentRow(role.index, id, change.table as KeyedTable, change.key);
    const isLate = cursor.stage !== "records" && copied.table === "books" && copied.row !== undefined;
    return [isLate ? { ...copied, row: withUncopiedTrim(copied.row as BookRow, cursor.after) } : copied];
  });
  const { rows } = batch;
  const moved = { ...cursor, change: next ?? keyOfSeq((catalog.facts.changes ?? 0) + 1) };
  // The page may have records whose books the other log lacks, or that were erased after it was read.
  if (next !== undefined || hasErased) return { rows, cursor: moved, isCaughtUp: false };
  const { records, after } = recordsOf(context, id, page);
  const step = { rows, records, cursor: { ...moved, after }, isCaughtUp: false };
  if (page.more || after < page.cursor) return step;
  if (cursor.stage === "records") return { ...step, cursor: nextStage(step.cursor) };
  rows.push(tenantRow(catalog, id), usageRow(catalog, id));
  return { ...step, isCaughtUp: true };
}

/** A trim that has overtaken the copy took records whose tags the other log will never know. */
function withUncopiedTrim(book: BookRow, copiedThrough: number): BookRow {
  if (book.floor <= copiedThrough) return book;
  return { ...book, unlisted: highestOf(book.unlisted, { floor: book.floor, trimmedAt: trimSeqOf(book) }) };
}

/** As many as fit one append, less what has been trimmed since the page was read. `after` is how far that goes. */
function recordsOf(
  { catalog }: OperationContext,
  tenant: number,
  page: Page,
): { records?: ImportedRecords; after: number } {
  let [after, tags] = [page.cursor, 0];
  const records: Parameters<FrameBuilder["record"]>[] = [];
  const [seqs, times]: [number[], number[]] = [[], []];
  for (const reader = new PageReader(page); reader.next();) {
    const { seq, time, book, record } = reader;
    if (seq <= catalog.book(tenant, book)!.floor) continue;
    if ((tags += record.tagCount) > MAX_APPEND_TAGS) {
      after = seq - 1;
      break;
    }
    records.push([
      book,
      { tags: record.tags(), key: record.key(), headers: record.headers() },
      record.data(),
      record.binary,
    ]);
    seqs.push(seq);
    times.push(time);
  }
  if (records.length === 0) return { after };
  const builder = new FrameBuilder();
  builder.begin(records.length);
  for (const record of records) builder.record(...record);
  return { records: { frame: builder.finish(), seqs, times }, after };
}

function nextStage(cursor: CopyCursor): CopyCursor {
  const stage = STAGES[STAGES.indexOf(cursor.stage) + 1];
  invariant(stage, "the last stage of a copy never ends");
  return { ...cursor, stage, key: "" };
}

function livingTenant({ catalog }: OperationContext, id: number): TenantRow {
  const tenant = catalog.tenant(id);
  if (tenant === undefined) throw WeftlogError.from(noSuchTenant());
  return tenant;
}
