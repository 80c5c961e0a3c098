import { type Book, WeftlogError } from "../../index.ts";
import { hasCode } from "./backoff.ts";

/** Makes a missing book, free of the tenant's default retention. */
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
