import { invalid } from "../../wire/errors.ts";
import { type FrameCondition, OVERDRAFTS } from "../../wire/frame.ts";
import { checkName } from "../../wire/names.ts";
import type { RecordLabels } from "../../wire/record.ts";
import type { TenantRange } from "../../wire/requests.ts";
import type { Append, EncodedRecord } from "../append/core/outgoing.ts";
import { checkFields } from "../internal/checks.ts";
import type { Eventually } from "../internal/eventually.ts";
import { type Codec, encodeData, type JsonText } from "./data.ts";
import type { AppendOptions, Condition } from "./options.ts";
import type { Schema } from "./schema.ts";

export interface NewRecord<Data = unknown> extends RecordLabels {
  /** JSON, or bytes when given a `Uint8Array`. */
  data: Data | JsonText;
}

export interface LogRecord<Data = unknown> {
  seq: number;
  /** RFC 3339. */
  time: string;
  /** The tenant's name, if the record was read across tenants. */
  tenant?: string;
  book: string;
  tags: string[];
  key?: string;
  headers?: Record<string, string>;
  data: Data;
  /** The stored bytes of `data`. Not enumerable. */
  readonly raw: Uint8Array;
  /** Whether `raw` is plain bytes rather than JSON text. Not enumerable. */
  readonly binary: boolean;
  /** The auxiliary value that the read named, if the gateway has it. Not enumerable. */
  readonly aux?: unknown;
}

/** A record of a read across tenants. */
export type TenantLogRecord<Data = unknown> = LogRecord<Data> & {
  tenant: string;
  /** If its tenant brought it from another log: the seq and time that it has in the tenant's own reads. */
  imported?: { seq: number; time: string };
};

/** The signal is aborted when the subscription ends. */
export type Handler<Data, Result, Item = LogRecord<Data>> = (record: Item, signal: AbortSignal) => Eventually<Result>;

export interface Latest<Data = unknown> {
  /** For each tag, its last record that is kept. */
  records: (LogRecord<Data> | undefined)[];
  position: number;
  /** The highest seq that a trim removed from the book, or from a tag that has no record here. */
  floor: number;
}

export interface RecordPage<Data = unknown, Item = LogRecord<Data>> {
  records: Item[];
  /** Resume with this as `after`, or for a backward page as `before`. */
  cursor: number;
  position: number;
  /** Whether a limit cut the page short. */
  more: boolean;
}

/** What a handle reads and appends to: a book, or with none, all the books of its tenant. */
export interface RecordSource<Data> {
  tenant: string;
  /** For a handle across tenants, whose `tenant` is `ALL_TENANTS`. */
  across?: TenantRange | undefined;
  book: string | undefined;
  codec: Codec<Data> | undefined;
  schema?: Schema<unknown, Data> | undefined;
}

export const BOOK_RECORD_FIELDS: readonly string[] = ["data", "tags", "key", "headers"];
const TENANT_RECORD_FIELDS = [...BOOK_RECORD_FIELDS, "book"];
const APPEND_FIELDS = ["unless", "idempotencyKey", "shard", "overdraft", "signal"];
const CONDITION_FIELDS = ["book", "tag", "after"];

export function encodeAppend<Data>(
  source: RecordSource<Data>,
  records: NewRecord | readonly NewRecord[],
  options: AppendOptions | undefined,
): Append {
  const encoded = Array.isArray(records)
    ? encodeRecords(source, records)
    : [encodeRecord(source, records as NewRecord)];
  if (encoded.length === 0) throw invalid("records", "must hold at least one record");
  if (options !== undefined) return withOptions(source.book, encoded, options);
  return { records: encoded, unless: undefined, idempotencyKey: undefined, shard: undefined, overdraft: undefined };
}

function withOptions(book: string | undefined, records: EncodedRecord[], options: AppendOptions): Append {
  checkFields("options", options, APPEND_FIELDS);
  const { unless, idempotencyKey, shard, overdraft } = options;
  if (idempotencyKey !== undefined) checkName("idempotencyKey", "idempotencyKey", idempotencyKey);
  if (shard !== undefined) checkName("label", "shard", shard);
  if (overdraft !== undefined && !OVERDRAFTS.includes(overdraft))
    throw invalid("overdraft", 'must be "drain" or "upkeep"');
  return { records, unless: encodeConditions(book, unless), idempotencyKey, shard, overdraft };
}

/** `map` would pass over an array's holes, and `Array.from` is slow. */
function encodeRecords<Data>(source: RecordSource<Data>, records: readonly NewRecord[]): EncodedRecord[] {
  const encoded: EncodedRecord[] = [];
  for (const record of records) encoded.push(encodeRecord(source, record));
  return encoded;
}

function encodeRecord<Data>(source: RecordSource<Data>, record: NewRecord & { book?: string }): EncodedRecord {
  checkFields("record", record, source.book === undefined ? TENANT_RECORD_FIELDS : BOOK_RECORD_FIELDS);
  const book = source.book ?? record.book;
  if (book === undefined) throw invalid("book", "is needed in each record of an append to a tenant");
  const { tags, key, headers } = record;
  return { book, tags, key, headers, data: encodeData(record.data, source.codec) };
}

function encodeConditions(own: string | undefined, unless?: readonly Condition[]): FrameCondition[] | undefined {
  if (unless === undefined) return undefined;
  if (!Array.isArray(unless)) throw invalid("unless", "must be an array of conditions");
  return Array.from(unless, (condition: Condition) => {
    checkFields("unless", condition, CONDITION_FIELDS);
    const { book = own, tag, after } = condition;
    if (book === undefined) throw invalid("unless.book", "is needed in each condition of an append to a tenant");
    return { book, tag, after };
  });
}
