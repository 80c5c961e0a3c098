import { trace } from "@opentelemetry/api";
import type { RecordLabels } from "../../wire/record.ts";
import { formatTraceparent, isSampled, type TraceContext, TRACEPARENT } from "../../wire/telemetry.ts";

export function activeTrace(): TraceContext | undefined {
  return trace.getActiveSpan()?.spanContext();
}

let last: { span: TraceContext; headers: Readonly<Record<string, string>> } | undefined;

/** All records of a span share one frozen object, whose encoding `writeRecord` can then reuse. */
function onlyTrace(span: TraceContext): Readonly<Record<string, string>> {
  if (last?.span !== span) last = { span, headers: Object.freeze({ [TRACEPARENT]: formatTraceparent(span) }) };
  return last.headers;
}

/** Adds a sampled span's `traceparent` to a record's headers, unless they already have one or are invalid. */
export function tracedHeaders({ headers }: RecordLabels, span: TraceContext | undefined): RecordLabels["headers"] {
  if (span === undefined || !isSampled(span)) return headers;
  if (headers === undefined) return onlyTrace(span);
  if (Object.prototype.toString.call(headers) !== "[object Object]" || TRACEPARENT in headers) return headers;
  return { ...headers, [TRACEPARENT]: formatTraceparent(span) };
}

export function withTrace<Labels extends RecordLabels>(record: Labels, span: TraceContext | undefined): Labels {
  const headers = tracedHeaders(record, span);
  return headers === record.headers ? record : { ...record, headers };
}
