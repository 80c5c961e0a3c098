/*
 * Upgrades an index of version 1, from a data directory or a checkpoint. That version has no counts of tokens and of
 * metadata, no lists of expiries and of deaths, and no retention deadlines. Its purges did not note which tags they
 * removed postings of.
 */
import type { Task } from "../../log/task.ts";
import { type Catalog, INDEX_VERSION, type TenantRow } from "./catalog.ts";
import { listByExpiry, scheduleExpiryCheck, retentionOf, reviewBook } from "./deadlines.ts";
import { keyOfId } from "./store/keys.ts";
import { metadataBytesOf, usageOf } from "./usage.ts";

const SLICE_ROWS = 500;

/** The fold must be paused meanwhile. All it writes derives from the old rows, so after a crash it can start over. */
export function* migrate(catalog: Catalog, pause: () => Task): Task {
  let storedBytes = 0;
  for (const tenants of catalog.tenants.slices(SLICE_ROWS)) {
    for (const [key, tenant] of tenants) {
      if (tenant.deleted || tenant.diedAt !== undefined) catalog.deaths.set(key, { seq: tenant.diedAt ?? 0 });
      if (!tenant.deleted) storedBytes += yield* migrateTenant(catalog, tenant, pause);
      yield* pause();
    }
  }
  const { facts } = catalog;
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
      // Version 2 keeps no such row, and the rows that a deletion skips affect its verdict.
      if (book.deleted && book.floor === 0) catalog.books.set(key, undefined);
      if (book.deleted) continue;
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
