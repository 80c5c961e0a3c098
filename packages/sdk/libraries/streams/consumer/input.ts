/** What a group or a processor reads. */
import {
  type AllTenants,
  type Book,
  type Consistency,
  type Count,
  type CountOptions,
  type LogRecord,
  type ReadOptions,
  type RecordPage,
  type Schema,
  type Tenant,
  type TenantLogRecord,
  WeftlogError,
} from "../../../index.ts";
import { AllTenantsBook, hasCode, invalid } from "../../../internal.ts";
import { type ConsumerKind, Control, type FixedOptions, MAX_BOOKS } from "../../membership/control.ts";
import { isAllTenants } from "../../service/options.ts";
import { mergePages } from "../rx/merge.ts";
import { checkDeadLetter } from "./dead-letters.ts";
import { deferringDecodeErrors } from "./undecodable.ts";

export type TenantSource<Data> = Book<Data, never> | Tenant;
export type AllTenantsSource<Data> = AllTenantsBook<Data> | AllTenants;
/** A book, all the books of a tenant, or some of them. */
export type TenantInput<Data> = TenantSource<Data> | readonly Book<Data, never>[];
export type AllTenantsInput<Data> = AllTenantsSource<Data> | readonly AllTenantsBook<Data>[];
export type Input<Data> = TenantInput<Data> | AllTenantsInput<Data>;

/** The records that handlers are given. */
export type RecordOf<Data, Across extends boolean> = Across extends true ? TenantLogRecord<Data> : LogRecord<Data>;

export function checkedSource<Source>(source: Source): Source {
  if (typeof (source as Partial<Tenant> | null)?.pages === "function") return source;
  throw invalid("source", "must be a book or a tenant");
}

/** The handle on all tenants, if the input is across them. */
export function allTenantsOf<Data>(input: Input<Data>): AllTenants | undefined {
  const [first, ...others]: readonly unknown[] = isList(input) ? input : [input];
  const all = first instanceof AllTenantsBook ? first.all : isAllTenants(first) && !isList(input) ? first : undefined;
  const isAlike = (book: unknown): boolean =>
    book instanceof AllTenantsBook
      ? all?.prefix === book.all.prefix && all?.log === book.all.log && all !== undefined
      : all === undefined;
  if (!others.every(isAlike)) throw invalid("source", "must list books of one tenant, or of the same allTenants()");
  return all;
}

/** What an input across tenants reads in one of them. */
export function inTenant<Data>(input: AllTenantsInput<Data>, tenant: Tenant): TenantInput<Data> {
  const bookOf = ({ name, codec, schema }: AllTenantsBook<Data>): Book<Data, never> =>
    tenant.book<Data, never>(name, { codec, schema: schema as Schema<never, Data> | undefined });
  return isList(input) ? input.map(bookOf) : isAllTenants(input) ? tenant : bookOf(input);
}

/** The names of the books that are read. None for a tenant. */
export function namesOf<Data>(input: TenantInput<Data>): string[] {
  if (!isList(input)) return "tenant" in input ? [input.name] : [];
  return input.map(({ name }) => name);
}

/**
 * The control book of a processor over several books is named after the first of them. With `mayLack`, a book that is
 * missing counts as empty, since not every tenant has every book.
 */
export function controlOf<Data>(
  input: TenantInput<Data>,
  kind: ConsumerKind,
  name: string,
  options: FixedOptions & { deadLetter?: string | undefined },
  mayLack: boolean,
): Control<Data> {
  const { fixed, deadLetter } = options;
  if (!isList(input) || fixed === undefined) {
    const source = deferringDecodeErrors(checkedSource(input as TenantSource<Data>));
    checkDeadLetter(source, deadLetter);
    return new Control(source, kind, name, { ...options, fixed: fixed && { ...fixed, books: null } });
  }
  checkBooks(input);
  const books = namesOf(input);
  for (const book of input) checkDeadLetter(book, deadLetter);
  return new Control(asOneBook(input, mayLack), kind, name, { ...options, fixed: { ...fixed, books } });
}

/** As `count`, where a book that does not exist has no records. */
export function countIfThere(
  source: Pick<Tenant, "count">,
  options: CountOptions,
): Promise<Count & { isMissing?: true }> {
  return source.count(options).catch((error: unknown) => {
    if (!hasCode(error, "not_found") || error.details.book === undefined) throw error;
    const counts = options.cursors?.map(() => 0) ?? [];
    return { count: 0, counts, times: counts, more: false, position: error.details.position ?? 0, isMissing: true };
  });
}

function isList(input: unknown): input is readonly unknown[] {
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
function asOneBook<Data>(books: readonly Book<Data, never>[], mayLack: boolean): Book<Data, never> {
  const merged = (
    some: readonly Book<Data, never>[],
    { tag, partition, ...options }: ReadOptions = {},
  ): Pages<Data> => {
    const inputs = some.map((book) => ({ source: deferringDecodeErrors(book) as Book<Data, never>, tag, partition }));
    return mergePages<Data>(inputs, options);
  };
  /** Gives the books that exist, and a position up to which the others did not. */
  const find = async ({ position, signal }: Consistency): Promise<{ found: Book<Data, never>[]; end: number }> => {
    const counts = await Promise.all(books.map((book) => countIfThere(book, { before: 0, position, signal })));
    const found = books.filter((_book, at) => !counts[at]!.isMissing);
    if (found.length === 0) throw new WeftlogError("not_found", "none of the books exists", { book: books[0]!.name });
    return { found, end: Math.min(...counts.map((count) => count.position)) };
  };
  const lenient: Pick<Book<Data, never>, "pages" | "count"> = {
    async *pages({ position, limit: _limit, ...options } = {}) {
      const { found, end } = await find({ position, signal: options.signal });
      yield* merged(found, { ...options, before: end + 1 });
    },
    count: async (options = {}) => (await find(options)).found[0]!.count(options),
  };
  const methods = mayLack ? lenient : { pages: (options?: ReadOptions) => merged(books, options) };
  return Object.assign(Object.create(books[0]!) as Book<Data, never>, methods);
}

type Pages<Data> = AsyncGenerator<RecordPage<Data>, void>;
