/** Checks the limits that a stored token or a JWT's claim asks for. */
import { SCOPES, type TokenSettings } from "../../../packages/wire/calls.ts";
import { invalid, tooLarge } from "../../../packages/wire/errors.ts";
import { MAX_GRANTED_BYTES } from "../../../packages/wire/limits.ts";
import { checkName } from "../../../packages/wire/names.ts";
import type { Grant } from "../../../packages/wire/rights.ts";

/** A limit that is left out is taken from `own`, the grant of the token that asks. */
export function grantOf(settings: TokenSettings, own: Grant): Grant {
  const { name, scopes = own.scopes, bookPrefix = own.bookPrefix } = settings;
  if (name !== undefined) checkName("label", "name", name);
  if (scopes.length === 0) throw invalid("scopes", "must name at least one scope");
  if (bookPrefix) checkName("label", "bookPrefix", bookPrefix);
  const books = namesOf("book", "books", settings.books) ?? own.books;
  const tags = namesOf("label", "tags", settings.tags) ?? own.tags;
  const isOutside = (book: string): boolean => !book.startsWith(settings.bookPrefix ?? "");
  if (settings.books?.some(isOutside) ?? books?.every(isOutside))
    throw invalid("books", "must all start with bookPrefix, since a token reaches only what both allow");
  if (Buffer.byteLength([books ?? [], tags ?? []].flat().join("")) > MAX_GRANTED_BYTES)
    throw tooLarge(books ? "books" : "tags", MAX_GRANTED_BYTES, "bytes of books and tags together");
  const expiresAt = settings.expiresAt === undefined ? own.expiresAt : Date.parse(settings.expiresAt);
  if (Number.isNaN(expiresAt)) throw invalid("expiresAt", "must be an RFC 3339 time");
  const ordered = SCOPES.filter((scope) => scopes.includes(scope));
  return { name, scopes: ordered, bookPrefix: bookPrefix || undefined, books, tags, expiresAt };
}

/** An empty list is refused, since its author may have meant either nothing or everything. */
function namesOf(kind: "book" | "label", field: string, names: string[] | undefined): string[] | undefined {
  if (names?.length === 0) throw invalid(field, "must not be empty; leave it out for no limit");
  for (const name of names ?? []) checkName(kind, field, name);
  return names && [...new Set(names)];
}
