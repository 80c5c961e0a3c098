/*
 * A record, the same bytes in a frame, a stored body and a page. It always stands in a blob.
 *
 *   u8    flags     1 data is bytes, not JSON | 2 key | 4 tags | 8 headers
 *   [u8   count, then a blob a tag]
 *   [blob key]
 *   [blob headers: a name blob and a value blob for each]
 *   data, to the end
 */
import { ByteReader, type ByteWriter, malformed, NO_BYTES } from "./bytes.ts";
import { invalid, tooLarge } from "./errors.ts";
import { checkJson } from "./json.ts";
import { MAX_DATA_BYTES, MAX_HEADERS_BYTES, MAX_TAGS } from "./limits.ts";
import { checkName, checkNameBytes, checkText } from "./names.ts";
import { isUtf8 } from "./utf8.ts";

const BINARY = 1;
const HAS_KEY = 2;
const HAS_TAGS = 4;
const HAS_HEADERS = 8;

export interface RecordLabels {
  tags?: readonly string[] | undefined;
  key?: string | undefined;
  headers?: Readonly<Record<string, string>> | undefined;
}

/**
 * Writes one record as a blob. `data` is JSON text, or its UTF-8, unless `binary`. The JSON itself is not checked here.
 * If this throws, the writer is left with a partial record.
 */
export function writeRecord(out: ByteWriter, labels: RecordLabels, data: Uint8Array | string, binary: boolean): void {
  if (data.length > MAX_DATA_BYTES) throw tooLarge("data", MAX_DATA_BYTES, "bytes");
  const isBare = labels.tags === undefined && labels.key === undefined && labels.headers === undefined;
  if (!isBare || typeof data === "string") return writeInFull(out, labels, data, binary);
  out.varint(data.length + 1);
  out.u8(binary ? BINARY : 0);
  out.raw(data);
}

/** Separate from `writeRecord`, so that V8 can still inline the fast path for bytes with no labels. */
function writeInFull(out: ByteWriter, labels: RecordLabels, data: Uint8Array | string, binary: boolean): void {
  const { tags, key, headers } = labels;
  if (tags !== undefined && !Array.isArray(tags)) throw invalid("tags", "must be an array of strings");
  const hasTags = tags !== undefined && tags.length > 0;
  const start = out.beginBlob(data.length + 1);
  out.u8(
    (binary ? BINARY : 0) |
      (key === undefined ? 0 : HAS_KEY) |
      (hasTags ? HAS_TAGS : 0) |
      (headers === undefined ? 0 : HAS_HEADERS),
  );
  if (hasTags) writeTags(out, tags);
  if (key !== undefined) writeLabel(out, "key", key);
  if (headers !== undefined) writeHeaders(out, headers);
  const dataStart = out.length;
  if (typeof data === "string") out.rawText(data);
  else out.raw(data);
  if (out.length - dataStart > MAX_DATA_BYTES) throw tooLarge("data", MAX_DATA_BYTES, "bytes");
  out.endBlob(start, data.length + 1);
}

function writeLabel(out: ByteWriter, field: string, label: unknown): void {
  checkName("label", field, label);
  out.text(label);
}

function writeTags(out: ByteWriter, tags: readonly unknown[]): void {
  if (tags.length > MAX_TAGS) throw tooLarge("tags", MAX_TAGS, "tags a record");
  out.u8(tags.length);
  for (const tag of tags) writeLabel(out, "tags", tag);
}

/** The last frozen headers and their encoding, which can be reused since they cannot have changed. */
let lastFrozen: { headers: unknown; bytes: Uint8Array } | undefined;

function writeHeaders(out: ByteWriter, headers: unknown): void {
  if (lastFrozen !== undefined && headers === lastFrozen.headers) return out.raw(lastFrozen.bytes);
  const start = out.length;
  encodeHeaders(out, headers);
  if (Object.isFrozen(headers) && !hasGetters(headers as object))
    lastFrozen = { headers, bytes: out.view().slice(start) };
}

function hasGetters(object: object): boolean {
  return Object.values(Object.getOwnPropertyDescriptors(object)).some((field) => "get" in field);
}

