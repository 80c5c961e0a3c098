import { invalid, WeftlogError } from "../wire/errors.ts";
import { checkText } from "../wire/names.ts";

/** Turns a book's data into bytes and back, in place of JSON. */
export interface Codec<Data> {
  encode(data: Data): Uint8Array;
  decode(bytes: Uint8Array): Data;
}

/** JSON source text, to append as a record's whole data without parsing it, so that every digit is kept. */
export class JsonText {
  readonly text: string;

  constructor(text: string) {
    this.text = text;
  }

  toJSON(): never {
    throw invalid("data", "may be a JsonText, but cannot hold one");
  }
}

/** Gives JSON text, or bytes to store as they are. */
export function encodeData<Data>(data: unknown, codec: Codec<Data> | undefined): string | Uint8Array {
  if (data instanceof JsonText) {
    checkText("data", data.text);
    return data.text;
  }
  if (codec === undefined) return data instanceof Uint8Array ? data : stringify(data);
  const bytes = codec.encode(data as Data);
  if (!(bytes instanceof Uint8Array)) throw invalid("codec", "must encode to a Uint8Array");
  return bytes;
}

function stringify(data: unknown): string {
  try {
    const text: string | undefined = JSON.stringify(data);
    if (text === undefined) throw notJson(typeof data);
    checkNothingLost(data);
    return text;
  } catch (cause) {
    if (cause instanceof WeftlogError) throw cause;
    const reason = cause instanceof Error ? cause.message : String(cause);
    throw new WeftlogError("invalid", `data cannot be written as JSON: ${reason}`, { field: "data" }, { cause });
  }
}

/** `JSON.stringify` turns these into `null` or `{}` without a word. It has already refused cycles. */
function checkNothingLost(value: unknown): void {
  if (typeof value === "string" || typeof value === "boolean" || value === null) return;
  if (typeof value === "number") {
    if (!Number.isFinite(value)) throw notJson(String(value));
  } else if (Array.isArray(value)) {
    for (const item of value) checkNothingLost(item);
  } else if (typeof value === "object") {
    checkObject(value as Record<string, unknown>);
  } else if (typeof value !== "bigint") {
    throw notJson(typeof value);
  }
}

function checkObject(object: Record<string, unknown>): void {
  if (object.constructor !== Object) {
    if (ArrayBuffer.isView(object)) throw notJson("bytes inside a value");
    if (object instanceof Date && Number.isNaN(object.getTime())) throw notJson("an invalid date");
    const kind = Object.prototype.toString.call(object).slice("[object ".length, -1);
    if (kind !== "Object" && typeof object.toJSON !== "function") throw notJson(`an object of type ${kind}`);
  }
  if (typeof object.toJSON === "function") return;
  for (const field in object) {
    const value = object[field];
    if (value !== undefined && typeof value !== "string" && Object.hasOwn(object, field)) checkNothingLost(value);
  }
}

function notJson(what: string): WeftlogError {
  return invalid("data", `cannot be written as JSON, which has no place for ${what}`);
}
