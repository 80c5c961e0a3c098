const TWO_ITEMS: readonly unknown[] = [undefined, undefined];

/**
 * An empty array with room for two items, for a queue that usually holds one at most. V8 makes room for 17 on the first
 * push to `[]`, and frees that again each time the array is emptied. It keeps a room as small as this one.
 */
export function shortList<Item>(): Item[] {
  const list = TWO_ITEMS.slice();
  list.pop();
  list.pop();
  return list as Item[];
}
