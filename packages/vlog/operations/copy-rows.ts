/** Reads a tenant's rows for another log, in the form that `index/copied-rows.ts` applies there. */
import { type BookRow, type Catalog, type CopiedRow, highestOf, trimSeqOf, type TokenRow } from "../index/catalog.ts";
import type { CopiedRows } from "../index/copied-rows.ts";
import { livingProducer } from "../index/judge.ts";
import type { LogIndex } from "../index/log-index.ts";
import { keyOfId, prefixOfName, streamKey, tagLossKey, WHOLE_TENANT } from "../index/store/keys.ts";
import type { Table } from "../index/store/table.ts";
import { usageOf } from "../index/usage.ts";
import { tagsNamedBy } from "../janitor/watched-tags.ts";

/** The fold applies a command's rows in one go, and other tenants wait meanwhile. */
const MOST_ROWS = 512;
const MOST_BYTES = 256 * 1024;

/** The tables that are copied row by row, each under the same name in the catalog. */
export type KeyedTable = "books" | "deletedBooks" | "tagFloors" | "tokens" | "producers";

/** The rows for one command. */
export class RowBatch {
  readonly rows: CopiedRow[] = [];
  private bytes: number = 0;
  private looks: number = 0;

  /** Says whether there is room for more. A look that gave no row takes room too, so that a step stays short. */
  add(...rows: CopiedRow[]): boolean {
    for (const row of rows) this.bytes += JSON.stringify(row).length;
    this.rows.push(...rows);
    return (this.looks += Math.max(rows.length, 1 / 16)) < MOST_ROWS && this.bytes < MOST_BYTES;
  }

  /** Adds what the table's rows under `scope` give, from `from` on. Returns where to go on if it has filled up. */
  fill<Row extends object>(
    table: Table<Row>,
    scope: string,
    from: string,
    rowsOf: (key: string, row: Row) => CopiedRow[],
  ): string | undefined {
    let next: string | undefined;
    table.scan(scope, scope + from, (whole, row) => {
      const key = whole.slice(scope.length);
      if (!this.add(...rowsOf(key, row))) next = `${key}\0`;
      return next === undefined;
    });
    return next;
  }
}

/** The row as it is now. A book loses its set of shards, which are this log's. */
export function currentRow(
  { catalog, steadyTime }: LogIndex,
  tenant: number,
  table: KeyedTable,
  key: string,
): CopiedRow {
  const whole = keyOfId(tenant) + key;
  if (table === "producers") return { table, key, row: livingProducer(catalog, whole, steadyTime) };
  if (table !== "books") return { table, key, row: catalog[table].get(whole) };
  const book = catalog.books.get(whole);
  const by = book?.settings.placement?.by;
  return { table, key, row: book && { ...book, settings: { ...book.settings, placement: by && { by } } } };
}

export function usageRow(catalog: Catalog, tenant: number): CopiedRow {
  const { appendedRecords, appendedBytes, readBytes } = usageOf(catalog, tenant);
  return { table: "usage", key: "", row: { appendedRecords, appendedBytes, readBytes } satisfies CopiedRows["usage"] };
}

export function tenantRow(catalog: Catalog, tenant: number): CopiedRow {
  const { createdAt, settings, books, isFrozen } = catalog.tenant(tenant)!;
  return { table: "tenant", key: "", row: { createdAt, settings, books, isFrozen } satisfies CopiedRows["tenant"] };
}

/** Adds the tenant's events up to the number `through`, and returns where to go on. */
export function fillWithEvents(
  batch: RowBatch,
  catalog: Catalog,
  tenant: number,
  from: string,
  through: number,
): string | undefined {
  const next = batch.fill(catalog.auditByTenant, prefixOfName(catalog.tenant(tenant)!.name), from, (key) => {
    const { time, note, number, tenant: of } = catalog.audit.get(key)!;
    return of?.id === tenant && number <= through ? [{ table: "audit", key: "", row: { time, note } }] : [];
  });
  // Events of one time are told apart by the order in which they are recorded.
  batch.rows.reverse();
  return next;
}

/**
 * What trims have taken from the tags that this book lists, if it is a control book. The other log never gets those
 * records, so without this it could not tell a group on a rare tag that it has missed nothing.
 */
export function tagLossesOf({ catalog, postings, position }: LogIndex, tenant: number, control: BookRow): CopiedRow[] {
  const tags = tagsNamedBy(control);
  if (tags.length === 0) return [];
  const book = catalog.book(tenant, control.name.slice(0, control.name.lastIndexOf("/$")));
  const isOfOneBook = book && (JSON.parse(control.settings.metadata!) as { book?: unknown }).book === book.name;
  return tags.flatMap((tag): CopiedRow[] => {
    const rowOf = (id: number, found: CopiedRows["tagLosses"]): CopiedRow => {
      const key = tagLossKey(tenant, tag, id);
      return {
        table: "tagLosses",
        key: key.slice(keyOfId(tenant).length),
        row: highestOf(catalog.tagLosses.get(key), found),
      };
    };
    // For a group over many books, any trim so far may have taken a record.
    if (!isOfOneBook) return [rowOf(WHOLE_TENANT, { floor: position, trimmedAt: catalog.tenant(tenant)!.diedAt ?? 0 })];
    const floor = postings.last(streamKey(tenant, book.id, tag), 0, book.floor + 1);
    return [rowOf(WHOLE_TENANT, { floor: 0 }), rowOf(book.id, { floor, trimmedAt: floor && trimSeqOf(book) })];
  });
}

const EXPORTED: readonly KeyedTable[] = ["deletedBooks", "tokens", "producers"];

/**
 * A page of the rows that an export carries beside its books. `after` is the place of a table in `EXPORTED`, followed by
 * a key. A verdict on records past `through` is left out, as those are, and so is a token that is suspended.
 */
export function exportedRows(
  index: LogIndex,
  tenant: number,
  through: number,
  after: string = "0",
): { rows: CopiedRow[]; next?: string } {
  const { catalog } = index;
  const at = Number(after[0]);
  const table = EXPORTED[at];
  if (table === undefined) return { rows: [] };
  const batch = new RowBatch();
  const next = batch.fill<object>(catalog[table] as Table<object>, keyOfId(tenant), after.slice(1), (key) => {
    const copied = currentRow(index, tenant, table, key);
    const { verdicts = [] } = (copied.row ?? {}) as Partial<NonNullable<CopiedRows["producers"]>>;
    const isSuspended = table === "tokens" && catalog.isSuspended(copied.row as TokenRow);
    return copied.row === undefined || isSuspended || verdicts.some(({ first }) => first > through) ? [] : [copied];
  });
  return { rows: batch.rows, next: next === undefined ? `${at + 1}` : `${at}${next}` };
}
