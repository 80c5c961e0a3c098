/*
 * A batch's header is a sequence of frame headers. Each starts with what a reader needs to skip it. A slot is the
 * place of one seq in the batch's body. A stub is an append that the gateway refused: it keeps its slots, as holes.
 *
 *   varint  tenant id, varint slots
 *   blob    u8 kind, then
 *     kind 1, a command:  its JSON. One slot.
 *     kind 2, a chunk of a checkpoint: varint, its size. One slot, whose body is the chunk.
 *     kind 3, an import:  for each slot varints, its record's old seq and time; then as kind 0, from the kind on
 *     kind 4, audited:    blob of JSON, a list of [append, its audit note]; then as kind 0, from the kind on
 *     kind 0, appends:    blob producer id (empty for none), varint number, blob digest (empty for none)
 *                         (a 17th byte after the id is `FrameNumber.unanswered`)
 *                         varint books, and a name blob for each
 *                         for each append, to the end (a no-op has none, and one slot):
 *                           varint 2 * records + (1 for a stub)
 *                           a stub:  blob of JSON: the gateway's refusal, or the index of an earlier stub with the same
 *                           others:  varint conditions; for each: varint book, blob tag, varint after
 *                                    for each record: varint book, varint 4 * size + (1 key) + (2 tags),
 *                                                     [u32 hash of the key], [blob of tag blobs]
 */

import type { BatchPart } from "../../log/batch.ts";
import type { AuditNote } from "../../wire/audit.ts";
import { allocate, ByteReader, ByteWriter, malformed, NO_BYTES, varintBytes } from "../../wire/bytes.ts";
import type { Problem } from "../../wire/errors.ts";
import { MAX_APPEND_RECORDS, MAX_HIDDEN_NAME_BYTES, MAX_NAME_BYTES, PRODUCER_WINDOW } from "../../wire/limits.ts";
import { PRODUCER_ID_BYTES } from "../../wire/requests.ts";
import type { NameBytes } from "./book-ids.ts";
import { type Origins, SYSTEM_TENANT } from "./catalog.ts";
import type { Command } from "./commands.ts";
import { NO_KEY } from "./postings/posting.ts";
import { byteText, producerKey } from "./store/keys.ts";

export const APPENDS: number = 0;
export const COMMAND: number = 1;
export const CHUNK: number = 2;
export const IMPORT: number = 3;
export const AUDITED: number = 4;
export const HAS_KEY: number = 1;
export const HAS_TAGS: number = 2;

/** The body of a frame that has one slot and no record. */
export const ONE_HOLE: Uint8Array = new Uint8Array(1);

export function wrapHeader(
  tenant: number,
  slots: number,
  content: Uint8Array,
  length: number = content.length,
): Uint8Array {
  const size = varintBytes(tenant) + varintBytes(slots) + varintBytes(length) + length;
  const out = new ByteWriter(allocate(size));
  out.varint(tenant);
  out.varint(slots);
  out.blob(content, 0, length);
  return out.bytes;
}

/** Returns `undefined` at the header's end, or where it is malformed. The batch's remaining slots then hold nothing. */
export function nextFrame(reader: ByteReader): { tenant: number; slots: number; content: ByteReader } | undefined {
  if (reader.done) return undefined;
  try {
    const tenant = reader.varint();
    const slots = reader.varint();
    return { tenant, slots, content: new ByteReader(reader.bytes, reader.skip(reader.varint()), reader.at) };
  } catch {
    return undefined;
  }
}

export function commandPart(tenant: number, command: Command): BatchPart {
  const content = new ByteWriter();
  content.u8(COMMAND);
  content.rawText(JSON.stringify(command));
  return { slots: 1, header: wrapHeader(tenant, 1, content.view()), body: ONE_HOLE };
}

export function chunkPart(chunk: Uint8Array): BatchPart {
  const [content, body] = [new ByteWriter(), new ByteWriter(chunk.length + 8)];
  content.u8(CHUNK);
  content.varint(chunk.length);
  body.blob(chunk);
  return { slots: 1, header: wrapHeader(SYSTEM_TENANT, 1, content.view()), body: body.view() };
}

