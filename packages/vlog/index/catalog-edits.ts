/** The changes to tenants' and books' rows that several commands share. They are part of the fold. */
import type { TenantSettings } from "../../wire/calls.ts";
import type { BookRow, TagFloorRow, TenantRow } from "./catalog.ts";
import { hasDeadline, reviewBook, setExpiryCheck } from "./deadlines.ts";
import type { FoldContext } from "./fold-context.ts";
import { keyOfId, keyOfName, streamKey } from "./store/keys.ts";
import { addDeadBytes, addUsage, metadataBytesOf, usageOf } from "./usage.ts";

export function newTenant({ tenant: id, time }: FoldContext, name: string, settings: TenantSettings): TenantRow {
  return { id, name, createdAt: time, settings, books: 0, placementVersion: 0, deleted: false };
}

export function putTenant({ catalog }: FoldContext, tenant: TenantRow): TenantRow {
  catalog.facts.usesRetention ||= tenant.settings.retention !== undefined;
  catalog.tenants.set(keyOfId(tenant.id), tenant);
  return tenant;
}

/** Changes some fields of the row that the frame's tenant has now. */
export function editTenant(context: FoldContext, fields: Partial<TenantRow>): TenantRow {
  return putTenant(context, { ...context.catalog.tenants.of(context.tenant)!, ...fields });
}

/** Notes that the command removed records of the tenant, so that the next purge visits it, and an erasure falls due. */
export function noteDeath(context: FoldContext, how: "trimmed" | "deleted"): void {
  const { catalog, tenant, seq, time } = context;
  catalog.facts.diedAt = seq;
  const { move, copyingSince, importedAt } = catalog.tenants.of(tenant) ?? {};
  // Either side of a move may hold what the other has erased since the move began.
  const since = (move?.phase === "moved" ? move.since : importedAt === undefined ? copyingSince : undefined) ?? time;
  const { waiting } = catalog.facts.erasures;
  waiting[`${how}Since`] = Math.min(waiting[`${how}Since`] ?? since, since);
  catalog.deaths.set(keyOfId(tenant), { seq });
  editTenant(context, { diedAt: seq, ...(how === "deleted" && { erasedAt: seq }) });
}

/** Leaves a row with no name. It keeps what the rest of a move needs to know. */
export function removeTenant(context: FoldContext): void {
  const { catalog, tenant } = context;
  const { storedBytes } = usageOf(catalog, tenant);
  const { move, isCopy, copyingSince, importedAt } = catalog.tenants.of(tenant) ?? {};
  putTenant(context, { ...newTenant(context, "", {}), move, isCopy, copyingSince, importedAt, deleted: true });
  noteDeath(context, "deleted");
  addUsage(catalog, tenant, { storedBytes: -storedBytes });
  addDeadBytes(catalog, storedBytes);
  catalog.usage.set(keyOfId(tenant), undefined);
}

export function addBook(context: FoldContext, book: BookRow): BookRow {
  const { catalog, tenant } = context;
  addUsage(catalog, tenant, { books: 1 });
  catalog.bookNames.set(keyOfId(tenant) + keyOfId(book.id), { name: book.name });
  return putBook(context, book, undefined);
}

export function putBook(context: FoldContext, book: BookRow, old: BookRow | undefined): BookRow {
  setBook(context, book.name, book, old);
  return book;
}

/** Returns the floor that the book leaves. The `books` that one command deletes share the count of their bytes. */
export function removeBook(context: FoldContext, book: BookRow, books: number = 1): number {
  const { catalog, postings, tenant } = context;
  const floor = postings.last(streamKey(tenant, book.id), book.floor) || book.floor;
  beforeRemoval(context, book);
  context.trimmedBytes.add(tenant, book, floor, books);
  addUsage(catalog, tenant, { books: -1 });
  setBook(context, book.name, undefined, book);
  catalog.bookIds.forget(tenant, book.name);
  catalog.bookNames.set(keyOfId(tenant) + keyOfId(book.id), undefined);
  setExpiryCheck(catalog, tenant, book.id, undefined);
  return floor;
}

function setBook(context: FoldContext, name: string, book: BookRow | undefined, old: BookRow | undefined): void {
  const { catalog, tenant } = context;
  catalog.facts.usesRetention ||= book?.settings.retention !== undefined;
  catalog.books.set(keyOfId(tenant) + keyOfName(name), book);
  catalog.noteChange(tenant, "books", keyOfName(name));
  if (book?.settings.metadata !== old?.settings.metadata)
    addUsage(catalog, tenant, { metadataBytes: metadataBytesOf(book?.settings) - metadataBytesOf(old?.settings) });
  if (book?.settings.placement !== old?.settings.placement)
    editTenant(context, { placementVersion: catalog.tenant(tenant)!.placementVersion + 1 });
}

/** `hash` is that of the book's name. */
export function setDeletedBook({ catalog, tenant }: FoldContext, hash: string, floor: number | undefined): void {
  catalog.deletedBooks.set(keyOfId(tenant) + hash, floor ? { floor } : undefined);
  catalog.noteChange(tenant, "deletedBooks", hash);
}

/** `stream` is that of the tag in its book. */
export function setTagFloor({ catalog, tenant }: FoldContext, stream: string, row: TagFloorRow | undefined): void {
  catalog.tagFloors.set(stream, row);
  catalog.noteChange(tenant, "tagFloors", stream.slice(keyOfId(tenant).length));
}

/** Tells the tag count and retention that records of the book, or of one of its tags, are about to be removed. */
export function beforeRemoval({ catalog, tagCounts, tenant, seq }: FoldContext, book: BookRow, tag?: string): void {
  tagCounts.beforeRemoval(tenant, book, tag);
  if (tag === undefined && hasDeadline(catalog, tenant, book.id)) reviewBook(catalog, tenant, book.id, seq);
}
