/**
 * Turns bodies into records and back. A JSON stream has a record for each message, and any other has its bytes. Where
 * that many records would not fit in one append, neighbours share a record: a pack, whose data is the array of them.
 */
import { ByteWriter, utf8 } from "../../../packages/wire/bytes.ts";
import { tooLarge } from "../../../packages/wire/errors.ts";
import { MAX_APPEND_BYTES, MAX_APPEND_RECORDS, MAX_DATA_BYTES } from "../../../packages/wire/limits.ts";
import { type Page, PageReader } from "../../../packages/wire/page.ts";
import type { RecordLabels, RecordView } from "../../../packages/wire/record.ts";
import { JsonBody } from "../http/json-body.ts";
import { essenceOf } from "./parse-request.ts";

/** An append also has a few records of the stream's state. */
const MAX_MESSAGES = MAX_APPEND_RECORDS - 10;
const MAX_MESSAGE_BYTES = MAX_APPEND_BYTES - 8 * 1024;
/** The most that a frame adds to a record with no labels. */
const RECORD_OVERHEAD_BYTES = 5;
/** Also how much of a body is scanned in one turn. */
const PACK_BYTES = 64 * 1024;
const PACK_HEADER = "stream-pack";
const PACK: RecordLabels = { headers: Object.freeze({ [PACK_HEADER]: "1" }) };
const [OPEN, COMMA, CLOSE] = [utf8("["), utf8(","), utf8("]")];
const DATA_FIELD = utf8("\ndata:");
const [LINE_FEED, RETURN, SPACE] = [0x0a, 0x0d, 0x20];

export type ContentKind = "json" | "text" | "bytes";

/** A stretch of a request's body that becomes one record. A pack's lacks its brackets. */
export interface BodySlice {
  bytes: Uint8Array;
  as: "message" | "pack" | "bytes";
}

/** What one record adds to a reply's body. */
export interface ReplyFragment {
  seq: number;
  raw: Uint8Array;
}

export function contentKindOf(contentType: string): ContentKind {
  const essence = essenceOf(contentType);
  if (essence === "application/json") return "json";
  return essence.startsWith("text/") ? "text" : "bytes";
}

/** The parts are views of the body. It yields between slices of the work. */
export function* splitBody(kind: ContentKind, body: Uint8Array): Generator<void, BodySlice[]> {
  if (body.length === 0) return [];
  if (kind === "json") return yield* splitJson(body);
  const slices: BodySlice[] = [];
  for (let at = 0, end = 0; at < body.length; at = end) {
    end = Math.min(at + MAX_DATA_BYTES, body.length);
    // A cut goes back to the start of a UTF-8 character, which is harmless for other bytes.
    for (let back = 0; back < 3 && isContinuation(body[end] ?? 0); back++) end--;
    slices.push({ bytes: body.subarray(at, end), as: "bytes" });
  }
  return slices;
}

export function recordOfSlice({ bytes, as }: BodySlice): [labels: RecordLabels, data: Uint8Array, binary: boolean] {
  return as === "pack" ? [PACK, Buffer.concat([OPEN, bytes, CLOSE]), false] : [{}, bytes, as === "bytes"];
}

export function fragmentsOf(kind: ContentKind, page: Page): ReplyFragment[] {
  const fragments: ReplyFragment[] = [];
  for (const reader = new PageReader(page); reader.next();) {
    fragments.push({ seq: reader.seq, raw: kind === "json" ? jsonOf(reader.record) : reader.record.data() });
  }
  return fragments;
}

/** A body may be sent in several stretches, of which only the first and the last can be empty. */
export function joinFragments(
  kind: ContentKind,
  fragments: readonly ReplyFragment[],
  isFirst: boolean = true,
  isLast: boolean = true,
): Buffer {
  if (kind !== "json") return Buffer.concat(fragments.map(({ raw }) => raw));
  const all = fragments.flatMap(({ raw }) => [COMMA, raw]);
  if (isFirst) all[0] = OPEN;
  if (isLast) all.push(CLOSE);
  return Buffer.concat(all);
}

/** Each line of the text as a field of an event, after a line feed. A regular expression is too slow for a million lines. */
export function dataLines(text: Uint8Array): Uint8Array {
  const out = new ByteWriter(text.length + 2 * DATA_FIELD.length);
  for (let start = 0, end = 0; end <= text.length; end++) {
    const byte = text[end] ?? LINE_FEED;
    if (byte !== LINE_FEED && byte !== RETURN) continue;
    out.raw(DATA_FIELD);
    // A reader drops one space after the colon.
    if (text[start] === SPACE) out.u8(SPACE);
    out.raw(text, start, end);
    if (byte === RETURN && text[end + 1] === LINE_FEED) end++;
    start = end + 1;
  }
  return out.view();
}

/** How many of the first pieces hold whole characters, where a writer may have split one between appends. */
export function wholeTextCount(fragments: readonly ReplyFragment[]): number {
  let count = fragments.length;
  // A character has four bytes at most, and a record at least one.
  while (count > 0 && endsMidCharacter(fragments.slice(Math.max(count - 3, 0), count))) count--;
  return count;
}

function endsMidCharacter(fragments: readonly ReplyFragment[]): boolean {
  const end = fragments.flatMap(({ raw }) => [...raw.subarray(-3)]).slice(-3);
  const lead = end.findLastIndex((byte) => !isContinuation(byte));
  const leadingOnes = Math.clz32(~((end[lead] ?? 0) << 24));
  return leadingOnes > end.length - lead && leadingOnes <= 4;
}

function isContinuation(byte: number): boolean {
  return (byte & 0xc0) === 0x80;
}

/** Anyone may append to the book by another route. Bytes are then given in base64, and a false pack as it is. */
function jsonOf(record: RecordView): Uint8Array {
  const data = record.data();
  if (record.binary) return utf8(`"${Buffer.from(data).toString("base64")}"`);
  if (record.headers()?.[PACK_HEADER] === undefined) return data;
  const json = new JsonBody(data);
  const isPack = json.accept("[") && !json.accept("]");
  return isPack ? data.subarray(json.at, data.lastIndexOf(CLOSE[0]!)) : data;
}

/** An array stands for its items, each with its source text. Nothing is kept for each of very many. */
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
