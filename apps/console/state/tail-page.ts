/** Reads a page of records without parsing their data, since `JSON.parse` would round long numbers. */
import { textOf } from "../../../packages/wire/bytes.ts";
import { JsonScanner } from "../../../packages/wire/json.ts";

export interface TailRecord {
  seq: number;
  time: string;
  tags: string[];
  key?: string;
  headers?: Record<string, string>;
  /** The start of the data: JSON as its source text, and binary data in hexadecimal. */
  shown: string;
  isBinary: boolean;
  isCut: boolean;
  sizeBytes: number;
}

export interface TailPage {
  records: TailRecord[];
  position: number;
  more: boolean;
}

type Data = Pick<TailRecord, "shown" | "isBinary" | "isCut" | "sizeBytes">;

const SHOWN_TEXT_BYTES = 16 * 1024;
const SHOWN_BINARY_BYTES = 256;

export function parsePage(body: Uint8Array): TailPage {
  const json = new JsonScanner("page", body);
  const page: Record<string, unknown> = {};
  eachField(json, (name) => (page[name] = name === "records" ? readRecords(json) : readValue(json)));
  return page as unknown as TailPage;
}

function readRecords(json: JsonScanner): object[] {
  const records: object[] = [];
  json.expect("[");
  for (; !json.accept("]"); json.accept(",")) {
    const record: Record<string, unknown> = {};
    eachField(json, (name) => {
      if (name === "data") Object.assign(record, textData(readSource(json)));
      else if (name === "dataBase64") Object.assign(record, binaryData(atob(readValue(json) as string)));
      else record[name] = readValue(json);
    });
    records.push(record);
  }
  return records;
}

function textData(source: Uint8Array): Data {
  // In stream mode the decoder leaves out a character that the cut has split.
  const shown = new TextDecoder().decode(source.subarray(0, SHOWN_TEXT_BYTES), { stream: true });
  return { shown, isBinary: false, isCut: source.length > SHOWN_TEXT_BYTES, sizeBytes: source.length };
}

function binaryData(octets: string): Data {
  const pairs = Array.from(octets.slice(0, SHOWN_BINARY_BYTES), (octet) =>
    octet.charCodeAt(0).toString(16).padStart(2, "0"),
  );
  return { shown: pairs.join(" "), isBinary: true, isCut: octets.length > pairs.length, sizeBytes: octets.length };
}

/** `each` must consume the field's value. */
function eachField(json: JsonScanner, each: (name: string) => void): void {
  json.expect("{");
  for (; !json.accept("}"); json.accept(",")) {
    const name = readValue(json) as string;
    json.expect(":");
    each(name);
  }
}

function readValue(json: JsonScanner): unknown {
  return JSON.parse(textOf(readSource(json)));
}

function readSource(json: JsonScanner): Uint8Array {
  json.peek();
  const start = json.at;
  json.skipValue();
  return json.bytes.subarray(start, json.at);
}
