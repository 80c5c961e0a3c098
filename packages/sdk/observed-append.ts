import { WeftlogError } from "../wire/errors.ts";
import { HIDDEN_MARK } from "../wire/names.ts";
import { isSampled, parseTraceparent, type TraceContext, TRACEPARENT } from "../wire/telemetry.ts";
import type { Append, Caller, EncodedRecord } from "./core/outgoing.ts";
import { withTrace } from "./telemetry/headers.ts";
import { Send } from "./telemetry/send.ts";

/** Keeps a gateway from starting a trace of its own. */
const UNSAMPLED: TraceContext = { traceId: "f".repeat(32), spanId: "f".repeat(16), traceFlags: 0 };

interface Target {
  append(append: Append, caller: Caller): void;
}

/** Hands an append on under a span. Libraries' bookkeeping has none, but continues a trace that it names. */
export function appendObserved(target: Target, tenant: string, append: Append, caller: Caller): void {
  const { records } = append;
  const book = records.find((record) => !isHidden(record))?.book;
  if (book === undefined) {
    return target.append(append, {
      ...caller,
      trace: parseTraceparent(records[0]!.headers?.[TRACEPARENT]) ?? UNSAMPLED,
    });
  }
  const destination = records.every((record) => record.book === book || isHidden(record)) ? book : undefined;
  const send = Send.join(tenant, destination, records.length);
  try {
    appendTraced(target, append, {
      records: caller.records,
      trace: send.trace,
      resolve: (result) => {
        send.succeeded(result.first);
        caller.resolve(result);
      },
      reject: (error) => {
        send.failed(error);
        caller.reject(error);
      },
    });
  } catch (error) {
    send.failed(error);
    throw error;
  }
}

/** An append that the headers would take past a limit goes without them. */
function appendTraced(target: Target, append: Append, caller: Caller): void {
  const { trace } = caller;
  if (trace === undefined || !isSampled(trace)) return target.append(append, caller);
  const records = append.records.map((record) => (isHidden(record) ? record : withTrace(record, trace)));
  try {
    target.append({ ...append, records }, caller);
  } catch (error) {
    if (!(error instanceof WeftlogError) || error.code !== "too_large") throw error;
    target.append(append, caller);
  }
}

function isHidden({ book }: EncodedRecord): boolean {
  return typeof book === "string" && book.includes(HIDDEN_MARK);
}
