import { type Book, JsonText, type LogRecord, type NewRecord, type Tenant } from "../../../index.ts";
import { checkName, invalid, SOURCE_BOOK_HEADER, SOURCE_SEQ_HEADER } from "../../../internal.ts";
import { messageOfError, nameOfError } from "../../handlers/error-name.ts";

const MAX_CAUSE_CHARACTERS = 1000;

export function checkDeadLetter<Data>(source: Book<Data, never> | Tenant, book: string | undefined): void {
  if (book === undefined) return;
  checkName("book", "deadLetter", book);
  if ("tenant" in source && source.name === book) throw invalid("deadLetter", "must not be a book that is read");
}

/** A copy of the record as it was stored, ready to append. */
export function copyOf({ raw, binary, key, tags, headers }: LogRecord): NewRecord {
  return { data: binary ? raw : new JsonText(new TextDecoder().decode(raw)), key, tags, headers };
}

/** The record as it was stored, with headers that say where it came from and why `consumer` gave it up. */
export function deadLetterOf(record: LogRecord, consumer: string, error: unknown, attempts: number): NewRecord {
  const headers = {
    ...record.headers,
    [SOURCE_BOOK_HEADER]: record.book,
    [SOURCE_SEQ_HEADER]: String(record.seq),
    ...failureHeaders(consumer, error, attempts),
  };
  return { ...copyOf(record), headers };
}

export function failureHeaders(consumer: string, error: unknown, attempts: number): Record<string, string> {
  return {
    "weftlog-consumer": consumer,
    "weftlog-attempts": String(attempts),
    "weftlog-error": textOf(error).slice(0, MAX_CAUSE_CHARACTERS).toWellFormed(),
  };
}

function textOf(error: unknown): string {
  return error instanceof Error ? `${nameOfError(error)}: ${messageOfError(error)}` : messageOfError(error);
}

/** Ends the message of an error about a bad record, which no retry can cure. */
export const DEAD_LETTER_ADVICE: string = "to go on past such records, set deadLetter";

export function whereIs({ book, seq }: LogRecord): string {
  return `the record at seq ${seq} of book ${JSON.stringify(book)}`;
}
