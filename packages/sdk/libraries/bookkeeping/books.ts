import { type Book, WeftlogError } from "../../index.ts";
import { hasCode } from "../../internal.ts";

/** Creates the book if it is missing. It gets no retention, so the tenant's default cannot trim a library's state. */
export async function ensureBook(book: Book, signal: AbortSignal | undefined): Promise<void> {
  try {
    await book.get({ signal });
  } catch (error) {
    if (!hasCode(error, "not_found")) throw error;
    await book.create({ retention: {}, signal }).catch((cause: unknown) => {
      if (!hasCode(cause, "forbidden")) throw cause;
      const message = `book ${JSON.stringify(book.name)} does not exist, and ${cause.message}; make the book first`;
      throw new WeftlogError("forbidden", message, { book: book.name }, { cause });
    });
  }
}

/** Whether a book is missing. A missing tenant is `not_found` too, but names no book. */
export function isMissingBook(error: unknown): boolean {
  return hasCode(error, "not_found") && error.details.book !== undefined;
}

/** Refuses what a library did not write, or wrote in a format that this release does not know. */
export function checkFormat(book: string, found: unknown, known: number): void {
  if (typeof found === "number" && found >= 1 && found <= known) return;
  if (typeof found !== "number" || !(found > known)) throw foreignContent(book);
  const reason = `has format ${found}, and this release of weftlog knows only ${known}: upgrade it`;
  throw new WeftlogError("invalid", `book ${JSON.stringify(book)} ${reason}`, { book });
}

export function foreignContent(book: string): WeftlogError {
  const reason = "holds something that its library did not write: delete it, or use another name";
  return new WeftlogError("invalid", `book ${JSON.stringify(book)} ${reason}`, { book });
}

/** Makes a name fit to be a part of a book's name. Without a `$`, it cannot pass for another library's hidden book. */
export function escapeName(name: string): string {
  return name.replace(/[%$]/g, encodeURIComponent);
}

export function unescapeName(escaped: string): string {
  return escaped.replace(/%2[45]/g, decodeURIComponent);
}
