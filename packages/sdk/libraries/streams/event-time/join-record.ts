/**
 * A record as a join keeps it in its state. The data is kept as stored, so that every digit comes back.
 *
 *   { seq, time, tags?, headers?, and either text (the JSON source) or base64 }
 */
import type { AllTenantsBook, Book, LogRecord, Schema } from "../../../index.ts";
import { base64Of, bytesOfBase64, textOf, utf8, validate, withOutput } from "../../../internal.ts";
import type { StepTransaction } from "../processor/transaction.ts";

export type KeptRecord = Pick<LogRecord, "seq" | "time" | "headers"> & {
  tags?: string[];
  text?: string;
  base64?: string;
};

export type JoinedBook<Data> = Book<Data, never> | AllTenantsBook<Data>;

export function keepRecord({ seq, time, tags, headers, raw, binary }: LogRecord): KeptRecord {
  const kept: KeptRecord = { seq, time, tags: tags.length > 0 ? tags : undefined, headers };
  if (binary) kept.base64 = base64Of(raw);
  else kept.text = textOf(raw);
  return kept;
}

/** The reverse of `keepRecord`. It gives a promise only if the book has a schema. */
export function restoreRecord<Data>(
  kept: KeptRecord,
  book: JoinedBook<Data>,
  { key, context }: Pick<StepTransaction, "key" | "context">,
): LogRecord<Data> | Promise<LogRecord<Data>> {
  const { seq, time, tags = [], headers, text, base64 = "" } = kept;
  const binary = text === undefined;
  const raw = binary ? bytesOfBase64(base64) : utf8(text);
  const record: Partial<LogRecord> = { seq, time, book: book.name, tags, key: key!, ...context.ofTenant };
  if (headers !== undefined) record.headers = headers;
  if (book.codec !== undefined) record.data = book.codec.decode(raw);
  else record.data = binary ? raw.slice() : JSON.parse(text);
  Object.defineProperty(record, "raw", { value: raw });
  Object.defineProperty(record, "binary", { value: binary });
  const restored = record as LogRecord<Data>;
  return book.schema === undefined ? restored : validated(restored, book.schema);
}

async function validated<Data>(record: LogRecord<Data>, schema: Schema<unknown, Data>): Promise<LogRecord<Data>> {
  return withOutput(record, await validate(schema, record.data));
}
