import { DEFAULT_LIST_ITEMS } from "../../wire/limits.ts";
import { checkInteger } from "../internal/checks.ts";
import type { ListOptions } from "../model/options.ts";

type Range = { after: string | undefined; limit: number };
type FetchItems<Item> = (range: Range) => Promise<{ items: Item[]; next: string | undefined }>;

export async function* listAll<Item>(options: ListOptions, fetch: FetchItems<Item>): AsyncGenerator<Item, void> {
  checkInteger("limit", options.limit, 1);
  let { after, limit: left = Infinity } = options;
  do {
    const { items, next } = await fetch({ after, limit: Math.min(left, DEFAULT_LIST_ITEMS) });
    yield* items;
    left -= items.length;
    after = next;
  } while (after !== undefined && left > 0);
}
