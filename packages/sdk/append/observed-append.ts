import { hasCode } from "../../wire/errors.ts";
import { HIDDEN_MARK } from "../../wire/names.ts";
import { parseTraceparent, type TraceContext, TRACEPARENT } from "../../wire/telemetry.ts";
import type { RecordSource } from "../model/records.ts";
import { isTracedBook, tracedCaller } from "../telemetry/caller-trace.ts";
import { tracedHeaders } from "../telemetry/headers.ts";
import { Send } from "../telemetry/send.ts";
import type { AppendDriver } from "./append-driver.ts";
import type { Append, Caller, EncodedRecord, Observer } from "./core/outgoing.ts";

/** An unsampled trace context. A frame that carries one keeps the gateway from starting a trace of its own. */
const UNSAMPLED: TraceContext = { traceId: "f".repeat(32), spanId: "f".repeat(16), traceFlags: 0 };

/** The observer for an append. The caller must report the outcome to it once, by `succeeded` or `failed`. */
export function observerOf(handle: RecordSource<unknown>, records: EncodedRecord[]): Observer {
  const { tenant, book } = handle;
  const destination = book === undefined ? destinationOf(records) : isHidden(book) ? null : book;
  if (destination === null) return bookkeeping(records[0]!);
  return Send.join(tenant, destination, records.length, book === undefined ? undefined : handle);
}

/**
 * A library's append to hidden books gets no span. If its first record has a `traceparent`, it joins that trace, and a
 * write to a store joins its caller's.
 */
function bookkeeping({ book, headers }: EncodedRecord): Observer {
  const caller = isTracedBook(book) ? tracedCaller()?.spanContext() : undefined;
  const trace = parseTraceparent(headers?.[TRACEPARENT]) ?? caller ?? UNSAMPLED;
  return { trace, marksRecords: false, succeeded() {}, failed() {} };
}

/** The name of the only visible book among the records: `undefined` if there are several, `null` if none. */
function destinationOf(records: EncodedRecord[]): string | undefined | null {
  let book: string | null = null;
  for (const record of records) {
    if (record.book === book || isHidden(record.book)) continue;
    if (book !== null) return undefined;
    book = record.book;
  }
  return book;
}

/** Appends with a `traceparent` header on each visible record, or without if that would exceed a size limit. */
export function appendTraced(driver: AppendDriver, append: Append, caller: Caller, trace: TraceContext): void {
  // Keep the fields in the originals' order. A spread would give V8 a second object shape, and slow every append.
  const records: EncodedRecord[] = [];
  for (const record of append.records) {
    const { book, tags, key, data } = record;
    records.push(isHidden(book) ? record : { book, tags, key, headers: tracedHeaders(record, trace), data });
  }
  const { unless, idempotencyKey, shard, overdraft } = append;
  try {
    driver.append({ records, unless, idempotencyKey, shard, overdraft }, caller);
  } catch (error) {
    if (!hasCode(error, "too_large")) throw error;
    driver.append(append, caller);
  }
}

/** Saves `isHidden` its search in the usual case, where an append goes to the same book as the one before. */
let lastVisibleBook: string | undefined;

function isHidden(book: string): boolean {
  if (book === lastVisibleBook || typeof book !== "string") return false;
  if (book.includes(HIDDEN_MARK)) return true;
  lastVisibleBook = book;
  return false;
}
