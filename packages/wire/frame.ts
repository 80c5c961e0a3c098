/*
 * A frame: appends of one tenant that travel and are judged together, each accepted or refused on its own.
 *
 *   varint  books, varint appends, varint records
 *   blob    a name blob for each book; the plan refers to them by index
 *   blob    the plan. For each append:
 *             only if it asks for an overdraft: a zero byte, and a byte with its place in OVERDRAFTS
 *             varint records, varint conditions
 *             for each condition: varint book, blob tag (empty for the whole book), varint after
 *             for each record:    varint book
 *   a record blob for each record, to the end. These bytes become part of a batch's body as they are.
 *
 * A frame with no append is a no-op: it uses up a producer's number and one seq.
 */
import { allocate, ByteReader, ByteWriter, malformed } from "./bytes.ts";
import { invalid, tooLarge, type WeftlogError } from "./errors.ts";
import {
  MAX_APPEND_BYTES,
  MAX_APPEND_RECORDS,
  MAX_APPEND_TAGS,
  MAX_CONDITIONS,
  MAX_FRAME_CONDITIONS,
} from "./limits.ts";
import { checkName } from "./names.ts";
import { type RecordLabels, writeRecord } from "./record.ts";

/** The most that the counts and blob lengths at a frame's start can take. */
const PREFIX_BYTES = 18;

/** Why an append may exceed a quota: "drain" finishes begun work, and "upkeep", which may go further, frees space. */
export type Overdraft = "drain" | "upkeep";
export const OVERDRAFTS: readonly Overdraft[] = ["drain", "upkeep"];

/** Refuses an append if the stream has a record past `after`. */
export interface FrameCondition {
  book: string;
  tag?: string | undefined;
  after: number;
}

/**
 * Builds a frame. Call `begin`, then `record` as often as announced, for each append. If either throws, call `undo`,
 * and the frame is as it was before that append.
 */
export class FrameBuilder {
  appends: number = 0;
  records: number = 0;
  private tags: number = 0;
  private conditions: number = 0;
  private books: number = 0;
  /** The first book is not in the map, since most frames have no other. */
  private firstBook: string | undefined;
  private otherBooks: Map<string, number> | undefined;
  private readonly names: ByteWriter = new ByteWriter();
  private readonly plan: ByteWriter = new ByteWriter();
  private readonly body: ByteWriter = new ByteWriter();
  /** Most records are for the same book as the one before. */
  private lastBook: string | undefined;
  private lastIndex: number = 0;
  private readonly mark = { appends: 0, records: 0, tags: 0, conditions: 0, books: 0, names: 0, plan: 0, body: 0 };

  /** An upper bound of the encoded size so far. */
  get size(): number {
    return PREFIX_BYTES + this.names.length + this.plan.length + this.body.length;
  }

  /** The bytes of memory that the builder keeps allocated. */
  get capacity(): number {
    return this.names.bytes.length + this.plan.bytes.length + this.body.bytes.length;
  }

  begin(records: number, conditions?: readonly FrameCondition[], overdraft?: Overdraft): void {
    const { mark } = this;
    mark.appends = this.appends;
    mark.records = this.records;
    mark.tags = this.tags;
    mark.conditions = this.conditions;
    mark.books = this.books;
    mark.names = this.names.length;
    mark.plan = this.plan.length;
    mark.body = this.body.length;
    if (records < 1) throw invalid("records", "must hold at least one record");
    if (this.records + records > MAX_APPEND_RECORDS) throw tooLarge("records", MAX_APPEND_RECORDS, "records an append");
    this.appends++;
    this.records += records;
    if (overdraft !== undefined) {
      this.plan.u8(0);
      this.plan.u8(OVERDRAFTS.indexOf(overdraft));
    }
    this.plan.varint(records);
    this.plan.varint(conditions?.length ?? 0);
    if (conditions !== undefined) this.writeConditions(conditions);
  }

  /** `data` is JSON text, or its UTF-8, unless `binary`. */
  record(book: string, labels: RecordLabels, data: Uint8Array | string, binary: boolean): void {
    this.planRecord(book);
    writeRecord(this.body, labels, data, binary);
    this.checkLimits(labels.tags?.length ?? 0);
  }

  /** As `record`, for a blob that `writeRecord` wrote. */
  encodedRecord(book: string, blob: Uint8Array, tags: number): void {
    this.planRecord(book);
    this.body.raw(blob);
    this.checkLimits(tags);
  }