function encodeHeaders(out: ByteWriter, headers: unknown): void {
  if (Object.prototype.toString.call(headers) !== "[object Object]") {
    throw invalid("headers", "must be an object of strings");
  }
  const start = out.beginBlob(0);
  for (const [name, value] of Object.entries(headers as object)) {
    writeLabel(out, "headers", name);
    checkText("headers", value);
    if (value.length <= MAX_HEADERS_BYTES) out.text(value);
    if (Math.max(value.length, out.length - start) > MAX_HEADERS_BYTES) {
      throw tooLarge("headers", MAX_HEADERS_BYTES, "bytes");
    }
  }
  out.endBlob(start, 0);
}

/** Finds the parts of an encoded record. One view serves many records, so that a scan allocates nothing. */
export class RecordView {
  binary: boolean = false;
  tagCount: number = 0;
  /** The tags' blobs lie from `tagsStart` to `tagsEnd`. */
  tagsStart: number = 0;
  tagsEnd: number = 0;
  /** -1 where there is no key. */
  keyStart: number = -1;
  keyEnd: number = -1;
  /** -1 where there are no headers. They end at `dataStart`. */
  headersStart: number = -1;
  dataStart: number = 0;
  end: number = 0;
  private readonly reader: ByteReader = new ByteReader(NO_BYTES);

  get bytes(): Uint8Array {
    return this.reader.bytes;
  }

  /** Points the view at the record from `start` to `end`, which leave out its blob's length. */
  open(bytes: Uint8Array, start: number, end: number): void {
    const { reader } = this;
    reader.bytes = bytes;
    this.seek(start, end);
    const flags = reader.u8();
    if (flags > 15) throw malformed("a record has unknown flags");
    this.binary = (flags & BINARY) !== 0;
    this.tagCount = flags & HAS_TAGS ? reader.u8() : 0;
    this.tagsStart = reader.at;
    for (let tag = 0; tag < this.tagCount; tag++) reader.skip(reader.varint());
    this.tagsEnd = reader.at;
    this.keyStart = flags & HAS_KEY ? reader.skip(reader.varint()) : -1;
    this.keyEnd = reader.at;
    this.headersStart = flags & HAS_HEADERS ? reader.skip(reader.varint()) : -1;
    this.dataStart = reader.at;
    this.end = end;
  }

  tags(): string[] {
    const reader = this.seek(this.tagsStart, this.tagsEnd);
    const tags: string[] = [];
    while (!reader.done) tags.push(reader.text());
    return tags;
  }

  key(): string | undefined {
    return this.keyStart < 0 ? undefined : this.seek(this.tagsEnd, this.keyEnd).text();
  }

  headers(): Record<string, string> | undefined {
    if (this.headersStart < 0) return undefined;
    const reader = this.seek(this.headersStart, this.dataStart);
    const pairs: [string, string][] = [];
    while (!reader.done) pairs.push([reader.text(), reader.text()]);
    return Object.fromEntries(pairs);
  }

  data(): Uint8Array {
    return this.bytes.subarray(this.dataStart, this.end);
  }

  /** Throws unless the record is valid and within every limit. A client may not have used `writeRecord`. */
  check(): void {
    if (this.end - this.dataStart > MAX_DATA_BYTES) throw tooLarge("data", MAX_DATA_BYTES, "bytes");
    if (this.dataStart > this.tagsStart) this.checkLabels();
    if (!this.binary) checkJson("data", this.bytes, this.dataStart, this.end);
  }

  private checkLabels(): void {
    const { bytes } = this;
    if (this.tagCount > MAX_TAGS) throw tooLarge("tags", MAX_TAGS, "tags a record");
    const reader = this.seek(this.tagsStart, this.tagsEnd);
    while (!reader.done) checkNameBytes("label", "tags", bytes, reader.skip(reader.varint()), reader.at);
    if (this.keyStart >= 0) checkNameBytes("label", "key", bytes, this.keyStart, this.keyEnd);
    if (this.headersStart >= 0) this.checkHeaders();
  }

  private checkHeaders(): void {
    if (this.dataStart - this.headersStart > MAX_HEADERS_BYTES) throw tooLarge("headers", MAX_HEADERS_BYTES, "bytes");
    const reader = this.seek(this.headersStart, this.dataStart);
    while (!reader.done) {
      checkNameBytes("label", "headers", this.bytes, reader.skip(reader.varint()), reader.at);
      if (!isUtf8(this.bytes, reader.skip(reader.varint()), reader.at)) {
        throw invalid("headers", "must be well-formed Unicode");
      }
    }
  }

  private seek(start: number, end: number): ByteReader {
    this.reader.at = start;
    this.reader.end = end;
    return this.reader;
  }
}
