/** Turns bodies into records and back. A JSON stream has a record for each message, and any other has its bytes. */
import { JsonText, type LogRecord, type NewRecord } from "../../../packages/sdk/index.ts";
import { textOf } from "../../../packages/wire/bytes.ts";
import { tooLarge } from "../../../packages/wire/errors.ts";
import { checkJson } from "../../../packages/wire/json.ts";
import { MAX_APPEND_RECORDS, MAX_DATA_BYTES } from "../../../packages/wire/limits.ts";
import { JsonBody, startOfText } from "../http/json-body.ts";
import { essenceOf } from "./requests.ts";

/** An append also has a few records of the stream's state. */
const MAX_MESSAGES = MAX_APPEND_RECORDS - 10;
const OPEN_ARRAY = 0x5b;
const [OPEN, COMMA, CLOSE] = [Buffer.from("["), Buffer.from(","), Buffer.from("]")];

export function kindOf(contentType: string): "json" | "text" | "bytes" {
  const essence = essenceOf(contentType);
  if (essence === "application/json") return "json";
  return essence.startsWith("text/") ? "text" : "bytes";
}

export function recordsOf(contentType: string, body: Uint8Array): NewRecord[] {
  if (body.length === 0) return [];
  if (kindOf(contentType) === "json") return messagesOf(body).map((text) => ({ data: new JsonText(textOf(text)) }));
  const records: NewRecord[] = [];
  for (let at = 0, end = 0; at < body.length; at = end) {
    end = Math.min(at + MAX_DATA_BYTES, body.length);
    // A cut goes back to the start of a UTF-8 character, which is harmless for other bytes.
    for (let back = 0; back < 3 && isContinuation(body[end] ?? 0); back++) end--;
    records.push({ data: body.subarray(at, end) });
  }
  return records;
}

/** Bytes that someone put into a JSON stream's book by another way are given as a string, in base64. */
export function bodyOf(contentType: string, records: readonly LogRecord[]): Buffer {
  if (kindOf(contentType) !== "json") return Buffer.concat(records.map(({ raw }) => raw));
  const messages = records.flatMap(({ raw, binary }) => [
    COMMA,
    binary ? Buffer.from(`"${Buffer.from(raw).toString("base64")}"`) : raw,
  ]);
  return Buffer.concat([OPEN, ...messages.slice(1), CLOSE]);
}

/** How many of the first records hold whole characters, where a writer may have split one between appends. */
export function wholeTextCount(records: readonly LogRecord[]): number {
  let count = records.length;
  // A character has four bytes at most, and a record at least one.
  while (count > 0 && endsInCharacter(records.slice(Math.max(count - 3, 0), count))) count--;
  return count;
}

function endsInCharacter(records: readonly LogRecord[]): boolean {
  const end = records.flatMap(({ raw }) => [...raw.subarray(-3)]).slice(-3);
  const lead = end.findLastIndex((byte) => !isContinuation(byte));
  const leadingOnes = Math.clz32(~((end[lead] ?? 0) << 24));
  return leadingOnes > end.length - lead && leadingOnes <= 4;
}

function isContinuation(byte: number): boolean {
  return (byte & 0xc0) === 0x80;
}

/** An array stands for its items, each with its source text. */
function messagesOf(body: Uint8Array): Uint8Array[] {
  checkJson("body", body, startOfText(body));
  const json = new JsonBody(body);
  if (json.peek() !== OPEN_ARRAY) return [json.source("body")];
  const messages: Uint8Array[] = [];
  json.eachItem("", () => {
    if (messages.push(json.source("body")) > MAX_MESSAGES) throw tooLarge("body", MAX_MESSAGES, "messages");
  });
  return messages;
}
