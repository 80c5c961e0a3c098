/**
 * Converts between HTTP bodies and records. A JSON stream stores one record for each message. Any other stream stores
 * the body's bytes, cut to the size of a record. If a body has too many messages for one append, adjacent messages
 * share a record, called a pack, whose data is a JSON array of them.
 */
import { ByteWriter, utf8 } from "../../../packages/wire/bytes.ts";
import { tooLarge } from "../../../packages/wire/errors.ts";
import { MAX_APPEND_BYTES, MAX_APPEND_RECORDS, MAX_DATA_BYTES } from "../../../packages/wire/limits.ts";
import { type Page, PageReader } from "../../../packages/wire/page.ts";
import type { RecordLabels, RecordView } from "../../../packages/wire/record.ts";
import { JsonBody } from "../http/json-body.ts";
import { essenceOf } from "./parse-request.ts";

/** The limits of an append, less room for the marks (see stream-handle.ts) that are written with the data. */
const MAX_MESSAGES = MAX_APPEND_RECORDS - 10;
const MAX_MESSAGE_BYTES = MAX_APPEND_BYTES - 8 * 1024;
/** The most bytes that a frame adds to a record with no tags, key or headers. */
const RECORD_OVERHEAD_BYTES = 5;
/** The target size of a pack, and also how much of a body is scanned before yielding to other work. */
const PACK_BYTES = 64 * 1024;
const PACK_HEADER = "stream-pack";
const PACK: RecordLabels = { headers: Object.freeze({ [PACK_HEADER]: "1" }) };
const [OPEN, COMMA, CLOSE] = [utf8("["), utf8(","), utf8("]")];
const WHOLE_BODY = { isFirst: true, isLast: true };
const DATA_FIELD = utf8("\ndata:");
const [LINE_FEED, RETURN, SPACE] = [0x0a, 0x0d, 0x20];

export type ContentKind = "json" | "text" | "bytes";

/** The bytes of a request's body that become one record. For a pack, the enclosing brackets are added later. */
export interface BodySlice {
  bytes: Uint8Array;
  as: "message" | "pack" | "bytes";
}

/** What one record adds to a reply's body. */
export interface Fragment {
  seq: number;
  raw: Uint8Array;
}

export function contentKindOf(contentType: string): ContentKind {
  const essence = essenceOf(contentType);
  if (essence === "application/json") return "json";
  return essence.startsWith("text/") ? "text" : "bytes";
}

/** Splits a body into slices, without copying. It yields now and then, so that the scheduler can run other work. */
export function* splitBody(kind: ContentKind, body: Uint8Array): Generator<void, BodySlice[]> {
  if (body.length === 0) return [];
  if (kind === "json") return yield* splitJson(body);
  const slices: BodySlice[] = [];
  for (let at = 0, end = 0; at < body.length; at = end) {
    end = Math.min(at + MAX_DATA_BYTES, body.length);
    // Cut before a UTF-8 character and not inside it. For binary data, moving the cut does no harm.
    for (let back = 0; back < 3 && isContinuation(body[end] ?? 0); back++) end--;
    slices.push({ bytes: body.subarray(at, end), as: "bytes" });
  }
  return slices;
}

export function recordOfSlice({ bytes, as }: BodySlice): [labels: RecordLabels, data: Uint8Array, binary: boolean] {
  return as === "pack" ? [PACK, Buffer.concat([OPEN, bytes, CLOSE]), false] : [{}, bytes, as === "bytes"];
}

export function messagePartsOf(kind: ContentKind, page: Page): Fragment[] {
  const fragments: Fragment[] = [];
  for (const reader = new PageReader(page); reader.next();) {
    fragments.push({ seq: reader.seq, raw: kind === "json" ? jsonOf(reader.record) : reader.record.data() });
  }
  return fragments;
}

/** Builds a reply's body, or one chunk of a streamed body. Only the first and the last chunk may have no fragments. */
export function joinFragments(kind: ContentKind, fragments: Fragment[], { isFirst, isLast } = WHOLE_BODY): Buffer {
  if (kind !== "json") return Buffer.concat(fragments.map(({ raw }) => raw));
  const all = fragments.flatMap(({ raw }) => [COMMA, raw]);
  if (isFirst) all[0] = OPEN;
  if (isLast) all.push(CLOSE);
  return Buffer.concat(all);
}

