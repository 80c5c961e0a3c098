/*
 * A purge takes away the postings by which a read could tell that a trim spared its tags. It cannot keep something for
 * every dead tag, so it does for those that groups and processors name: see `Catalog.tagLosses`.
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

/** For each tenant. Past either, reads fail where they cannot be sure. */
export const MOST_WATCHED_TAGS: number = 1024;
export const MOST_BOOK_ROWS: number = 4096;
/** Each may have 16 KiB of metadata to parse. */
const SLICE_BOOKS = 64;

/** Watches the tags that the tenant's control books name, and forgets the others. Not while postings are sifted. */
export function* watchTags(scene: JanitorContext, tenant: number): Task {
  const { catalog } = scene.index;
  const { tagLosses } = catalog;
  const watched = new Set<string>();
  yield* forEachRow(scene, tagLosses, tenant, (key) => {
    if (bookOfTagLoss(key) === WHOLE_TENANT) watched.add(tagOfTagLoss(key));
  });

  // A tag keeps its place while it is named, since its evidence could not be had again.
  const [kept, added] = [new Set<string>(), new Set<string>()];
  const gather = (_key: string, book: BookRow): void => {
    for (const tag of tagsNamedBy(book)) {
      if (watched.has(tag)) kept.add(tag);
      else if (added.size < MOST_WATCHED_TAGS) added.add(tag);
    }
  };
  yield* forEachRow(scene, catalog.books, tenant, gather, SLICE_BOOKS);

  // The row that says that a tag is watched comes before those of its books, so it never outlasts them.
  yield* forEachRow(scene, tagLosses, tenant, (key) => {
    const book = bookOfTagLoss(key);
    const isDeleted = book !== WHOLE_TENANT && catalog.bookById(tenant, book) === undefined;
    if (isDeleted || !kept.has(tagOfTagLoss(key))) tagLosses.set(key, undefined);
  });

  if (added.size === 0) return;
  // Whatever earlier purges took may have had the new tags.
  let unwatched: TagFloorRow = { floor: 0 };
  yield* forEachRow(scene, catalog.losses, tenant, (key, { floor }) => {
    unwatched = highestOf(unwatched, { floor, trimmedAt: seqOfKey(key, 4) });
  });
  for (const tag of [...added].slice(0, MOST_WATCHED_TAGS - kept.size)) {
    tagLosses.set(tagLossKey(tenant, tag, WHOLE_TENANT), unwatched);
  }
}

/** As byte texts. Any token that may consume can write a control book's metadata, so its shape is not trusted. */
function tagsNamedBy({ name, settings: { metadata } }: BookRow): string[] {
  if (metadata === undefined || !hiddenBookHas(name, "listsTags")) return [];
  try {
    const { tags = [] } = JSON.parse(metadata) as { tags?: unknown[] };
    const keys = tags.filter((tag) => typeof tag === "string").map(keyOfName);
    return keys.filter(({ length }) => length > 0 && length <= MAX_NAME_BYTES);
  } catch {
    return [];
  }
}

/** Writes down what one purge takes from one tenant's watched tags. */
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
