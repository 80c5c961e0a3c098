/*
 * Upgrades an index of version 1, from a data directory or a checkpoint. That version has no counts of tokens and of
 * metadata, no lists of expiries and of deaths, and no retention deadlines. Its purges did not note which tags they
 * removed postings of. It keeps the names of deleted books, and does not know since when anything waits to be erased.
 */
import type { Task } from "../../log/task.ts";
import { type Catalog, INDEX_VERSION, type TenantRow } from "./catalog.ts";
import { listByExpiry, scheduleExpiryCheck, retentionOf, reviewBook } from "./deadlines.ts";
import { noErasures } from "./erasures.ts";
import { hashOfName, keyOfId } from "./store/keys.ts";
import { metadataBytesOf, usageOf } from "./usage.ts";

const SLICE_ROWS = 500;

/** The fold must be paused meanwhile. All it writes derives from the old rows, so after a crash it can start over. */
export function* migrate(catalog: Catalog, pause: () => Task): Task {
  let storedBytes = 0;
  for (const tenants of catalog.tenants.slices(SLICE_ROWS)) {
    for (const [key, tenant] of tenants) {
      if (tenant.deleted || tenant.diedAt !== undefined) catalog.deaths.set(key, { seq: tenant.diedAt ?? 0 });
      // Its places do not say which headers name what, so the next erasure in this tenant looks at them all.
      if (!tenant.deleted) catalog.tenants.set(key, { ...tenant, hasForeignConditions: true });
      if (!tenant.deleted) storedBytes += yield* migrateTenant(catalog, tenant, pause);
      yield* pause();
    }
  }
  const { facts } = catalog;
  // What has died may have waited for any length of time.
  facts.erasures = { ...noErasures(), fullAt: facts.erasureAskedAt };
  if (facts.diedAt > 0) facts.erasures.waiting = { deletedSince: 0, trimmedSince: 0 };
  Object.assign(facts, { version: INDEX_VERSION, storedBytes, deadBytes: 0, reclaimableAt: facts.diedAt });
}

/** Returns the tenant's stored bytes. */
function* migrateTenant(catalog: Catalog, { id, diedAt }: TenantRow, pause: () => Task): Task<number> {
  let [tokens, metadataBytes] = [0, 0];
  for (const rows of catalog.tokens.slices(SLICE_ROWS, keyOfId(id))) {
    tokens += rows.length;
    for (const [, token] of rows) listByExpiry(catalog, id, token, true);
    if (rows.length === SLICE_ROWS) yield* pause();
  }
  for (const rows of catalog.books.slices(SLICE_ROWS, keyOfId(id))) {
    for (const [key, book] of rows) {
      metadataBytes += metadataBytesOf(book.settings);
      if (book.deleted) {
        if (book.floor > 0) catalog.deletedBooks.set(keyOfId(id) + hashOfName(book.name), { floor: book.floor });
        catalog.books.set(key, undefined);
        continue;
      }
      if (retentionOf(catalog, id, book) !== undefined) reviewBook(catalog, id, book.id, 0);
      scheduleExpiryCheck(catalog, id, book);
      const unlisted = { floor: book.floor, trimmedAt: book.trimmedAt ?? diedAt };
      if (book.floor > 0) catalog.books.set(key, { ...book, unlisted });
    }
    if (rows.length === SLICE_ROWS) yield* pause();
  }
  const usage = { ...usageOf(catalog, id), tokens, metadataBytes };
  catalog.usage.set(keyOfId(id), usage);
  return usage.storedBytes;
}