  undo(): void {
    const { mark } = this;
    this.appends = mark.appends;
    this.records = mark.records;
    this.tags = mark.tags;
    this.conditions = mark.conditions;
    this.names.length = mark.names;
    this.plan.length = mark.plan;
    this.body.length = mark.body;
    this.lastBook = undefined;
    if (this.books === mark.books) return;
    this.books = mark.books;
    for (const [book, index] of this.otherBooks ?? []) if (index >= mark.books) this.otherBooks!.delete(book);
  }

  /** Returns the frame, and leaves the builder empty for the next. `memory` must hold `size` bytes. */
  finish(memory: Uint8Array = allocate(this.size)): Uint8Array {
    const out = new ByteWriter(memory);
    out.varint(this.books);
    out.varint(this.appends);
    out.varint(this.records);
    out.blob(this.names.bytes, 0, this.names.length);
    out.blob(this.plan.bytes, 0, this.plan.length);
    out.raw(this.body.bytes, 0, this.body.length);
    this.appends = this.records = this.names.length = this.plan.length = this.body.length = 0;
    this.books = this.tags = this.conditions = 0;
    this.lastBook = this.otherBooks = undefined;
    return out.view();
  }

  private planRecord(book: string): void {
    if (book !== this.lastBook || book === undefined) {
      this.lastIndex = this.indexOf(book);
      this.lastBook = book;
    }
    this.plan.varint(this.lastIndex);
  }

  private checkLimits(addedTags: number): void {
    if (this.size > MAX_APPEND_BYTES) throw tooLarge("append", MAX_APPEND_BYTES, "bytes");
    if ((this.tags += addedTags) > MAX_APPEND_TAGS) throw tooManyTags();
  }

  private writeConditions(conditions: readonly FrameCondition[]): void {
    if (conditions.length > MAX_CONDITIONS) throw tooLarge("unless", MAX_CONDITIONS, "conditions");
    if ((this.conditions += conditions.length) > MAX_FRAME_CONDITIONS) throw tooManyConditions();
    for (const { book, tag, after } of conditions) {
      if (tag !== undefined) checkName("label", "unless.tag", tag);
      if (!Number.isSafeInteger(after) || after < 0) throw invalid("unless.after", "must be a seq, or 0");
      this.plan.varint(this.indexOf(book));
      this.plan.text(tag ?? "");
      this.plan.varint(after);
    }
  }

  private indexOf(book: string): number {
    const known = this.books > 0 && book === this.firstBook ? 0 : this.otherBooks?.get(book);
    if (known !== undefined) return known;
    checkName("book", "book", book);
    this.names.text(book);
    if (this.books === 0) this.firstBook = book;
    else (this.otherBooks ??= new Map()).set(book, this.books);
    return this.books++;
  }
}

export function tooManyTags(): WeftlogError {
  return tooLarge("append", MAX_APPEND_TAGS, "tags on all its records");
}

export function tooManyConditions(): WeftlogError {
  return tooLarge("append", MAX_FRAME_CONDITIONS, "conditions a frame");
}

export const NO_OP_FRAME: Uint8Array = new FrameBuilder().finish();

/** A frame's counts, and a reader for each of its sections. */
export interface FrameSections {
  books: number;
  appends: number;
  records: number;
  names: ByteReader;
  plan: ByteReader;
  body: ByteReader;
}

export function openFrame(frame: Uint8Array): FrameSections {
  if (frame.length > MAX_APPEND_BYTES) throw tooLarge("append", MAX_APPEND_BYTES, "bytes");
  const body = new ByteReader(frame);
  const books = body.count();
  const appends = body.count();
  const records = body.count();
  if (records > MAX_APPEND_RECORDS) throw tooLarge("records", MAX_APPEND_RECORDS, "records an append");
  if (appends > records) throw malformed("a frame has an empty append");
  const names = new ByteReader(frame, body.skip(body.varint()), body.at);
  const plan = new ByteReader(frame, body.skip(body.varint()), body.at);
  return { books, appends, records, names, plan, body };
}

/** How many records a frame says that it holds. */
export function recordsIn(frame: Uint8Array): number {
  const reader = new ByteReader(frame);
  // Skips the counts of books and appends.
  reader.varint();
  reader.varint();
  return Math.min(reader.count(), MAX_APPEND_RECORDS);
}
