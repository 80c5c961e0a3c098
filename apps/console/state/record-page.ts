/** Reads a page of records without parsing their data, since `JSON.parse` would round long numbers. */
import { textOf } from "../../../packages/wire/bytes.ts";
import { JsonScanner } from "../../../packages/wire/json.ts";

export interface StoredRecord {
  seq: number;
  time: string;
  tags: string[];
  key?: string;
  headers?: Record<string, string>;
  /** The bytes, or the UTF-8 of the JSON as it was written. It is only their start if `sizeBytes` is larger. */
  data: Uint8Array<ArrayBuffer>;
  isBinary: boolean;
  sizeBytes: number;
}

export interface RecordPage {
  records: StoredRecord[];
  cursor: number;
  position: number;
  more: boolean;
}

/** Keeps up to `keptBytes` of each record's data. */
export function parsePage(body: Uint8Array, keptBytes: number): RecordPage {
  return parseList(body, "records", keptBytes);
}

/** The same for any reply whose field `list` has items with data. */
export function parseList<Page>(body: Uint8Array, list: keyof Page, keptBytes: number): Page {
  const json = new JsonScanner("page", body);
  const page: Record<string, unknown> = {};
  eachField(json, (name) => (page[name] = name === list ? readRecords(json, keptBytes) : readValue(json)));
  return page as Page;
}

function readRecords(json: JsonScanner, keptBytes: number): object[] {
  const records: object[] = [];
  json.expect("[");
  for (; !json.accept("]"); json.accept(",")) {
    const record: Record<string, unknown> = {};
    eachField(json, (name) => {
      const isBinary = name === "dataBase64";
      if (name !== "data" && !isBinary) return void (record[name] = readValue(json));
      const data = isBinary ? bytesOf(atob(readValue(json) as string)) : readSource(json);
      Object.assign(record, { data: data.slice(0, keptBytes), isBinary, sizeBytes: data.length });
    });
    records.push(record);
  }
  return records;
}

function bytesOf(octets: string): Uint8Array {
  return new Uint8Array(octets.length).map((_, at) => octets.charCodeAt(at));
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
