/** Maps the items in order, with at most `limit` calls under way. After an error, it waits for those and starts no more. */
export async function mapConcurrently<Item, Result>(
  items: readonly Item[],
  limit: number,
  map: (item: Item) => Promise<Result>,
): Promise<Result[]> {
  const results: Result[] = [];
  let next = 0;
  let failure: { error: unknown } | undefined;
  const mapSome = async (): Promise<void> => {
    try {
      for (let at = next++; at < items.length && failure === undefined; at = next++)
        results[at] = await map(items[at]!);
    } catch (error) {
      failure ??= { error };
    }
  };
  await Promise.all(Array.from({ length: Math.min(limit, items.length) }, mapSome));
  if (failure !== undefined) throw failure.error;
  return results;
}
