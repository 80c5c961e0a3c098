/** Turns the body of an append into a frame. Each record's `data` is copied as source text, and never parsed. */
import { allocate, ByteWriter, textOf } from "../../../packages/wire/bytes.ts";
import { invalid, tooLarge, WeftlogError } from "../../../packages/wire/errors.ts";
import { FrameBuilder, type FrameCondition } from "../../../packages/wire/frame.ts";
import { JsonScanner } from "../../../packages/wire/json.ts";
import { MAX_APPEND_RECORDS, MAX_CONDITIONS, MAX_HEADERS_BYTES, MAX_TAGS } from "../../../packages/wire/limits.ts";
import { checkName, type NameKind } from "../../../packages/wire/names.ts";
import { type RecordLabels, writeRecord } from "../../../packages/wire/record.ts";
import { fieldIn, unknownField } from "../contract/validation.ts";
import { JsonBody, startOfText } from "./json-body.ts";

/** Parsing yields after each slice of the body, so that other tenants get a turn. */
type AppendParsing = Generator<void, { frame: Uint8Array; records: number; shard?: string | undefined }>;

interface ParsedRecord extends RecordLabels {
  book: string;
  data: Uint8Array;
  binary: boolean;
}

const LINE_FEED = 0x0a;
const SLICE_BYTES = 64 * 1024;

/** `book` is the one in the URL. Without one, each record and condition names its own. */
export function* parseJsonAppend(body: Uint8Array, book: string | undefined): AppendParsing {
  const json = new JsonBody(body);
  let records: RecordEncoder | undefined;
  let conditions: FrameCondition[] | undefined;
  let shard: string | undefined;
  if (json.isEmpty) throw invalid("records", "is required");
  for (const name of json.fields("")) {
    if (name === "records") records = yield* readRecords(json, book);
    else if (name === "unless") conditions = listOf(json, name, MAX_CONDITIONS, (at) => readCondition(json, at, book));
    else if (name === "shard") shard = readName(json, "name", name);
    else throw unknownField("", name);
  }
  json.expectEnd();
  if (records === undefined) throw invalid("records", "is required");
  return { frame: records.frame(conditions), records: records.count, shard };
}

function* readRecords(json: JsonBody, book: string | undefined): Generator<void, RecordEncoder> {
  const records = new RecordEncoder(json.bytes.length);
  let sliceEnd = SLICE_BYTES;
  for (const index of json.items("records")) {
    const path = `records[${index}]`;
    records.add(path, readRecord(json, path, book));
    if (json.at < sliceEnd) continue;
    sliceEnd = json.at + SLICE_BYTES;
    yield;
  }
  return records;
}

/** Parses NDJSON, in which each line is one record's data. Blank lines are skipped. */
export function* parseLinesAppend(body: Uint8Array, book: string | undefined): AppendParsing {
  if (book === undefined) throw invalid("Content-Type", "must be application/json here, since a line names no book");
  const records = new RecordEncoder(body.length);
  for (let line = 1, start = startOfText(body), sliceEnd = SLICE_BYTES; start < body.length; line++) {
    const feed = body.indexOf(LINE_FEED, start);
    const end = feed < 0 ? body.length : feed;
    const data = end > start ? valueOfLine(new JsonScanner(`line ${line}`, body, start, end)) : undefined;
    if (data !== undefined) records.add(`line ${line}`, { book, data, binary: false });
    start = end + 1;
    if (start < sliceEnd) continue;
    sliceEnd = start + SLICE_BYTES;
    yield;
  }
  return { frame: records.frame(undefined), records: records.count };
}

function valueOfLine(line: JsonScanner): Uint8Array | undefined {
  if (line.peek() < 0) return undefined;
  const start = line.at;
  line.skipValue();
  const value = line.bytes.subarray(start, line.at);
  line.expectEnd();
  return value;
}

function listOf<Item>(json: JsonBody, path: string, limit: number, read: (path: string) => Item): Item[] {
  const items: Item[] = [];
  for (const index of json.items(path)) {
    if (index >= limit) throw tooLarge(path, limit, "items");
    items.push(read(`${path}[${index}]`));
  }
  return items;
}

