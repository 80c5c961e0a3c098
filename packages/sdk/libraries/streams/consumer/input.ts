import type { Book, Tenant } from "../../../index.ts";
import { invalid } from "../../../internal.ts";
import { checkedSource, Control, type ControlOptions, MAX_BOOKS } from "../../membership/control.ts";
import { mergePages } from "../rx/merge.ts";
import { deferringDecodeErrors } from "./undecodable.ts";

/** A book, all the books of a tenant, or some of them. */
export type Input<Data> = Book<Data, never> | Tenant | readonly Book<Data, never>[];

/** The names of the books that are read. None for a tenant. */
export function namesOf<Data>(input: Input<Data>): string[] {
  if (!isList(input)) return "tenant" in input ? [input.name] : [];
  return input.map(({ name }) => name);
}

/** The control book of a processor over several books is named after the first of them. */
export function controlOf<Data>(
  input: Input<Data>,
  name: string,
  options: ControlOptions & { deadLetter?: string | undefined },
  fixed: Record<string, unknown>,
): Control<Data> {
  if (!isList(input)) {
    const source = deferringDecodeErrors(checkedSource(input));
    return new Control(source, "processor", name, { ...options, fixed: { ...fixed, books: null } });
  }
  checkBooks(input);
  const books = namesOf(input);
  if (books.some((book) => book === options.deadLetter)) throw invalid("deadLetter", "must not be a book that is read");
  return new Control(asOneBook(input), "processor", name, { ...options, fixed: { ...fixed, books } });
}

function isList<Data>(input: Input<Data>): input is readonly Book<Data, never>[] {
  return Array.isArray(input);
}

function checkBooks<Data>(books: readonly Book<Data, never>[]): void {
  if (books.length === 0 || books.length > MAX_BOOKS) throw invalid("source", `must list 1 to ${MAX_BOOKS} books`);
  for (const [at, book] of books.entries()) {
    if (book?.tenant === undefined) throw invalid("source", "must list books");
    if (book.tenant.name !== books[0]!.tenant.name) {
      throw invalid("source", "must list books of one tenant, since only those share an order");
    }
    if (books.findIndex(({ name }) => name === book.name) < at) {
      throw invalid("source", `has ${JSON.stringify(book.name)} twice; emit a copy to another book`);
    }
  }
}

/** A stand-in for the first book, whose `pages` merges all the books in the log's order. */
function asOneBook<Data>(books: readonly Book<Data, never>[]): Book<Data, never> {
  const pages: Book<Data, never>["pages"] = ({ tag, partition, ...options } = {}) => {
    const inputs = books.map((book) => ({ source: deferringDecodeErrors(book) as Book<Data, never>, tag, partition }));
    return mergePages<Data>(inputs, options);
  };
  return Object.assign(Object.create(books[0]!) as Book<Data, never>, { pages });
}
