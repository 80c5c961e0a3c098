/** Applies the commands of `erase`. The gateway has found the records, so these commands need not say whose they were. */
import { HIDDEN_MARK } from "../../wire/names.ts";
import { beforeRemoval, editTenant, noteDeath, setTagFloor } from "./catalog-edits.ts";
import type { BookRow } from "./catalog.ts";
import type { Effect } from "./commands.ts";
import { addErasedSeq } from "./erased-seqs.ts";
import type { FoldContext } from "./fold-context.ts";
import { keyOfName, streamKey, WHOLE_TENANT } from "./store/keys.ts";
import { addDeadBytes, addUsage, isProgressBook } from "./usage.ts";

/** Passes over the seqs that are no live records of the tenant. With none at all it still makes an erasure due. */
export function eraseRecords(context: FoldContext, seqs: number[]): Effect {
  const { catalog, postings, lastRecords, tenant } = context;
  const books = new Set<BookRow>();
  let { erasedThrough = 0 } = catalog.tenant(tenant)!;
  let erased = 0;
  noteDeath(context, "deleted");
  for (const seq of new Set(seqs)) {
    const posting = postings.at(streamKey(tenant, WHOLE_TENANT), seq);
    const book = posting && catalog.bookById(tenant, posting.book);
    if (posting === undefined || book === undefined || seq <= book.floor) continue;
    const { size } = posting;
    addErasedSeq(catalog.erased, tenant, seq, context.seq);
    addUsage(catalog, tenant, { storedBytes: -size, progressBytes: isProgressBook(book.name) ? -size : 0 });
    addDeadBytes(catalog, size);
    books.add(book);
    erasedThrough = Math.max(erasedThrough, seq);
    erased++;
  }
  for (const book of books) {
    beforeRemoval(context, book);
    lastRecords.forget(streamKey(tenant, book.id));
    // Conditions on hidden books are not tracked, and a store's conditions name its keys.
    if (book.name.includes(HIDDEN_MARK)) editTenant(context, { hasForeignConditions: true });
  }
  // An auxiliary value may sum up any of its tenant's records.
  editTenant(context, { erasedThrough, auxClearedAt: context.seq });
  catalog.noteChange(tenant, "erased", "", { seqs });
  return { erased };
}

/** Removes a tag's floor, and with it the tag's name. It stays if it still hides a record. */
export function forgetTag(context: FoldContext, book: BookRow, name: string): Effect {
  const { catalog, postings, tenant } = context;
  const tag = keyOfName(name);
  const stream = streamKey(tenant, book.id, tag);
  noteDeath(context, "deleted");
  if (postings.last(stream, book.floor, catalog.floorOf(tenant, book, tag) + 1) === 0)
    setTagFloor(context, stream, undefined);
  return {};
}
