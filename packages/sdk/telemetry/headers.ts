import { trace } from "@opentelemetry/api";
import type { RecordLabels } from "../../wire/record.ts";
import { formatTraceparent, isSampled, type TraceContext, TRACEPARENT } from "../../wire/telemetry.ts";

export function activeTrace(): TraceContext | undefined {
  return trace.getActiveSpan()?.spanContext();
}

/** The record with a sampled span's `traceparent`, unless it has its own, or headers that are to be refused. */
export function withTrace<Labels extends RecordLabels>(record: Labels, span: TraceContext | undefined): Labels {
  if (span === undefined || !isSampled(span)) return record;
  const { headers = {} } = record;
  if (Object.prototype.toString.call(headers) !== "[object Object]" || TRACEPARENT in headers) return record;
  return { ...record, headers: { ...headers, [TRACEPARENT]: formatTraceparent(span) } };
}
