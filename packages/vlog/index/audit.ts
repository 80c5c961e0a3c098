/*
 * The audit trail. An event travels with its change: in the command, the frame's header or the metalog entry. The fold
 * records it only if the change is made, so every index has the same trail, and checkpoints and backups include it.
 */
import type { AuditNote } from "../../wire/audit.ts";
import type { AuditRow, Catalog } from "./catalog.ts";
import { keyOfSeq, prefixOfName } from "./store/keys.ts";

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

export function recordEvent(catalog: Catalog, time: number, tenant: AuditRow["tenant"], note: AuditNote): void {
  const number = (catalog.facts.auditEvents = (catalog.facts.auditEvents ?? 0) + 1);
  const key = keyOfPlace([time, number]);
  const of = tenant && { id: tenant.id, name: tenant.name };
  catalog.audit.set(key, { time, number, ...(of && { tenant: of }), note: JSON.stringify(note) });
  if (of !== undefined) catalog.auditByTenant.set(prefixOfName(of.name) + key, {});
}

export function listEvents(catalog: Catalog, { tenant, before, sinceMs = 0, limit }: AuditRange): AuditRow[] {
  const rows: AuditRow[] = [];
  const from = before === undefined ? "" : `${keyOfPlace(before)}\0`;
  // An earlier tenant of the same name has only older events, so the first of those ends the list.
  const take = (row: AuditRow): boolean =>
    row.time >= sinceMs && (tenant?.id === undefined || row.tenant?.id === tenant.id) && rows.push(row) < limit;
  if (tenant === undefined) {
    catalog.audit.scan("", from, (_key, row) => take(row));
    return rows;
  }
  const scope = prefixOfName(tenant.name);
  const [keys = []] = catalog.auditByTenant.slices(limit, scope, scope + from);
  for (const [key] of keys) if (!take(catalog.audit.get(key.slice(scope.length))!)) break;
  return rows;
}

/** The time of the newest event from before this time. */
export function lastEventBefore(catalog: Catalog, time: number): number | undefined {
  return time > 0 ? catalog.audit.first("", keyOfPlace([time, 0]))?.[1].time : undefined;
}

/** Removes the newest of the events from before this time. */
export function expireEvents(catalog: Catalog, time: number): void {
  const [rows = []] = catalog.audit.slices(MOST_EXPIRED, "", keyOfPlace([time, 0]));
  for (const [key, { tenant }] of rows) {
    catalog.audit.set(key, undefined);
    if (tenant !== undefined) catalog.auditByTenant.set(prefixOfName(tenant.name) + key, undefined);
  }
}

/**
 * The event without the names of books, for the erasure of its deleted tenant. It gives the same row if it has none. Who
 * did what and when stays, as does the tenant's name.
 */
export function withoutBookNames(row: AuditRow): AuditRow {
  const note = JSON.parse(row.note) as AuditNote;
  if (/^(book|group)\./.test(note.action)) note.target = ERASED;
  for (const field of ["books", "bookPrefix"]) if (note.details?.[field] !== undefined) note.details[field] = ERASED;
  const text = JSON.stringify(note);
  return text === row.note ? row : { ...row, note: text };
}
