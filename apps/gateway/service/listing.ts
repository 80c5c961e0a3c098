import { keyOfName } from "../../../packages/vlog/index/keys.ts";
import type { Table } from "../../../packages/vlog/index/table.ts";
import type { ListOptions } from "../../../packages/wire/calls.ts";
import { tooLarge } from "../../../packages/wire/errors.ts";
import { DEFAULT_LIST_ITEMS, MAX_HIDDEN_NAME_BYTES } from "../../../packages/wire/limits.ts";
import { checkText } from "../../../packages/wire/names.ts";

/** Rows that one call looks at before other work has a turn. */
const SLICE_ROWS = 5000;

export interface Listing<Row extends object> {
  table: Table<Row>;
  /** The start that all keys share, before the name. */
  scope: string;
  nameOf(row: Row): string;
  shows(row: Row): boolean;
}

/** One page of a table's rows, in the order of their names as bytes. */
export async function list<Row extends object>(
  { table, scope, ...row }: Listing<Row>,
  { prefix = "", after, limit = DEFAULT_LIST_ITEMS }: ListOptions,
): Promise<{ rows: Row[]; next?: string }> {
  const start = scope + keyOf("prefix", prefix);
  const rows: Row[] = [];
  let from = after === undefined ? "" : `${scope}${keyOf("after", after)}\0`;
  for (;;) {
    let left = SLICE_ROWS;
    table.scan(start, from, (key, each) => {
      from = `${key}\0`;
      if (row.shows(each)) rows.push(each);
      return rows.length <= limit && --left > 0;
    });
    if (rows.length > limit) return { rows: rows.slice(0, limit), next: row.nameOf(rows[limit - 1]!) };
    if (left > 0) return { rows };
    await new Promise(setImmediate);
  }
}

function keyOf(field: string, text: string): string {
  checkText(field, text);
  if (Buffer.byteLength(text) > MAX_HIDDEN_NAME_BYTES) throw tooLarge(field, MAX_HIDDEN_NAME_BYTES, "bytes");
  return keyOfName(text);
}
