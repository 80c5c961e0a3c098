/** The spans of a read. A gateway traces only the reads that bring a sampled `traceparent`. */
import { type Attributes, type Span, SpanKind, SpanStatusCode } from "@opentelemetry/api";
import type { MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import { activeTracer } from "../../../packages/sdk/telemetry/instruments.ts";
import { endSpan, startSpan } from "../../../packages/telemetry/spans.ts";
import { problemOf } from "../../../packages/wire/errors.ts";
import { MAX_HIDDEN_NAME_BYTES, MAX_NAME_BYTES } from "../../../packages/wire/limits.ts";
import { formatTraceparent, isSampled, parseTraceparent } from "../../../packages/wire/telemetry.ts";
import type { OpenLog } from "../log/open-log.ts";
import { blameAttributes } from "./metrics.ts";

/** What a read may wait for: the index to catch up, the event loop, storage, or a record that it asked to wait for. */
type Stage = "barrier" | "turn" | "fetch" | "poll";

/** A long search takes thousands of turns. Later ones count only in the totals. */
const MAX_STAGE_SPANS = 16;

export class ReadTrace {
  /** The tenant's id, once the read is authorized. */
  victim: number | undefined;
  private readonly span: Span;
  private readonly log: OpenLog;
  private readonly totals: Record<string, number> = {};
  private stages: number = 0;
  /** Since when the reader has been waiting against its will. Nobody is to blame for the time that it polls. */
  private sinceMs: number;
  private shard: string | undefined;

  private constructor(span: Span, log: OpenLog, startMs: number) {
    this.span = span;
    this.log = log;
    this.sinceMs = startMs;
  }

  /** The names have not been checked yet, so they are cut to the longest that is valid. */
  static start(
    name: string,
    parent: string | undefined,
    log: OpenLog,
    { tenant, book }: { tenant: string; book?: string | undefined },
  ): ReadTrace | undefined {
    if (parent === undefined) return undefined;
    const startMs = performance.now();
    const span = sampledSpan(name, parent, startMs, SpanKind.SERVER, {
      "weftlog.tenant": tenant.slice(0, MAX_NAME_BYTES),
      "weftlog.book": book?.slice(0, MAX_HIDDEN_NAME_BYTES),
      "weftlog.log": log.name,
    });
    return span && new ReadTrace(span, log, startMs);
  }

  readonly waited = (stage: Stage, sinceMs: number, shard?: string): void => {
    const nowMs = performance.now();
    const total = `weftlog.read.${stage}.ms`;
    this.totals[total] = (this.totals[total] ?? 0) + nowMs - sinceMs;
    this.shard = shard ?? this.shard;
    if (stage === "poll") this.sinceMs = nowMs;
    if (++this.stages > MAX_STAGE_SPANS) return;
    const parent = formatTraceparent(this.span.spanContext());
    endSpan(startSpan(stage, { parent, startMs: sinceMs, attributes: { "weftlog.shard": shard } }));
  };

  /** Counts the time until `waiting` settles, if it is a promise. */
  waitsFor(stage: Stage, waiting: unknown): void {
    if (!(waiting instanceof Promise)) return;
    const sinceMs = performance.now();
    const done = (): void => this.waited(stage, sinceMs);
    waiting.then(done, done);
  }

  /** Ends the span when the answer is there. */
  endWith<Answer>(answer: MaybePromise<Answer>, describe?: (answer: Answer) => Attributes): void {
    const succeed = (value: Answer): void => this.end(describe?.(value));
    if (!(answer instanceof Promise)) return succeed(answer);
    answer.then(succeed, (error: unknown) => {
      this.span.setStatus({ code: SpanStatusCode.ERROR });
      this.end({ "error.type": problemOf(error).code });
    });
  }

  private end(attributes: Attributes | undefined): void {
    const blames = this.victim === undefined ? [] : this.log.vlog.explainRead(this.victim, this.sinceMs, this.shard);
    endSpan(this.span.setAttributes({ ...this.totals, ...blameAttributes(blames), ...attributes }));
  }
}

/** Gives a span to a wait that comes before a read reaches its log: for the tenant's rate, or for room for the page. */
export function traceWait(name: "quota" | "memory", parent: string | undefined, waiting: unknown): void {
  if (parent === undefined || !(waiting instanceof Promise)) return;
  const span = sampledSpan(name, parent, performance.now(), SpanKind.INTERNAL, {});
  const end = (): void => span && endSpan(span);
  waiting.then(end, end);
}

function sampledSpan(
  name: string,
  parent: string,
  startMs: number,
  kind: SpanKind,
  attributes: Attributes,
): Span | undefined {
  const context = parseTraceparent(parent);
  const tracer = context && isSampled(context) ? activeTracer() : undefined;
  const span = tracer && startSpan(name, { parent, startMs, kind, attributes }, tracer);
  return span?.isRecording() && isSampled(span.spanContext()) ? span : undefined;
}
