import type { ListOptions, Result, TagFloor } from "../../wire/calls.ts";
import { tooLarge } from "../../wire/errors.ts";
import { DEFAULT_LIST_ITEMS, MAX_HIDDEN_NAME_BYTES, MAX_LIST_BYTES, MAX_LIST_ITEMS } from "../../wire/limits.ts";
import { checkText, SERVICES_TENANT } from "../../wire/names.ts";
import { type Grant, Rights } from "../../wire/rights.ts";
import type { BookRow, DirectoryRow, TenantRow, TokenRow } from "../index/catalog.ts";
import type { LogIndex } from "../index/log-index.ts";
import { isElsewhere } from "../index/refusals.ts";
import { keyOfId, keyOfName, nameOfKey, streamKey } from "../index/store/keys.ts";
import type { Table } from "../index/store/table.ts";
import { lastSeq } from "./books.ts";
import type { OperationContext } from "./context.ts";

/** Deeply nested metadata takes far more memory parsed than as text, so a list counts each byte this many times. */
export const PARSED_SETTINGS_FACTOR: number = 16;

/** How many rows one slice looks at, and how many bytes of items it makes, before other work has a turn. */
const SLICE_ROWS = 500;
const SLICE_BYTES = 256 * 1024;

export interface ListPage<Item> {
  items: Item[];
  /** The `after` of the following page, if there is one. */
  next?: string;
}

interface Listing<Row extends object, Item> {
  table: Table<Row>;
  /** The start that all keys share, before the name. */
  scope: string;
  nameOf(row: Row): string;
  /** `undefined` for a row that the list leaves out. */
  itemOf(row: Row): Item | undefined;
  /** What the item counts for beside its name. */
  bytesOf?(row: Row): number;
  /** How many lookups an item takes, if more than one. */
  lookups?: number | undefined;
}

export function listDirectory(
  { catalog, scheduler }: OperationContext,
  options: ListOptions,
): Promise<ListPage<DirectoryRow>> {
  const itemOf = (row: DirectoryRow): DirectoryRow | undefined => (row.name === SERVICES_TENANT ? undefined : row);
  return list({ table: catalog.directory, scope: "", nameOf: ({ name }) => name, itemOf }, options, () =>
    scheduler.queueUp(""),
  );
}

export async function listTenants({ catalog, scheduler }: OperationContext): Promise<TenantRow[]> {
  const tenants: TenantRow[] = [];
  for (const rows of catalog.tenants.slices(SLICE_ROWS)) {
    for (const [, row] of rows)
      if (!row.deleted && !isElsewhere(row) && row.name !== SERVICES_TENANT) tenants.push(row);
    await scheduler.queueUp("");
  }
  return tenants;
}

export function pageOfBooks<Item>(
  context: OperationContext,
  tenant: TenantRow,
  itemOf: (book: BookRow) => Item | undefined,
  options: ListOptions,
  signal: AbortSignal | undefined,
  lookups?: number,
): Promise<ListPage<Item>> {
  const bytesOf = ({ settings }: BookRow): number => PARSED_SETTINGS_FACTOR * JSON.stringify(settings).length;
  return list(
    { table: context.catalog.books, scope: keyOfId(tenant.id), nameOf: ({ name }) => name, itemOf, bytesOf, lookups },
    options,
    () => context.nextSlice(tenant, signal),
  );
}

export function listTokens(
  context: OperationContext,
  tenant: TenantRow,
  grant: Grant,
  options: ListOptions,
  signal: AbortSignal | undefined,
): Promise<ListPage<TokenRow>> {
  const rights = new Rights(grant);
  const itemOf = (row: TokenRow): TokenRow | undefined => (rights.covers(row) ? row : undefined);
  const bytesOf = ({ name, books, tags }: TokenRow): number => JSON.stringify([name, books, tags]).length;
  return list(
    { table: context.catalog.tokens, scope: keyOfId(tenant.id), nameOf: ({ id }) => id, itemOf, bytesOf },
    options,
    () => context.nextSlice(tenant, signal),
  );
}

export function listTagFloors(
  index: LogIndex,
  tenant: number,
  name: string,
  after?: string,
): Result<"export.tagFloors"> {
  const book = index.catalog.book(tenant, name);
  if (book === undefined) return { tags: [] };
  const scope = keyOfId(tenant) + keyOfId(book.id);
  const from = after === undefined ? "" : `${streamKey(tenant, book.id, keyOfName(after))}\0`;
  const tags: TagFloor[] = [];
  index.catalog.tagFloors.scan(scope, from, (key, { floor }) => {
    const tag = nameOfKey(key.slice(scope.length + 1));
    return tags.push({ tag, floor, last: lastSeq(index, tenant, book, tag) }) < MAX_LIST_ITEMS;
  });
  return { tags, ...(tags.length === MAX_LIST_ITEMS && { next: tags.at(-1)!.tag }) };
}

/** One page of a table's rows, in the order of their names as bytes. */
async function list<Row extends object, Item>(
  { table, scope, ...rows }: Listing<Row, Item>,
  { prefix = "", after, limit = DEFAULT_LIST_ITEMS }: ListOptions,
  nextSlice: () => Promise<void>,
): Promise<ListPage<Item>> {
  const start = scope + keyOf("prefix", prefix);
  const items: Item[] = [];
  let from = after === undefined ? "" : `${scope}${keyOf("after", after)}\0`;
  let last = "";
  let bytes = 0;
  let hasMore = false;
  for (; ; await nextSlice()) {
    const endBytes = bytes + SLICE_BYTES;
    let rowsLeft = SLICE_ROWS;
    table.scan(start, from, (key, row) => {
      from = `${key}\0`;
      const item = rows.itemOf(row);
      if (item === undefined) return --rowsLeft > 0;
      hasMore = items.length === limit || bytes > MAX_LIST_BYTES;
      if (hasMore) return false;
      items.push(item);
      last = rows.nameOf(row);
      bytes += key.length + (rows.bytesOf?.(row) ?? 0);
      return (rowsLeft -= rows.lookups ?? 1) > 0 && bytes < endBytes;
    });
    if (hasMore) return { items, next: last };
    if (rowsLeft > 0 && bytes < endBytes) return { items };
  }
}

function keyOf(field: string, text: string): string {
  checkText(field, text);
  if (Buffer.byteLength(text) > MAX_HIDDEN_NAME_BYTES) throw tooLarge(field, MAX_HIDDEN_NAME_BYTES, "bytes");
  return keyOfName(text);
}
