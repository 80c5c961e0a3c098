import { type Attributes, ROOT_CONTEXT, type Span, type SpanKind, trace, type Tracer } from "@opentelemetry/api";
import { parseTraceparent } from "../wire/telemetry.ts";
import { SCOPE, wallMsOf } from "./conventions.ts";

export interface SpanStart {
  /** A `traceparent`. With none, or a bad one, the span starts a trace. */
  parent: string | undefined;
  /** By `performance.now()`. */
  startMs: number;
  kind?: SpanKind;
  attributes: Attributes;
}

/** Takes the parent explicitly, not from the active context, since one turn of a server's loop serves many traces. */
export function startSpan(
  name: string,
  { parent, startMs, kind, attributes }: SpanStart,
  tracer: Tracer = trace.getTracer(SCOPE),
): Span {
  const remote = parseTraceparent(parent);
  const context = remote ? trace.setSpanContext(ROOT_CONTEXT, remote) : ROOT_CONTEXT;
  return tracer.startSpan(name, { startTime: wallMsOf(startMs), kind, attributes }, context);
}

export function endSpan(span: Span): void {
  span.end(wallMsOf(performance.now()));
}
