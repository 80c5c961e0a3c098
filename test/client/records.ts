export function range(count: number): number[] {
  return Array.from({ length: count }, (_, index) => index);
}

export function recordsOf<Data>(values: Data[]): { data: Data }[] {
  return values.map((data) => ({ data }));
}

export async function collect<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const all: Item[] = [];
  for await (const item of items) all.push(item);
  return all;
}

export async function dataOf<Data>(records: AsyncIterable<{ data: Data }>): Promise<Data[]> {
  return (await collect(records)).map((record) => record.data);
}
