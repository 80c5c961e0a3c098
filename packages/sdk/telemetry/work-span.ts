/** A span that its owner ends, with a parent that is given and need not be active, as for an invocation or a step. */
import { type Attributes, context, ROOT_CONTEXT, type Span, SpanStatusCode, trace } from "@opentelemetry/api";
import { formatTraceparent, parseTraceparent } from "../../wire/telemetry.ts";
import { activeTracer } from "./instruments.ts";

/** A `traceparent` that is missing or malformed starts a new trace. */
type SpanParent = WorkSpan | { traceparent?: string | undefined };

export class WorkSpan {
  private readonly span: Span;

  private constructor(span: Span) {
    this.span = span;
  }

  /** Gives `undefined` if the program has no tracer. */
  static start(name: string, parent: SpanParent, attributes: Attributes): WorkSpan | undefined {
    const tracer = activeTracer();
    if (tracer === undefined) return undefined;
    const above = parent instanceof WorkSpan ? parent.span.spanContext() : parseTraceparent(parent.traceparent);
    const within = above === undefined ? ROOT_CONTEXT : trace.setSpanContext(ROOT_CONTEXT, above);
    return new WorkSpan(tracer.startSpan(name, { attributes }, within));
  }

  /** For work that goes on in another process. It also passes on a decision not to sample. */
  get traceparent(): string {
    return formatTraceparent(this.span.spanContext());
  }

  /** Calls `work` with this span as the active one. */
  within<Result>(work: () => Result): Result {
    return context.with(trace.setSpan(context.active(), this.span), work);
  }

  set(attributes: Attributes): void {
    this.span.setAttributes(attributes);
  }

  /** Notes an error that the work outlives. */
  record({ name, message, stack }: { name: string; message: string; stack?: string }): void {
    this.span.recordException({ name, message, stack });
  }

  end(error?: { name: string; message: string; stack?: string }): void {
    if (error !== undefined) {
      this.span.setAttribute("error.type", error.name).setStatus({ code: SpanStatusCode.ERROR });
      this.record(error);
    }
    this.span.end();
  }
}
