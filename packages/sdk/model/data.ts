import { invalid } from "../../wire/errors.ts";
import { checkText } from "../../wire/names.ts";
import { stringify } from "../internal/stringify.ts";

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
  if (codec === undefined) return data instanceof Uint8Array ? data : stringify("data", data);
  const bytes = codec.encode(data as Data);
  if (!(bytes instanceof Uint8Array)) throw invalid("codec", "must encode to a Uint8Array");
  return bytes;
}

/** As `encodeData`, but gives a copy that can be appended later, whatever the caller does to `data` meanwhile. */
export function copyData<Data>(data: unknown, codec: Codec<Data> | undefined): JsonText | Uint8Array {
  const encoded = encodeData(data, codec);
  // `slice` would not copy a Buffer.
  return typeof encoded === "string" ? new JsonText(encoded) : new Uint8Array(encoded);
}

/** Converts in chunks, since the number of arguments to `String.fromCharCode` is limited. */
export function base64Of(bytes: Uint8Array): string {
  let text = "";
  for (let at = 0; at < bytes.length; at += 8192)
    text += Reflect.apply(String.fromCharCode, undefined, bytes.subarray(at, at + 8192)) as string;
  return btoa(text);
}

export function bytesOfBase64(base64: string): Uint8Array {
  return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
}
