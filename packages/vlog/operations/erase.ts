/** Finds the records that `erase` is about, and their copies in dead letters. The caller writes the commands. */
import type { Selector } from "../../wire/calls.ts";
import { WeftlogError } from "../../wire/errors.ts";
import { hiddenBookHas } from "../../wire/hidden-books.ts";
import { HIDDEN_MARK, SOURCE_BOOK_HEADER, SOURCE_SEQ_HEADER } from "../../wire/names.ts";
import { type Page, PageReader } from "../../wire/page.ts";
import type { BookRow, TenantRow } from "../index/catalog.ts";
import type { Command } from "../index/commands.ts";
import type { Posting } from "../index/postings/posting.ts";
import { noSuchBook } from "../index/refusals.ts";
import { idOfKey, keyOfId, keyOfName, streamKey, tagOfStream, WHOLE_TENANT } from "../index/store/keys.ts";
import { type IndexQuery, PostingScan } from "../read/posting-scan.ts";
import type { OperationContext } from "./context.ts";
import { runQuery } from "./read.ts";

/** The fold looks up each seq of a command, and other tenants wait meanwhile. */
const COMMAND_SEQS = 256;
const SLICE_ROWS = 500;
const PAGE_BYTES = 512 * 1024;

export interface Erasure extends Selector {
  /** Absent for the whole tenant. */
  book?: string | undefined;
}

/** Gives the commands that erase what matches as the index stands now. Each must be applied before the next is asked for. */
export async function* erasingCommands(
  context: OperationContext,
  tenant: TenantRow,
  erasure: Erasure,
  signal: AbortSignal | undefined,
): AsyncGenerator<Command, void> {
  const search = new ErasureSearch(context, tenant, erasure, signal);
  const found: number[] = [];
  for await (const seqs of search.run()) {
    found.push(...seqs);
    while (found.length >= COMMAND_SEQS) yield { type: "eraseRecords", seqs: found.splice(0, COMMAND_SEQS) };
  }
  yield { type: "eraseRecords", seqs: found };
  yield* search.floorsOfTag();
}

class ErasureSearch {
  private readonly context: OperationContext;
  private readonly tenant: TenantRow;
  private readonly erasure: Erasure;
  private readonly signal: AbortSignal | undefined;
  private readonly source: BookRow | undefined;
  private readonly seqs: Set<number> | undefined;
  /** A dead letter has its original's key, so only records with one of these hashes are read. Absent if any may be. */
  private readonly keyHashes: Set<number> | undefined;
  /** The dead letters found so far. One of them may have failed again, and have a dead letter of its own. */
  private readonly copies: Set<number> = new Set();

  constructor(context: OperationContext, tenant: TenantRow, erasure: Erasure, signal: AbortSignal | undefined) {
    const { book, seqs } = erasure;
    this.context = context;
    this.tenant = tenant;
    this.erasure = erasure;
    this.signal = signal;
    this.source = book === undefined ? undefined : context.catalog.book(tenant.id, book);
    if (book !== undefined && this.source === undefined) throw WeftlogError.from(noSuchBook(book));
    this.seqs = seqs && new Set(seqs);
    const postings = seqs?.map((seq) => context.role.index.postings.at(streamKey(tenant.id, WHOLE_TENANT), seq));
    if (postings?.every((posting) => posting !== undefined))
      this.keyHashes = new Set(postings.map(({ keyHash }) => keyHash));
  }

  /** It goes by the postings and not by a read, which would leave out the records that a trim of the tag has hidden. */
  async *run(): AsyncGenerator<number[], void> {
    const { context, tenant } = this;
    const { tag, key, seqs } = this.erasure;
    const { index, state: head } = context.role;
    const query = { tenant: tenant.id, tags: tag === undefined ? undefined : [tag], key, hidden: true };
    const scan = new PostingScan({ index, head, isShared: true }, { ...query, after: seqs && Math.min(...seqs) - 1 });
    while (!scan.isAtEnd) {
      await context.nextSlice(tenant, this.signal);
      const [sure, unsure]: [number[], number[]] = [[], []];
      for (const posting of scan.step(COMMAND_SEQS, Infinity)) {
        const book = scan.bookOf(posting.book);
        if (book === undefined || posting.seq <= book.floor) continue;
        if (this.isInScope(book) && (this.seqs?.has(posting.seq) ?? true))
          (key === undefined ? sure : unsure).push(posting.seq);
        else if (this.mayBeCopy(posting, book)) unsure.push(posting.seq);
      }
      yield [...sure, ...(await this.matchesAmong(unsure))];
    }
  }

  async *floorsOfTag(): AsyncGenerator<Command, void> {
    const { context, tenant, source } = this;
    const { tag } = this.erasure;
    if (tag === undefined) return;
    const scope = source ? streamKey(tenant.id, source.id, keyOfName(tag)) : keyOfId(tenant.id);
    for (const rows of context.catalog.tagFloors.slices(SLICE_ROWS, scope)) {
      for (const [stream] of rows.filter(([each]) => tagOfStream(each) === keyOfName(tag))) {
        const book = context.catalog.bookById(tenant.id, idOfKey(stream, 4));
        if (book !== undefined && this.isInScope(book)) yield { type: "forgetTag", book: book.name, tag };
      }
      await context.nextSlice(tenant, this.signal);
    }
  }

  /** The tags and keys in hidden books are the libraries' own, except the keys of a queue's messages. */
  private isInScope({ id, name }: BookRow): boolean {
    if (this.source !== undefined) return id === this.source.id;
    return !name.includes(HIDDEN_MARK) || (this.erasure.key !== undefined && hiddenBookHas(name, "holdsMessages"));
  }

  private mayBeCopy({ keyHash }: Posting, { id, name }: BookRow): boolean {
    if (this.source === undefined || id === this.source.id || name.includes(HIDDEN_MARK)) return false;
    return this.keyHashes?.has(keyHash) ?? true;
  }

  /** Reads the records, since the index has neither their headers nor more than a hash of their keys. */
  private async matchesAmong(seqs: number[]): Promise<number[]> {
    const { context, tenant, signal } = this;
    const [matches, wanted] = [[] as number[], new Set(seqs)];
    const range = { tenant: tenant.id, before: (seqs.at(-1) ?? 0) + 1, hidden: true, maxBytes: PAGE_BYTES };
    for (let after = (seqs[0] ?? 1) - 1; after + 1 < range.before;) {
      const query: IndexQuery = { ...range, after, key: this.erasure.key, admits: (seq) => wanted.has(seq) };
      const page = await runQuery<Page>(context, tenant, signal, (inTurn, done) =>
        context.role.read(query, inTurn, done),
      );
      for (const reader = new PageReader(page); reader.next();) if (this.isMatch(reader)) matches.push(reader.seq);
      after = page.cursor;
    }
    return matches;
  }

  private isMatch({ seq, book, record }: PageReader): boolean {
    if (this.source === undefined || book === this.source.name) return true;
    const { [SOURCE_BOOK_HEADER]: sourceBook, [SOURCE_SEQ_HEADER]: sourceSeq } = record.headers() ?? {};
    const isOfSource = sourceBook === this.source.name && (this.seqs?.has(Number(sourceSeq)) ?? true);
    if (isOfSource || this.copies.has(Number(sourceSeq))) this.copies.add(seq);
    return this.copies.has(seq);
  }
}
