/**
 * Pushes an item, and returns the list to keep. For lists that usually hold one item at most: V8 makes room for 17 on
 * each push to an empty one.
 */
export function pushed<Item>(list: Item[], item: Item): Item[] {
  if (list.length === 0) return [item];
  list.push(item);
  return list;
}
