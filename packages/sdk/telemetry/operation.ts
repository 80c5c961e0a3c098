/** Spans and metrics by OpenTelemetry's messaging conventions. */
import { type Attributes, context, type Link, type Span, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import { SCOPE, wallMsOf } from "../../telemetry/conventions.ts";
import { WeftlogError } from "../../wire/errors.ts";
import { parseTraceparent, type TraceContext } from "../../wire/telemetry.ts";
import { isPromiseLike } from "../internal/eventually.ts";
import { activeInstruments, activeTracer } from "./instruments.ts";

export interface Subject {
  tenant: string;
  /** A book or a queue. Absent for an append to several books. */
  destination: string | undefined;
  group?: string | undefined;
}

/** The span and metrics of one send, or one call of a handler. It lasts until `succeeded` or `failed`. */
export class Operation {
  readonly span: Span | undefined;
  messages: number = 1;
  private readonly type: "send" | "process";
  private readonly attributes: Attributes;
  private readonly startMs: number = performance.now();

  constructor(name: "append" | "push" | "process", subject: Subject, links?: Link[]) {
    const { tenant, destination, group } = subject;
    this.type = name === "process" ? name : "send";
    const attributes: Attributes = (this.attributes = {
      "messaging.system": SCOPE,
      "messaging.operation.name": name,
      "messaging.operation.type": this.type,
    });
    if (destination !== undefined) attributes["messaging.destination.name"] = destination;
    if (group !== undefined) attributes["messaging.consumer.group.name"] = group;
    this.span = activeTracer()?.startSpan(destination === undefined ? name : `${name} ${destination}`, {
      kind: name === "process" ? SpanKind.CONSUMER : SpanKind.PRODUCER,
      startTime: wallMsOf(this.startMs),
      attributes,
      links,
      // The active span is that of whatever request happened to start the consumer.
      root: name === "process",
    });
    // Only the span names the tenant. On a metric, the number of series would be unbounded.
    this.span?.setAttribute("weftlog.tenant", tenant);
  }

  get context(): TraceContext | undefined {
    const own = this.span?.spanContext();
    return own && (this.span?.isRecording() || trace.isSpanContextValid(own)) ? own : undefined;
  }

  /** `seq` is that of the operation's first record. */
  succeeded(seq: number): void {
    if (this.span?.isRecording()) this.span.setAttribute("messaging.message.id", String(seq));
    this.end(this.attributes);
  }

  failed(error: unknown): void {
    this.end({ ...this.attributes, "error.type": markFailed(this.span, error) });
  }

  private end(attributes: Attributes): void {
    const endMs = performance.now();
    if (this.messages > 1) this.span?.setAttribute("messaging.batch.message_count", this.messages);
    if (this.span?.isRecording()) this.span.end(wallMsOf(endMs));
    const instruments = activeInstruments()?.[this.type];
    instruments?.duration.record((endMs - this.startMs) / 1000, attributes);
    instruments?.messages.add(this.messages, attributes);
  }
}

/** Gives the error's `error.type`. */
export function markFailed(span: Span | undefined, error: unknown): string {
  const type = error instanceof WeftlogError ? error.code : error instanceof Error ? error.name : "_OTHER";
  span?.setAttribute("error.type", type).setStatus({ code: SpanStatusCode.ERROR });
  if (error instanceof Error) span?.recordException(error);
  return type;
}

/** Runs `handle` inside a `process` span that links to the record's trace. A synchronous result stays synchronous. */
export function processing<Result>(
  subject: Subject,
  { seq, traceparent }: { seq: number; traceparent: string | undefined },
  handle: () => Result,
): Result {
  const origin = parseTraceparent(traceparent);
  const operation = new Operation("process", subject, origin && [{ context: origin }]);
  const { span } = operation;
  try {
    const result = span ? context.with(trace.setSpan(context.active(), span), handle) : handle();
    if (!isPromiseLike(result)) {
      operation.succeeded(seq);
      return result;
    }
    // Return this promise in place of the thenable, which may repeat its work on each call of `then`.
    const promise = Promise.resolve(result);
    promise.then(
      () => operation.succeeded(seq),
      (error: unknown) => operation.failed(error),
    );
    return promise as Result;
  } catch (error) {
    operation.failed(error);
    throw error;
  }
}
