import { ByteWriter, textOf } from "./bytes.ts";
import { invalid, tooLarge } from "./errors.ts";
import { MAX_HIDDEN_NAME_BYTES, MAX_NAME_BYTES } from "./limits.ts";
import { endOfCharacter } from "./utf8.ts";

/** A book with this in its name is hidden: it holds a library's bookkeeping. `hidden-books.ts` lists the kinds. */
export const HIDDEN_MARK: string = "/$";
/** The suffix of the hidden book that holds a Durable Stream's state. */
export const STREAM_STATE_SUFFIX: string = "/$stream";
/** The suffixes that make the name of a store, a queue or an app into the name of its book. */
export const STORE_SUFFIX: string = "/$store";
export const QUEUE_SUFFIX: string = "/$queue";
export const APP_SUFFIX: string = "/$functions";
/** The tag on the first state record of a Durable Stream that can expire. */
export const EXPIRING_TAG: string = "stream:expires";
/** The reserved tenant that holds the books which a service's workers share: see `shared-books.ts`. */
export const SERVICES_TENANT: string = "$services";
/** The tag on the record that rewinds a group, in the group's control book. It wakes a service, and is audited. */
export const REWIND_TAG: string = "rewind";
/** How every service token starts. */
export const SERVICE_TOKEN_START: string = "wl_service_";

const DOT = 0x2e;
const DOLLAR = 0x24;
const SLASH = 0x2f;

/**
 * A label is a tag or a key. A name must also be safe in a URL's path. A book's name may add a hidden suffix, and so
 * may an idempotency key, which lets a library keep its keys apart from the user's.
 */
export type NameKind = "label" | "idempotencyKey" | "name" | "book";

/** Throws unless the bytes are a valid name of that kind. */
export function checkNameBytes(kind: NameKind, field: string, bytes: Uint8Array, start: number, end: number): void {
  if (end === start) throw invalid(field, "must not be empty");
  if (end - start > MAX_NAME_BYTES) checkLongName(kind, field, bytes, start, end);
  checkCharacters(field, bytes, start, end);
  if (kind === "label" || kind === "idempotencyKey") return;
  if (bytes[start] === DOLLAR) throw invalid(field, 'must not start with "$", which marks the system\'s names');
  if (end - start <= 2 && bytes[start] === DOT && bytes[end - 1] === DOT) {
    throw invalid(field, `must not be "${textOf(bytes, start, end)}"`);
  }
}

/** The fast path: a name that matches is valid as any kind, and need not be encoded to be checked. */
const PLAIN_NAME = /^\w[ -~]{0,254}$/;
const scratch = new ByteWriter(4 * MAX_HIDDEN_NAME_BYTES);

export function checkName(kind: NameKind, field: string, name: unknown): asserts name is string {
  if (typeof name === "string" && PLAIN_NAME.test(name)) return;
  checkText(field, name);
  scratch.length = 0;
  scratch.rawText(name.slice(0, MAX_HIDDEN_NAME_BYTES + 1));
  checkNameBytes(kind, field, scratch.bytes, 0, scratch.length);
}

/** For a tenant to read or append to, which may be the reserved one. */
export function checkTenantName(name: unknown): asserts name is string {
  if (name !== SERVICES_TENANT) checkName("name", "tenant", name);
}

/** Whether the book is one of these, or a hidden book of one. */
export function isAmongBooks(book: string, books: readonly string[]): boolean {
  return books.some((each) => book.startsWith(each) && (book === each || book.startsWith(HIDDEN_MARK, each.length)));
}

/** The prefix of the names that start with both, or `undefined` if no name can. */
export function longerPrefix(a: string, b: string): string | undefined {
  if (a.startsWith(b)) return a;
  return b.startsWith(a) ? b : undefined;
}

/** Refuses a lone surrogate, which encoding as UTF-8 would silently turn into U+FFFD. */
export function checkText(field: string, text: unknown): asserts text is string {
  if (typeof text !== "string") throw invalid(field, "must be a string");
  if (!text.isWellFormed()) throw invalid(field, "must be well-formed Unicode");
}

/** Only a name with a hidden suffix may be longer than `MAX_NAME_BYTES`, and only by that suffix. */
function checkLongName(kind: NameKind, field: string, bytes: Uint8Array, start: number, end: number): void {
  const last = kind === "book" || kind === "idempotencyKey" ? Math.min(start + MAX_NAME_BYTES, end - 2) : -1;
  for (let at = start; at <= last; at++) {
    if (bytes[at] !== SLASH || bytes[at + 1] !== DOLLAR) continue;
    if (end - start > MAX_HIDDEN_NAME_BYTES) throw tooLarge(field, MAX_HIDDEN_NAME_BYTES, "bytes");
    return;
  }
  throw tooLarge(field, MAX_NAME_BYTES, "bytes");
}

function checkCharacters(field: string, bytes: Uint8Array, start: number, end: number): void {
  for (let at = start; at < end;) {
    const byte = bytes[at]!;
    const next = byte < 0x80 ? at + 1 : endOfCharacter(bytes, at, end);
    if (next < 0) throw invalid(field, "must be well-formed Unicode");
    const isControl = byte < 0x20 || byte === 0x7f || (byte === 0xc2 && bytes[at + 1]! < 0xa0);
    if (isControl) throw invalid(field, "must not contain control characters");
    at = next;
  }
}

/** The headers of a dead letter that say which record it is a copy of. `erase` finds the copies by them. */
export const SOURCE_BOOK_HEADER: string = "weftlog-book";
export const SOURCE_SEQ_HEADER: string = "weftlog-seq";