function readRecord(json: JsonBody, path: string, book: string | undefined): ParsedRecord {
  const record: Partial<ParsedRecord> = { book, data: undefined, binary: false };
  for (const name of json.fields(path)) {
    const field = `${path}.${name}`;
    if (name === "data" || name === "dataBase64") {
      if (record.data !== undefined) throw invalid(path, "must have data or dataBase64, not both");
      record.binary = name === "dataBase64";
      record.data = record.binary ? readBase64(json, field) : json.source(field);
    } else if (name === "tags") record.tags = listOf(json, field, MAX_TAGS, (tag) => json.string(tag));
    else if (name === "key") record.key = json.string(field);
    else if (name === "headers") record.headers = readHeaders(json, field);
    else if (name === "book" && book === undefined) record.book = json.string(field);
    else throw unknownField(path, name);
  }
  if (record.data === undefined) throw invalid(`${path}.data`, "is required");
  if (record.book === undefined) throw invalid(`${path}.book`, "is required");
  return record as ParsedRecord;
}

/** Node's decoder skips what it does not understand, so the bytes must encode back to the same text. */
export function readBase64(json: JsonBody, path: string): Uint8Array {
  const text = json.string(path);
  const bytes = Buffer.from(text, "base64");
  if (bytes.toString("base64") !== text) throw invalid(path, "must be standard base64, padded, without white space");
  return bytes;
}

function readHeaders(json: JsonBody, path: string): Record<string, string> {
  const pairs: [string, string][] = [];
  for (const name of json.fields(path)) {
    // An encoded header takes at least three bytes, so more than this many cannot fit.
    if (pairs.length > MAX_HEADERS_BYTES / 3) throw tooLarge(path, MAX_HEADERS_BYTES, "bytes");
    pairs.push([name, json.string(fieldIn(path, name))]);
  }
  return Object.fromEntries(pairs);
}

function readCondition(json: JsonBody, path: string, bookInUrl: string | undefined): FrameCondition {
  let book = bookInUrl;
  let tag: string | undefined;
  let after: number | undefined;
  for (const name of json.fields(path)) {
    const field = `${path}.${name}`;
    if (name === "after") after = readSeq(json, field);
    else if (name === "tag") tag = readName(json, "label", field);
    else if (name === "book" && bookInUrl === undefined) book = readName(json, "book", field);
    else throw unknownField(path, name);
  }
  if (after === undefined) throw invalid(`${path}.after`, "is required");
  if (book === undefined) throw invalid(`${path}.book`, "is required");
  return { book, tag, after };
}

function readSeq(json: JsonBody, path: string): number {
  const seq = Number(textOf(json.source(path)));
  if (!Number.isSafeInteger(seq) || seq < 0) throw invalid(path, "must be a seq, or 0");
  return seq;
}

function readName(json: JsonBody, kind: NameKind, path: string): string {
  const name = json.string(path);
  checkName(kind, path, name);
  return name;
}

/** Small appends share a builder, which saves growing one for each. A large append would leave it large. */
const SMALL_BODY_BYTES = 64 * 1024;
const sharedBuilder = new FrameBuilder();

/** Encodes records as they are parsed. As objects, their tags and headers would take ten times the memory. */
class RecordEncoder {
  private readonly blobs: ByteWriter;
  private readonly list: { path: string; book: string; end: number; tags: number }[] = [];

  constructor(bodyBytes: number) {
    this.blobs = new ByteWriter(allocate(bodyBytes));
  }

  get count(): number {
    return this.list.length;
  }

  /** `path` is what errors call the record. */
  add(path: string, record: ParsedRecord): void {
    if (this.count === MAX_APPEND_RECORDS) throw tooLarge("records", MAX_APPEND_RECORDS, "items");
    try {
      writeRecord(this.blobs, record, record.data, record.binary);
    } catch (error) {
      throw inRecord(path, error);
    }
    this.list.push({ path, book: record.book, end: this.blobs.length, tags: record.tags?.length ?? 0 });
  }

  frame(conditions: FrameCondition[] | undefined): Uint8Array {
    const builder = this.blobs.length <= SMALL_BODY_BYTES ? sharedBuilder : new FrameBuilder();
    let path: string | undefined;
    try {
      builder.begin(this.count, conditions);
      let start = 0;
      for (const record of this.list) {
        path = record.path;
        builder.encodedRecord(record.book, this.blobs.bytes.subarray(start, (start = record.end)), record.tags);
      }
      return builder.finish();
    } catch (error) {
      builder.undo();
      throw path === undefined ? error : inRecord(path, error);
    }
  }
}

/** Prefixes an encoder's error, whose message starts with a field's name, with the path of the record. */
function inRecord(path: string, error: unknown): unknown {
  if (!(error instanceof WeftlogError) || error.details.field === "append") return error;
  const field = `${path}.${error.details.field}`;
  return new WeftlogError(error.code, `${path}.${error.message}`, { ...error.details, field });
}