export function importPart({ header, slots, body }: BatchPart, old: Origins): BatchPart {
  const [reader, content] = [new ByteReader(header), new ByteWriter()];
  const [tenant] = [reader.varint(), reader.varint()];
  content.u8(IMPORT);
  for (let slot = 0; slot < slots; slot++)
    for (const value of [old.seqs[slot]!, old.times[slot]!]) content.varint(value);
  content.raw(reader.blob());
  return { slots, header: wrapHeader(tenant, slots, content.view()), body };
}

/** The events to record for those of a frame's appends that are accepted, by each append's index. */
export type AppendNotes = [append: number, note: AuditNote][];

/** Puts the notes before the content of a frame of appends. */
export function auditedHeader(tenant: number, slots: number, notes: AppendNotes, appends: Uint8Array): Uint8Array {
  const content = new ByteWriter();
  content.u8(AUDITED);
  content.text(JSON.stringify(notes));
  content.raw(appends);
  return wrapHeader(tenant, slots, content.view());
}

/** `book` is an index into the frame's names, and `tag` is a byte text. */
export interface HeaderCondition {
  book: number;
  tag: string | undefined;
  after: number;
}

/**
 * The header of one frame of appends. It is decoded whole before any append is judged, so that a malformed frame
 * changes nothing. Its arrays are reused from frame to frame.
 */
export class DecodedAppends {
  number: number = 0;
  /** See `FrameNumber.unanswered`. If the header does not say, it is as many as a producer may have. */
  unanswered: number = 0;
  digest: string = "";
  /** How many books the frame names. */
  books: number = 0;
  appends: number = 0;
  /** For an import: the seqs and times that its records had. */
  old: Origins | undefined;
  notes: Map<number, AuditNote> | undefined;
  /** For each append, the index of its first record. One more entry holds the count of all records. */
  readonly firstRecord: Uint32Array = new Uint32Array(MAX_APPEND_RECORDS + 1);
  readonly stubs: Map<number, Problem> = new Map();
  readonly conditions: Map<number, HeaderCondition[]> = new Map();
  /** These four have an entry for each record. */
  readonly book: Uint32Array = new Uint32Array(MAX_APPEND_RECORDS);
  readonly size: Uint32Array = new Uint32Array(MAX_APPEND_RECORDS);
  readonly keyHash: Float64Array = new Float64Array(MAX_APPEND_RECORDS);
  readonly tags: (string[] | undefined)[] = Array.from({ length: MAX_APPEND_RECORDS });
  /** Where each book's name starts and ends, in pairs. */
  private readonly names: number[] = [];
  private producerStart: number = 0;
  private producerEnd: number = 0;
  private readonly name: NameBytes = { bytes: NO_BYTES, start: 0, end: 0 };

  /** `reader` must be just past the kind. Throws if the header is malformed. */
  decode(reader: ByteReader, slots: number, kind: number): void {
    if (slots > MAX_APPEND_RECORDS) throw malformed("a frame has too many records");
    this.old = kind === IMPORT ? readOld(reader, slots) : undefined;
    this.notes = kind === AUDITED ? new Map(JSON.parse(reader.text()) as AppendNotes) : undefined;
    if (kind !== APPENDS && reader.u8() !== APPENDS) throw malformed("a frame must hold appends");
    this.decodeProducer(reader);
    this.number = reader.varint();
    this.digest = readText(reader, 16);
    this.decodeNames(reader);
    if (this.stubs.size > 0) this.stubs.clear();
    if (this.conditions.size > 0) this.conditions.clear();
    let records = 0;
    for (this.appends = 0; !reader.done; this.appends++) {
      this.firstRecord[this.appends] = records;
      records = this.decodeAppend(reader, records, slots);
    }
    this.firstRecord[this.appends] = records;
    if (slots !== Math.max(records, 1)) throw malformed("a frame's records do not fill its slots");
  }

  /** The key of the producer's row, if the frame has a producer. */
  producerKey(tenant: number): string | undefined {
    const { producerStart: start, producerEnd: end } = this;
    return start === end ? undefined : producerKey(tenant, this.name.bytes, start, end);
  }

