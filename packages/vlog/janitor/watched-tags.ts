/*
 * A read by tags uses the postings of trimmed records to tell whether a trim took any record with its tags. A purge
 * removes those postings. It cannot keep a summary for every tag, so it keeps one for the watched tags: those that a
 * control book lists, as groups and processors do. See `Catalog.tagLosses`.
 */
import type { Task } from "../../log/task.ts";
import { hiddenBookHas } from "../../wire/hidden-books.ts";
import { MAX_NAME_BYTES } from "../../wire/limits.ts";
import { type BookRow, type Catalog, highestOf, type TagFloorRow, trimSeqOf } from "../index/catalog.ts";
import {
  bookOfTagLoss,
  keyOfId,
  keyOfName,
  seqOfKey,
  tagLossKey,
  tagOfTagLoss,
  WHOLE_TENANT,
} from "../index/store/keys.ts";
import type { JanitorContext } from "./context.ts";
import { forEachRow } from "./slices.ts";

/** Limits for each tenant. Beyond them, a read fails as trimmed if the index cannot tell that it lost nothing. */
export const MOST_WATCHED_TAGS: number = 1024;
export const MOST_BOOK_ROWS: number = 4096;
/** Slices are small, since each book may have 16 KiB of metadata to parse. */
const SLICE_BOOKS = 64;

/** Watches the tags that the tenant's control books list, and no others. It must not run while postings are sifted. */
export function* watchTags(context: JanitorContext, tenant: number): Task {
  const { catalog } = context.index;
  const { tagLosses } = catalog;
  const watched = new Set<string>();
  yield* forEachRow(context, tagLosses, tenant, (key) => {
    if (bookOfTagLoss(key) === WHOLE_TENANT) watched.add(tagOfTagLoss(key));
  });

  // A watched tag stays watched while any book lists it, since its rows could not be rebuilt.
  const [kept, added] = [new Set<string>(), new Set<string>()];
  const gather = (_key: string, book: BookRow): void => {
    for (const tag of tagsNamedBy(book)) {
      if (watched.has(tag)) kept.add(tag);
      else if (added.size < MOST_WATCHED_TAGS) added.add(tag);
    }
  };
  yield* forEachRow(context, catalog.books, tenant, gather, SLICE_BOOKS);

  // The row that marks a tag as watched sorts before its books' rows, so it is always removed first.
  yield* forEachRow(context, tagLosses, tenant, (key) => {
    const book = bookOfTagLoss(key);
    const isDeleted = book !== WHOLE_TENANT && catalog.bookById(tenant, book) === undefined;
    if (isDeleted || !kept.has(tagOfTagLoss(key))) tagLosses.set(key, undefined);
  });

  if (added.size === 0) return;
  // Any record that an earlier purge removed may have had the newly watched tags.
  let unwatched: TagFloorRow = { floor: 0 };
  yield* forEachRow(context, catalog.losses, tenant, (key, { floor }) => {
    unwatched = highestOf(unwatched, { floor, trimmedAt: seqOfKey(key, 4) });
  });
  for (const tag of [...added].slice(0, MOST_WATCHED_TAGS - kept.size)) {
    tagLosses.set(tagLossKey(tenant, tag, WHOLE_TENANT), unwatched);
  }
}

/** Returns byte texts. Any token that may consume can write a control book's metadata, so its shape is not trusted. */
export function tagsNamedBy({ name, settings: { metadata } }: BookRow): string[] {
  if (metadata === undefined || !hiddenBookHas(name, "listsTags")) return [];
  try {
    const { tags = [] } = JSON.parse(metadata) as { tags?: unknown[] };
    const keys = tags.filter((tag) => typeof tag === "string").map(keyOfName);
    return keys.filter(({ length }) => length > 0 && length <= MAX_NAME_BYTES);
  } catch {
    return [];
  }
}

/** Records what one purge removes from one tenant's watched tags. */
export class WatchedTags {
  private readonly tagLosses: Catalog["tagLosses"];
  private readonly tenant: number;
  private readonly tags: Set<string> = new Set();
  private bookRows: number = 0;

  constructor({ tagLosses }: Catalog, tenant: number) {
    this.tagLosses = tagLosses;
    this.tenant = tenant;
    tagLosses.scan(keyOfId(tenant), "", (key) => {
      if (bookOfTagLoss(key) === WHOLE_TENANT) this.tags.add(tagOfTagLoss(key));
      else this.bookRows++;
      return true;
    });
  }

  /** `tag` is a byte text. */
  noteLoss(tag: string, book: BookRow, seq: number): void {
    if (!this.tags.has(tag)) return;
    const { tagLosses, tenant } = this;
    let key = tagLossKey(tenant, tag, book.id);
    if (tagLosses.get(key) === undefined && ++this.bookRows > MOST_BOOK_ROWS)
      key = tagLossKey(tenant, tag, WHOLE_TENANT);
    tagLosses.set(key, highestOf(tagLosses.get(key), { floor: seq, trimmedAt: trimSeqOf(book) }));
  }
}
