import { WeftlogError } from "../../wire/errors.ts";
import { HIDDEN_MARK } from "../../wire/names.ts";
import { parseTraceparent, type TraceContext, TRACEPARENT } from "../../wire/telemetry.ts";
import type { RecordSource } from "../model/records.ts";
import { tracedHeaders } from "../telemetry/headers.ts";
import { Send } from "../telemetry/send.ts";
import type { AppendDriver } from "./append-driver.ts";
import type { Append, Caller, EncodedRecord, Observer } from "./core/outgoing.ts";

/** Keeps a gateway from starting a trace of its own. */
const UNSAMPLED: Observer = withoutSpan({ traceId: "f".repeat(32), spanId: "f".repeat(16), traceFlags: 0 });

type Handle = Pick<RecordSource<unknown>, "tenant" | "book">;

/** The caller owes it one `succeeded` or `failed`. */
export function observerOf(handle: Handle, records: EncodedRecord[]): Observer {
  const { tenant, book } = handle;
  const destination = book === undefined ? destinationOf(records) : isHidden(book) ? null : book;
  if (destination === null) return bookkeeping(records[0]!);
  return Send.join(tenant, destination, records.length, book === undefined ? undefined : handle);
}

/** A library's own append has no span, but continues a trace that it names. */
function bookkeeping({ headers }: EncodedRecord): Observer {
  const trace = parseTraceparent(headers?.[TRACEPARENT]);
  return trace === undefined ? UNSAMPLED : withoutSpan(trace);
}

function withoutSpan(trace: TraceContext): Observer {
  return { trace, marksRecords: false, succeeded() {}, failed() {} };
}

/** The one book that is not hidden; `undefined` if there are several, and `null` if there is none. */
function destinationOf(records: EncodedRecord[]): string | undefined | null {
  let book: string | null = null;
  for (const record of records) {
    if (record.book === book || isHidden(record.book)) continue;
    if (book !== null) return undefined;
    book = record.book;
  }
  return book;
}

/** An append that the headers would take past a limit goes without them. */
export function appendTraced(driver: AppendDriver, append: Append, caller: Caller, trace: TraceContext): void {
  // The copies are built as the originals were. A spread would give them other shapes, and so slow every later append.
  const records: EncodedRecord[] = [];
  for (const record of append.records) {
    const { book, tags, key, data } = record;
    records.push(isHidden(book) ? record : { book, tags, key, headers: tracedHeaders(record, trace), data });
  }
  const { unless, idempotencyKey, shard, overdraft } = append;
  try {
    driver.append({ records, unless, idempotencyKey, shard, overdraft }, caller);
  } catch (error) {
    if (!(error instanceof WeftlogError) || error.code !== "too_large") throw error;
    driver.append(append, caller);
  }
}

/** Appends mostly follow others to the same book. */
let lastVisibleBook: string | undefined;

function isHidden(book: string): boolean {
  if (book === lastVisibleBook || typeof book !== "string") return false;
  if (book.includes(HIDDEN_MARK)) return true;
  lastVisibleBook = book;
  return false;
}
