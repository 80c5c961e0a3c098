/**
 * A record as a join keeps it in its state. The data is kept as stored, so that every digit comes back.
 *
 *   { seq, time, tags?, headers?, and either text (the JSON source) or base64 }
 */
import { textOf, utf8 } from "../../wire/bytes.ts";
import type { Book, LogRecord } from "../index.ts";

export type KeptRecord = Pick<LogRecord, "seq" | "time" | "headers"> & {
  tags?: string[];
  text?: string;
  base64?: string;
};

export function keep({ seq, time, tags, headers, raw, binary }: LogRecord): KeptRecord {
  const kept: KeptRecord = { seq, time, tags: tags.length > 0 ? tags : undefined, headers };
  if (binary) kept.base64 = btoa(Array.from(raw, (byte) => String.fromCharCode(byte)).join(""));
  else kept.text = textOf(raw);
  return kept;
}

export function restore<Data>(kept: KeptRecord, book: Book<Data>, key: string): LogRecord<Data> {
  const { seq, time, tags = [], headers, text, base64 = "" } = kept;
  const binary = text === undefined;
  const raw = binary ? Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0)) : utf8(text);
  const record: Partial<LogRecord> = { seq, time, book: book.name, tags, key };
  if (headers !== undefined) record.headers = headers;
  if (book.codec !== undefined) record.data = book.codec.decode(raw);
  else record.data = binary ? raw.slice() : JSON.parse(text);
  Object.defineProperty(record, "raw", { value: raw });
  Object.defineProperty(record, "binary", { value: binary });
  return record as LogRecord<Data>;
}
