/*
 * What falls due later is listed by time, so that the janitor looks only at the front of the list.
 *
 * A book has a deadline while retention has a record of it to wait for. The fold does not work deadlines out. It notes
 * a review for each book whose deadline may have moved, and every gateway works those off in the background
 * (`janitor/retention.ts`). So any gateway can become the janitor, and no verdict depends on these rows.
 */
import type { Retention } from "../../wire/calls.ts";
import { hiddenBookHas } from "../../wire/hidden-books.ts";
import { HIDDEN_MARK } from "../../wire/names.ts";
import type { BookRow, Catalog, Leap, TokenRow } from "./catalog.ts";
import { keyOfId, keyOfName, keyOfSeq, WHOLE_TENANT } from "./store/keys.ts";
import type { Table } from "./store/table.ts";

/** The deadline of a book that is over its limit of bytes. */
export const AT_ONCE: number = 0;
/** The length of the time that starts a key. */
export const TIME_BYTES: number = 7;
const SLICE_KEYS = 64;

/** The retention in force, if it limits anything. A library needs all its bookkeeping, so its books never inherit. */
export function retentionOf(catalog: Catalog, id: number, book: BookRow): Retention | undefined {
  const tenant = catalog.tenant(id);
  if (tenant === undefined || tenant.importingAt !== undefined) return undefined;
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
 * For an append to a book that is not in `catalog.bookIds`. Other appends cost retention nothing: a review takes its
 * book out of that cache if the next append can move the deadline.
 */
export function noteAppend(catalog: Catalog, tenant: number, book: BookRow, seq: number): void {
  noteStream(catalog, tenant, book);
  const retention = retentionOf(catalog, tenant, book);
  if (retention === undefined) return;
  // By age, only the oldest record counts.
  if (retention.bytes === undefined && hasDeadline(catalog, tenant, book.id)) return;
  reviewBook(catalog, tenant, book.id, seq);
}

/** Has the janitor look at a Durable Stream's state, unless it means to anyway: see `janitor/stream-expiry.ts`. */
export function noteStream(catalog: Catalog, tenant: number, { id, name }: BookRow): void {
  if (!hiddenBookHas(name, "holdsExpiry") || catalog.streamChecks.get(keyOfId(tenant) + keyOfId(id))) return;
  setStreamCheck(catalog, tenant, id, AT_ONCE);
}

export function hasDeadline(catalog: Catalog, tenant: number, book: number): boolean {
  return catalog.deadlines.get(keyOfId(tenant) + keyOfId(book)) !== undefined;
}

/** `at` is a time without leaps. It may be too early, which costs a review. */
export function setDeadline(catalog: Catalog, tenant: number, book: number, at: number | undefined): void {
  setTime(catalog.deadlines, catalog.deadlinesByTime, keyOfId(tenant) + keyOfId(book), at);
}

/** `at` is by the wall clock, as a stream's expiry is. */
export function setStreamCheck(catalog: Catalog, tenant: number, book: number, at: number | undefined): void {
  setTime(catalog.streamChecks, catalog.streamChecksByTime, keyOfId(tenant) + keyOfId(book), at);
}

function setTime(
  times: Catalog["deadlines"],
  byTime: Catalog["deadlinesByTime"],
  key: string,
  at: number | undefined,
): void {
  const old = times.get(key)?.at;
  if (old === at) return;
  times.set(key, at === undefined ? undefined : { at });
  if (old !== undefined) byTime.set(keyOfTime(old) + key, undefined);
  if (at !== undefined) byTime.set(keyOfTime(at) + key, {});
}

export function expiryKey(tenant: number, { id, expiresAt }: TokenRow): string {
  return keyOfTime(expiresAt!) + keyOfId(tenant) + keyOfName(id);
}

export function keyOfTime(time: number): string {
  return keyOfSeq(Math.min(Math.max(Math.ceil(time), 0), Number.MAX_SAFE_INTEGER));
}

/** Confirming a leap takes it off the list, which only makes the deadlines that were set meanwhile too early. */
export function withoutLeaps(time: number, leaps: Leap[]): number {
  return leaps.reduce((rest, { from, to }) => rest - Math.max(Math.min(time, to) - from, 0), time);
}

/** The keys of a table by time, up to and with `now`. The table may change between two slices. */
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
