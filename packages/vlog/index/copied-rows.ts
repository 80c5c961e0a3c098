import { recordEvent } from "./audit.ts";
/** Applies the rows that a move or an import brings from another log. Books keep their ids, so keys hold as they are. */
import {
  addBook,
  beforeRemoval,
  editTenant,
  noteDeath,
  putBook,
  removeBook,
  setDeletedBook,
  setTagFloor,
} from "./catalog-edits.ts";
import {
  type AuditRow,
  type BookRow,
  type CopiedRow,
  highestOf,
  type ProducerRow,
  type TagFloorRow,
  type TenantRow,
  type TokenRow,
  trimSeqOf,
  type UsageRow,
} from "./catalog.ts";
import { eraseRecords } from "./erase-records.ts";
import type { FoldContext } from "./fold-context.ts";
import { livingProducer } from "./judge.ts";
import { keyOfId, keyOfSeq, nameOfKey } from "./store/keys.ts";
import { replaceToken } from "./tokens.ts";
import { addUsage, usageOf, useProducer } from "./usage.ts";

/** What each table's rows are on their way. */
export interface CopiedRows {
  tenant: Pick<TenantRow, "createdAt" | "settings" | "books" | "isFrozen">;
  usage: Pick<UsageRow, "appendedRecords" | "appendedBytes" | "readBytes">;
  books: BookRow | undefined;
  deletedBooks: { floor: number } | undefined;
  tagFloors: TagFloorRow | undefined;
  tagLosses: TagFloorRow;
  tokens: TokenRow | undefined;
  producers: ProducerRow | undefined;
  erased: { seqs: number[] };
  audit: Pick<AuditRow, "time" | "note">;
}

type Apply<Row> = (context: FoldContext, key: string, row: Row) => unknown;

const APPLY: { [Name in keyof CopiedRows]: Apply<CopiedRows[Name]> } = {
  tenant: (context, _key, { createdAt, settings, books, isFrozen }) =>
    editTenant(context, { createdAt, settings, books, isFrozen }),
  usage({ catalog, tenant }, _key, { appendedRecords, appendedBytes, readBytes }) {
    const old = usageOf(catalog, tenant);
    addUsage(catalog, tenant, {
      appendedRecords: appendedRecords - old.appendedRecords,
      appendedBytes: appendedBytes - old.appendedBytes,
      readBytes: readBytes - old.readBytes,
    });
  },
  books: copyBook,
  deletedBooks: (context, key, row) => setDeletedBook(context, key, row?.floor),
  tagFloors(context, key, row) {
    noteDeath(context, row ? "trimmed" : "deleted");
    setTagFloor(context, keyOfId(context.tenant) + key, row);
  },
  tagLosses({ catalog: { tagLosses }, tenant }, key, row) {
    tagLosses.set(keyOfId(tenant) + key, highestOf(tagLosses.get(keyOfId(tenant) + key), row));
  },
  tokens: (context, key, row) => replaceToken(context, nameOfKey(key), row),
  // Each log has its own steady time, so the producer's idle time starts again.
  producers({ catalog, tenant, steadyTime }, id, row) {
    if (row === undefined) return;
    const key = keyOfId(tenant) + id;
    useProducer(catalog, tenant, livingProducer(catalog, key, steadyTime)?.usedAt, steadyTime);
    catalog.producers.set(key, { ...row, usedAt: steadyTime });
  },
  erased: (context, _key, { seqs }) => eraseRecords(context, seqs),
  audit: ({ catalog, tenant }, _key, { time, note }) => recordEvent(catalog, time, catalog.tenant(tenant), note),
};

export function copyRows(context: FoldContext, rows: CopiedRow[]): void {
  for (const { table, key, row } of rows) (APPLY[table] as Apply<unknown>)(context, key, row);
}

function copyBook(context: FoldContext, key: string, book: BookRow | undefined): void {
  const { catalog, tenant } = context;
  const old = catalog.bookByKey(tenant, key);
  if (old !== undefined && old.id !== book?.id) {
    noteDeath(context, "deleted");
    removeBook(context, old);
  }
  if (book === undefined) return;
  const same = old?.id === book.id ? old : undefined;
  if (book.floor > (same?.floor ?? 0)) {
    noteDeath(context, "trimmed");
    // This log may never get the trimmed records, so to readers they are like postings that were purged.
    catalog.losses.set(keyOfId(tenant) + keyOfSeq(trimSeqOf(book)), { book: book.id, floor: book.floor });
  }
  if (same === undefined) return void addBook(context, book);
  beforeRemoval(context, same);
  context.trimmedBytes.add(tenant, same, book.floor);
  putBook(
    context,
    { ...book, unlisted: book.unlisted ? highestOf(same.unlisted, book.unlisted) : same.unlisted },
    same,
  );
}
