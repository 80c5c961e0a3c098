/*
 * The audit trail. An event travels with its change: in the command, the frame's header or the metalog entry. The fold
 * records it only if the change is made, so every index has the same trail, and checkpoints and backups include it.
 */
import type { AuditNote } from "../../wire/audit.ts";
import type { AuditRow, Catalog } from "./catalog.ts";
import { isElsewhere } from "./refusals.ts";
import { hashOfName, keyOfId, keyOfSeq, prefixOfName } from "./store/keys.ts";

const LATEST = Number.MAX_SAFE_INTEGER;
/** One command removes at most this many events. */
const MOST_EXPIRED = 256;
const ERASED = "$erased";

/** An event's place in one log's trail. Events are numbered from 1. */
export type AuditPlace = [time: number, number: number];

/** Which events of one log to list, newest first. */
export interface AuditRange {
  /** The events of every tenant that has had this name, or with `id`, of that one alone. */
  tenant?: { name: string; id?: number } | undefined;
  /** Only older events count. */
  before?: AuditPlace | undefined;
  sinceMs?: number | undefined;
  limit: number;
}

/** Tables are scanned forward only, so the key counts down, which puts the newest event first. */
function keyOfPlace([time, number]: AuditPlace): string {
  return keyOfSeq(LATEST - time) + keyOfSeq(LATEST - number);
}

/** `note` is an `AuditNote` as JSON. */
export function recordEvent(catalog: Catalog, time: number, tenant: AuditRow["tenant"], note: string): void {
  const number = (catalog.facts.auditEvents = (catalog.facts.auditEvents ?? 0) + 1);
  const key = keyOfPlace([time, number]);
  const of = tenant && { id: tenant.id, name: tenant.name };
  catalog.audit.set(key, { time, number, ...(of && { tenant: of }), note });
  if (of === undefined) return;
  catalog.auditByTenant.set(prefixOfName(of.name) + key, {});
  catalog.noteChange(of.id, "audit", "", { time, note });
}

/** A tenant's events move with it, so those of the tenant that it left behind, or of an unopened copy, are repeats. */
export function isRepeat(catalog: Catalog, { tenant }: AuditRow): boolean {
  const row = tenant && catalog.tenants.of(tenant.id);
  return row !== undefined && isElsewhere(row);
}

export function listEvents(catalog: Catalog, { tenant, before, sinceMs = 0, limit }: AuditRange): AuditRow[] {
  const rows: AuditRow[] = [];
  const from = before === undefined ? "" : `${keyOfPlace(before)}\0`;
  // An earlier tenant of the same name has only older events, so the first of those ends the list.
  const take = (row: AuditRow): boolean => {
    if (row.time < sinceMs) return false;
    if (isRepeat(catalog, row)) return true;
    return (tenant?.id === undefined || row.tenant?.id === tenant.id) && rows.push(row) < limit;
  };
  if (tenant === undefined) {
    catalog.audit.scan("", from, (_key, row) => take(row));
    return rows;
  }
  const scope = prefixOfName(tenant.name);
  catalog.auditByTenant.scan(scope, scope + from, (key) => take(catalog.audit.get(key.slice(scope.length))!));
  return rows;
}

/** The time of the newest event from before this time. */
export function lastEventBefore(catalog: Catalog, time: number): number | undefined {
  return time > 0 ? catalog.audit.first("", keyOfPlace([time, 0]))?.[1].time : undefined;
}

/** Removes the newest of the events from before this time. */
export function expireEvents(catalog: Catalog, time: number): void {
  const [rows = []] = catalog.audit.slices(MOST_EXPIRED, "", keyOfPlace([time, 0]));
  for (const [key, row] of rows) removeEvent(catalog, key, row);
}

export function removeEvent(catalog: Catalog, key: string, { tenant }: AuditRow): void {
  catalog.audit.set(key, undefined);
  if (tenant !== undefined) catalog.auditByTenant.set(prefixOfName(tenant.name) + key, undefined);
}

/**
 * The event without the names of books that were deleted, alone or with their tenant. It gives the same row if it has
 * none. Who did what and when stays, as does the tenant's name.
 */
export function withoutDeletedNames(catalog: Catalog, row: AuditRow): AuditRow {
  if (row.tenant === undefined) return row;
  const { id } = row.tenant;
  const isLiving = catalog.tenant(id) !== undefined;
  const note = JSON.parse(row.note) as AuditNote;
  if (/^(book|group)\./.test(note.action) && !(isLiving && catalog.book(id, note.target))) note.target = ERASED;
  const isDeleted = (name: string): boolean => !isLiving || !!catalog.deletedBooks.get(keyOfId(id) + hashOfName(name));
  // A book that had no records leaves no trace. A token that exists may also name one that is yet to be made.
  const mayBeDeleted = (name: string): boolean => !catalog.book(id, name) && !catalog.token(id, note.target);
  const limits = (note.details ?? {}) as { books?: string[]; bookPrefix?: string };
  if (Array.isArray(limits.books))
    limits.books = limits.books.map((name) => (isDeleted(name) || mayBeDeleted(name) ? ERASED : name));
  if (limits.bookPrefix !== undefined && isDeleted(limits.bookPrefix)) limits.bookPrefix = ERASED;
  const text = JSON.stringify(note);
  return text === row.note ? row : { ...row, note: text };
}
