import type { Task } from "../../log/task.ts";
import { keyOfId } from "../index/store/keys.ts";
import type { Table } from "../index/store/table.ts";
import type { JanitorContext } from "./context.ts";

export const SLICE_ROWS: number = 500;

export type SlicedTable<Row extends object> = Pick<Table<Row>, "slices" | "set">;

/** Call this between two slices of work. It lets requests run, and waits for a flush if too many rows are unflushed. */
export function* endSlice({ index, tasks }: Pick<JanitorContext, "index" | "tasks">): Task {
  yield* tasks.yieldToIo();
  yield* tasks.until(() => !index.isFull);
}

export function* forEachRow<Row extends object>(
  context: JanitorContext,
  table: SlicedTable<Row>,
  tenant: number,
  visit: (key: string, row: Row) => void,
  sliceRows: number = SLICE_ROWS,
): Task {
  for (const rows of table.slices(sliceRows, keyOfId(tenant))) {
    for (const [key, row] of rows) visit(key, row);
    if (rows.length === sliceRows) yield* endSlice(context);
  }
}
