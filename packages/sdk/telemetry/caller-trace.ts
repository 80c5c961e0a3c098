/** Spans for the parts of a caller's request, such as its reads. They never start a trace of their own. */
import { type Attributes, context, type Span, SpanKind, trace } from "@opentelemetry/api";
import { wallMsOf } from "../../telemetry/conventions.ts";
import { HIDDEN_MARK, STORE_SUFFIX } from "../../wire/names.ts";
import { formatTraceparent, isSampled } from "../../wire/telemetry.ts";
import { activeTracer } from "./instruments.ts";
import { markFailed } from "./operation.ts";

/** The active span, if it is sampled. One that has ended belongs to a request that only started this work. */
export function tracedCaller(): Span | undefined {
  const span: (Span & { ended?: boolean }) | undefined = trace.getActiveSpan();
  return span !== undefined && !span.ended && isSampled(span.spanContext()) ? span : undefined;
}

/** Runs work that outlives its caller, or serves others too, outside the caller's trace. */
export function outsideTrace<Result>(work: () => Result): Result {
  return trace.getActiveSpan() === undefined ? work() : context.with(trace.deleteSpan(context.active()), work);
}

/** Whether a caller waits for the requests to this book. Those to other hidden books are bookkeeping. */
export function isTracedBook(book: string | undefined): boolean {
  return typeof book !== "string" || !book.includes(HIDDEN_MARK) || book.endsWith(STORE_SUFFIX);
}

/** Runs `work` in a span, under the active one if there is any. With no tracer, `work` is given no span. */
export function inSpan<Result>(
  name: string,
  attributes: Attributes,
  work: (span?: Span) => Promise<Result>,
  kind: SpanKind = SpanKind.INTERNAL,
): Promise<Result> {
  const span = activeTracer()?.startSpan(name, { kind, attributes, startTime: wallMsOf(performance.now()) });
  if (span === undefined) return work();
  const working = context.with(trace.setSpan(context.active(), span), work, undefined, span);
  if (!span.isRecording()) return working;
  const end = (): void => span.end(wallMsOf(performance.now()));
  working.then(end, (error: unknown) => (markFailed(span, error), end()));
  return working;
}

/** Runs one request that reads, with its retries, in a span. `send` passes the `traceparent` on to the gateway. */
export function inReadSpan<Result>(
  operation: string,
  { tenant, book }: { tenant: string; book?: string | undefined },
  send: (traceparent: string | undefined, span: Span | undefined) => Promise<Result>,
): Promise<Result> {
  return inSpan(
    book === undefined ? operation : `${operation} ${book}`,
    { "weftlog.tenant": tenant, "weftlog.book": book },
    (span) => send(span && isSampled(span.spanContext()) ? formatTraceparent(span.spanContext()) : undefined, span),
    SpanKind.CLIENT,
  );
}