  /** The result is valid until the next call. */
  nameBytes(book: number): NameBytes {
    this.name.start = this.names[2 * book]!;
    this.name.end = this.names[2 * book + 1]!;
    return this.name;
  }

  /** A book's name as a byte text. */
  nameKey(book: number): string {
    const { bytes, start, end } = this.nameBytes(book);
    return byteText(bytes, start, end);
  }

  private decodeProducer(reader: ByteReader): void {
    const length = reader.varint();
    if (length > PRODUCER_ID_BYTES + 1) throw malformed("a producer's id is too long");
    this.producerStart = reader.skip(Math.min(length, PRODUCER_ID_BYTES));
    this.producerEnd = reader.at;
    this.unanswered = Math.min(length > PRODUCER_ID_BYTES ? reader.u8() : Infinity, PRODUCER_WINDOW - 1);
  }

  private decodeNames(reader: ByteReader): void {
    this.name.bytes = reader.bytes;
    this.books = reader.count();
    for (let book = 0; book < this.books; book++) {
      const length = reader.varint();
      if (length > MAX_HIDDEN_NAME_BYTES) throw malformed("a name is too long");
      this.names[2 * book] = reader.skip(length);
      this.names[2 * book + 1] = reader.at;
    }
  }

  private decodeAppend(reader: ByteReader, first: number, slots: number): number {
    const head = reader.varint();
    const end = first + Math.floor(head / 2);
    if (end === first || end > slots) throw malformed("an append has a wrong count of records");
    if (head % 2 === 1) {
      this.stubs.set(this.appends, readStub(reader, this.stubs));
      return end;
    }
    const conditions = reader.count();
    if (conditions > 0) this.decodeConditions(reader, conditions);
    for (let record = first; record < end; record++) {
      this.book[record] = this.readBook(reader);
      const sizeAndFlags = reader.varint();
      this.size[record] = sizeAndFlags >>> 2;
      this.keyHash[record] = sizeAndFlags & HAS_KEY ? reader.u32() : NO_KEY;
      this.tags[record] = sizeAndFlags & HAS_TAGS ? readTags(reader) : undefined;
    }
    return end;
  }

  private decodeConditions(reader: ByteReader, count: number): void {
    const conditions = Array.from({ length: count }, (): HeaderCondition => ({
      book: this.readBook(reader),
      tag: readText(reader, MAX_NAME_BYTES) || undefined,
      after: reader.varint(),
    }));
    this.conditions.set(this.appends, conditions);
  }

  private readBook(reader: ByteReader): number {
    const book = reader.varint();
    if (book >= this.books) throw malformed("a frame refers to a book that it does not name");
    return book;
  }
}

function readStub(reader: ByteReader, earlier: Map<number, Problem>): Problem {
  const stub = JSON.parse(reader.text()) as Problem | number | null;
  const problem = typeof stub === "number" ? earlier.get(stub) : stub;
  if (typeof problem?.code !== "string") throw malformed("a stub has no code");
  return problem;
}

function readOld(reader: ByteReader, slots: number): Origins {
  const old: Origins = { seqs: [], times: [] };
  for (let slot = 0; slot < slots; slot++) {
    const seq = reader.varint();
    if (seq <= (old.seqs.at(-1) ?? 0)) throw malformed("imported seqs must rise");
    old.seqs.push(seq);
    old.times.push(reader.varint());
  }
  return old;
}

function readText(reader: ByteReader, maxBytes: number): string {
  const length = reader.varint();
  if (length > maxBytes) throw malformed("a name is too long");
  return length === 0 ? "" : byteText(reader.bytes, reader.skip(length), reader.at);
}

function readTags(outer: ByteReader): string[] {
  const reader = new ByteReader(outer.bytes, outer.skip(outer.varint()), outer.at);
  const tags: string[] = [];
  while (!reader.done) {
    const tag = readText(reader, MAX_NAME_BYTES);
    if (tag === "") throw malformed("a tag is empty");
    if (!tags.includes(tag)) tags.push(tag);
  }
  return tags;
}
