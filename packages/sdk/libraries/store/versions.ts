/*
 * Each write is one record, with its key as the only tag and the whole value, so a key's last record is all there is
 * to read.
 *
 *   data     {"format":1,"value":…}, and with no value for a delete
 *   headers  none, or { version } on a copy: the seq of the write that compaction moved forward
 */
import { JsonText, type LogRecord, type NewRecord } from "../../index.ts";
import { checkName, MAX_DATA_BYTES, stringify, textOf } from "../../internal.ts";
import { checkFormat } from "../bookkeeping/books.ts";
import { checkBytes } from "../bookkeeping/checks.ts";

export const STORE_FORMAT: number = 1;
const MAX_VALUE_BYTES = MAX_DATA_BYTES - 64;

interface Stored {
  format?: unknown;
  value?: unknown;
}

export function checkKey(key: unknown): void {
  checkName("label", "key", key);
}

export function jsonOfValue(value: unknown): string {
  const text = stringify("value", value);
  checkBytes("value", text, MAX_VALUE_BYTES);
  return text;
}

/** The record that sets a key to some JSON text, or deletes the key if there is no text. */
export function writeOf(key: string, text: string | undefined): NewRecord {
  return {
    tags: [key],
    data: new JsonText(`{"format":${STORE_FORMAT}${text === undefined ? "" : `,"value":${text}`}}`),
  };
}

/** One write of a key, as read from the book. */
export class KeyVersion {
  readonly record: LogRecord;
  readonly isDelete: boolean;
  private isTaken: boolean = false;

  constructor(record: LogRecord) {
    const stored = record.data as Stored | null;
    checkFormat(record.book, record.tags.length === 1 ? stored?.format : undefined, STORE_FORMAT);
    this.record = record;
    this.isDelete = stored!.value === undefined;
  }

  get key(): string {
    return this.record.tags[0]!;
  }

  /** The seq of the original write, even if this record is a copy that compaction made. */
  get writtenAt(): number {
    return Number(this.record.headers?.version ?? this.record.seq);
  }

  /** Gives the value. Each call gives a separate copy, which the caller may change. */
  take(): unknown {
    const stored = (this.isTaken ? JSON.parse(textOf(this.record.raw)) : this.record.data) as Stored;
    this.isTaken = true;
    return stored.value;
  }

  copy(): NewRecord {
    const data = new JsonText(textOf(this.record.raw));
    return { tags: [this.key], headers: { version: String(this.writtenAt) }, data };
  }
}
