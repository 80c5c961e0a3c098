import { keyOfName } from "../../../packages/vlog/index/store/keys.ts";
import type { Table } from "../../../packages/vlog/index/store/table.ts";
import type { ListOptions } from "../../../packages/wire/calls.ts";
import { tooLarge } from "../../../packages/wire/errors.ts";
import { DEFAULT_LIST_ITEMS, MAX_HIDDEN_NAME_BYTES, MAX_LIST_BYTES } from "../../../packages/wire/limits.ts";
import { checkText } from "../../../packages/wire/names.ts";

/** Once parsed, deeply nested metadata takes many times the memory of its text, so a list counts it so many times. */
export const PARSED_SETTINGS_FACTOR: number = 16;

/** How many rows one slice looks at, and how many bytes of items it makes, before other work has a turn. */
const SLICE_ROWS = 500;
const SLICE_BYTES = 256 * 1024;

export interface Listing<Row extends object, Item> {
  table: Table<Row>;
  /** The start that all keys share, before the name. */
  scope: string;
  nameOf(row: Row): string;
  /** `undefined` for a row that the list leaves out. */
  itemOf(row: Row): Item | undefined;
  /** What the item counts for beside its name. */
  bytesOf?(row: Row): number;
}

/** One page of a table's rows, in the order of their names as bytes. */
export async function list<Row extends object, Item>(
  { table, scope, ...rows }: Listing<Row, Item>,
  { prefix = "", after, limit = DEFAULT_LIST_ITEMS }: ListOptions,
  nextSlice: () => Promise<void>,
): Promise<{ items: Item[]; next?: string }> {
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
      return --rowsLeft > 0 && bytes < endBytes;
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
