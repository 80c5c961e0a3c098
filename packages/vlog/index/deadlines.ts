/*
 * Retention deadlines, expiry checks and token expiries are listed by time, so the janitor reads only what is due.
 *
 * A book has a deadline while it holds a record that retention will trim. The fold does not compute deadlines. It asks
 * for a review of each book whose deadline may have moved, and every gateway does those reviews in the background
 * (`janitor/retention.ts`). So any gateway can become the janitor, and no verdict depends on these rows.
 */
import type { Retention } from "../../wire/calls.ts";
import { hiddenBookHas } from "../../wire/hidden-books.ts";
import { HIDDEN_MARK } from "../../wire/names.ts";
import type { BookRow, Catalog, Leap, TokenRow } from "./catalog.ts";
import { refusalOfWrites } from "./refusals.ts";
import { keyOfId, keyOfName, keyOfSeq, WHOLE_TENANT } from "./store/keys.ts";
import type { Table } from "./store/table.ts";

/** The deadline of a book that is over its limit of bytes. */
export const AT_ONCE: number = 0;
/** The length of the time at the start of a key in a table by time. */
export const TIME_BYTES: number = 7;
const SLICE_KEYS = 64;

/** A book's retention, if it limits anything. Hidden books do not inherit the tenant's: a library needs them whole. */
export function retentionOf(catalog: Catalog, id: number, book: BookRow): Retention | undefined {
  const tenant = catalog.tenant(id);
  if (tenant === undefined || tenant.importingAt !== undefined || refusalOfWrites(tenant)) return undefined;
  const retention =
    book.settings.retention ?? (book.name.includes(HIDDEN_MARK) ? undefined : tenant.settings.retention);
  return retention?.seconds === undefined && retention?.bytes === undefined ? undefined : retention;
}

export function reviewBook(catalog: Catalog, tenant: number, book: number, seq: number): void {
  catalog.reviews.set(keyOfId(tenant) + keyOfId(book), { seq });
}

export function reviewTenant(catalog: Catalog, tenant: number, seq: number): void {
  reviewBook(catalog, tenant, WHOLE_TENANT, seq);
}

/**
 * Asks for a review if this append may move the book's deadline. The fold calls it only for a book that is not in
 * `catalog.bookIds`, so most appends pay nothing. A review drops a book from that cache if its next append matters.
 */
export function noteAppend(catalog: Catalog, tenant: number, book: BookRow, seq: number): void {
  scheduleExpiryCheck(catalog, tenant, book);
  const retention = retentionOf(catalog, tenant, book);
  if (retention === undefined) return;
  // A deadline by age depends only on the oldest record, so an append cannot move it.
  if (retention.bytes === undefined && hasDeadline(catalog, tenant, book.id)) return;
  reviewBook(catalog, tenant, book.id, seq);
}

/** Schedules an expiry check, if the book holds an expiry and none is scheduled: see `janitor/stream-expiry.ts`. */
export function scheduleExpiryCheck(catalog: Catalog, tenant: number, { id, name }: BookRow): void {
  if (!hiddenBookHas(name, "holdsExpiry") || catalog.expiryChecks.get(keyOfId(tenant) + keyOfId(id))) return;
  setExpiryCheck(catalog, tenant, id, AT_ONCE);
}

export function hasDeadline(catalog: Catalog, tenant: number, book: number): boolean {
  return catalog.deadlines.get(keyOfId(tenant) + keyOfId(book)) !== undefined;
}

/** `at` is log time as `withoutLeaps` gives it, or absent for no deadline. One that is too early costs a review. */
export function setDeadline(catalog: Catalog, tenant: number, book: number, at?: number): void {
  setTime(catalog.deadlines, catalog.deadlinesByTime, keyOfId(tenant) + keyOfId(book), at);
}

/** `at` is wall-clock time, as a Durable Stream's expiry is. */
export function setExpiryCheck(catalog: Catalog, tenant: number, book: number, at?: number): void {
  setTime(catalog.expiryChecks, catalog.expiryChecksByTime, keyOfId(tenant) + keyOfId(book), at);
}

function setTime(times: Table<{ at: number }>, byTime: Catalog["deadlinesByTime"], key: string, at?: number): void {
  const old = times.get(key)?.at;
  if (old === at) return;
  times.set(key, at === undefined ? undefined : { at });
  if (old !== undefined) byTime.set(keyOfTime(old) + key, undefined);
  if (at !== undefined) byTime.set(keyOfTime(at) + key, {});
}

/** Adds a token to `tokensByExpiry`, or removes it. A token that never expires is not listed there. */
export function listByExpiry(catalog: Catalog, tenant: number, { id, expiresAt }: TokenRow, isListed: boolean): void {
  if (expiresAt === undefined) return;
  catalog.tokensByExpiry.set(keyOfTime(expiresAt) + keyOfId(tenant) + keyOfName(id), isListed ? {} : undefined);
}

export function keyOfTime(time: number): string {
  return keyOfSeq(Math.min(Math.max(Math.ceil(time), 0), Number.MAX_SAFE_INTEGER));
}

/** Subtracts the leaps before `time`. Confirming a leap unlists it, which at worst makes some deadlines too early. */
export function withoutLeaps(time: number, leaps: Leap[]): number {
  return leaps.reduce((rest, { from, to }) => rest - Math.max(Math.min(time, to) - from, 0), time);
}

/** The keys of a table by time that are due at `now`, in slices. The table may change between two slices. */
export function* dueSlices<Row extends object>(table: Table<Row>, now: number): Generator<string[]> {
  const end = keyOfTime(now + 1);
  for (let from = ""; ;) {
    const keys: string[] = [];
    table.scan("", from, (key) => key < end && keys.push(key) < SLICE_KEYS);
    if (keys.length === 0) return;
    yield keys;
    from = `${keys.at(-1)!}\0`;
  }
}