/** Prefixes each line with "\ndata:", for a server-sent event. A regular expression is too slow for a million lines. */
export function dataLines(text: Uint8Array): Uint8Array {
  const out = new ByteWriter(text.length + 2 * DATA_FIELD.length);
  for (let start = 0, end = 0; end <= text.length; end++) {
    const byte = text[end] ?? LINE_FEED;
    if (byte !== LINE_FEED && byte !== RETURN) continue;
    out.raw(DATA_FIELD);
    // An EventSource drops one space after the colon, so a leading space is doubled.
    if (text[start] === SPACE) out.u8(SPACE);
    out.raw(text, start, end);
    if (byte === RETURN && text[end + 1] === LINE_FEED) end++;
    start = end + 1;
  }
  return out.view();
}

/** The length of the longest prefix that ends with a whole UTF-8 character. A writer may split one between appends. */
export function wholeTextCount(fragments: readonly Fragment[]): number {
  let count = fragments.length;
  // A character has at most four bytes and a record at least one, so three fragments show whether one is unfinished.
  while (count > 0 && endsMidCharacter(fragments.slice(Math.max(count - 3, 0), count))) count--;
  return count;
}

function endsMidCharacter(fragments: readonly Fragment[]): boolean {
  const end = fragments.flatMap(({ raw }) => [...raw.subarray(-3)]).slice(-3);
  const lead = end.findLastIndex((byte) => !isContinuation(byte));
  const leadingOnes = Math.clz32(~((end[lead] ?? 0) << 24));
  return leadingOnes > end.length - lead && leadingOnes <= 4;
}

function isContinuation(byte: number): boolean {
  return (byte & 0xc0) === 0x80;
}

/**
 * A record as JSON messages. Other routes can append to the book too, so binary data becomes a base64 string, and a
 * record that is labelled as a pack but is not a non-empty array is returned unchanged.
 */
function jsonOf(record: RecordView): Uint8Array {
  const data = record.data();
  if (record.binary) return utf8(`"${Buffer.from(data).toString("base64")}"`);
  if (record.headers()?.[PACK_HEADER] === undefined) return data;
  const json = new JsonBody(data);
  const isPack = json.accept("[") && !json.accept("]");
  return isPack ? data.subarray(json.at, data.lastIndexOf(CLOSE[0]!)) : data;
}

/**
 * Splits a JSON body into messages: the items of an array, or else the one value. Each keeps its source text. Past
 * MAX_MESSAGES only packs are tracked, so memory does not grow with the number of messages.
 */
function* splitJson(body: Uint8Array): Generator<void, BodySlice[]> {
  const json = new JsonBody(body);
  const isArray = json.accept("[");
  const [messages, packs]: [BodySlice[], BodySlice[]] = [[], []];
  let [count, bytes] = [0, 0];
  let pack = { start: 0, end: 0, count: 0 };
  const endPack = (): void => {
    if (pack.count > 0)
      packs.push({ bytes: body.subarray(pack.start, pack.end), as: pack.count > 1 ? "pack" : "message" });
  };
  for (let hasMore = !isArray || json.peek() !== CLOSE[0]; hasMore; hasMore = isArray && json.accept(",")) {
    json.peek();
    const start = json.at;
    json.skipValue(isArray ? 1 : 0);
    if (json.at - start > MAX_DATA_BYTES) throw tooLarge("message", MAX_DATA_BYTES, "bytes");
    if (++count <= MAX_MESSAGES) messages.push({ bytes: body.subarray(start, json.at), as: "message" });
    bytes += json.at - start + RECORD_OVERHEAD_BYTES;
    const isFull = json.at - pack.start > PACK_BYTES;
    if (isFull) endPack();
    if (isFull || count === 1) pack = { start, end: 0, count: 0 };
    pack.end = json.at;
    pack.count++;
    if (isFull) yield;
  }
  endPack();
  if (isArray) json.expect("]");
  json.expectEnd();
  return count <= MAX_MESSAGES && bytes <= MAX_MESSAGE_BYTES ? messages : packs;
}
