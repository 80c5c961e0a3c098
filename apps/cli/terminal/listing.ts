import { print, table, type TableCell } from "./output.ts";

const ITEMS_AT_ONCE = 1000;

/** Prints a list of any length in bounded memory: as a table, or as `{ [name]: [...] }`, as the HTTP API gives it. */
export async function printList<Item>(
  options: { json?: boolean },
  name: string,
  items: AsyncIterable<Item>,
  columns: Record<string, (item: Item) => TableCell>,
): Promise<void> {
  let part: Item[] = [];
  let first = true;
  const flush = async (last: boolean): Promise<void> => {
    if (options.json) {
      await print(`${first ? `{"${name}":[` : ""}${JSON.stringify(part).slice(1, -1)}${last ? "]}" : ","}`);
    } else {
      const rows = part.map((item) => Object.values(columns).map((cellOf) => cellOf(item)));
      await print(table(first ? [Object.keys(columns), ...rows] : rows));
    }
    part = [];
    first = false;
  };
  for await (const item of items) {
    if (part.length === ITEMS_AT_ONCE) await flush(false);
    part.push(item);
  }
  await flush(true);
}
