import { type Span, SpanKind, SpanStatusCode } from "@opentelemetry/api";
import { activeTracer } from "../../../packages/sdk/telemetry/instruments.ts";
import type { Metrics, Report } from "../../../packages/telemetry/metrics.ts";
import { endSpan, startSpan } from "../../../packages/telemetry/spans.ts";
import type { Blame } from "../../../packages/vlog/contract.ts";
import type { Problem } from "../../../packages/wire/errors.ts";
import { openFrame } from "../../../packages/wire/frame.ts";
import type { Page } from "../../../packages/wire/page.ts";
import { eachRefusal } from "../../../packages/wire/refusals.ts";
import type { AppendRequest, Verdict } from "../../../packages/wire/requests.ts";
import { formatTraceparent, isSampled, MAX_FRAME_TRACES } from "../../../packages/wire/telemetry.ts";
import type { TenantContext } from "../auth/tenant-context.ts";

const NO_PARENT = [undefined];

interface ObservedAppend {
  /** The request to pass on. Its traces are the spans that this gateway sampled. */
  request: AppendRequest;
  end(outcome: Verdict | Problem, blames?: readonly Blame[]): void;
}

/** Counts and traces what tenants ask of one log, a frame or a page at a time. */
export class RecordMetrics {
  private readonly log: { log: string };
  private readonly reports: Record<"duration" | "records" | "bytes" | "refusals" | "readRecords" | "readBytes", Report>;

  constructor(metrics: Metrics, log: string) {
    const counter = (name: string, description: string, unit?: "By"): Report =>
      metrics.counter({ name: `weftlog.${name}`, description, unit });
    this.log = { log };
    this.reports = {
      duration: metrics.histogram({ name: "weftlog.append.duration", description: "From a frame to its verdict." }),
      records: counter("append.records", "Records of judged frames, refused ones too."),
      bytes: counter("append", "The size of judged frames.", "By"),
      refusals: counter("append.refusals", "Appends, or whole frames, that were refused or failed."),
      readRecords: counter("read.records", "Records given to readers."),
      readBytes: counter("read", "The size of the records given to readers.", "By"),
    };
  }

  /** Starts timing and tracing a frame. `end` is owed, with what came of it. */
  beginAppend(context: TenantContext, request: AppendRequest): ObservedAppend {
    const startMs = performance.now();
    const tenant = context.tenant.name;
    const spans = startSpans(context, request, startMs);
    const traces = spans.length > 0 ? spans.map((span) => formatTraceparent(span.spanContext())) : undefined;
    const end: ObservedAppend["end"] = (outcome, blames = []) => {
      if ("code" in outcome) {
        const { code } = outcome;
        this.reports.refusals(1, { tenant, code });
        for (const span of spans) span.setAttribute("error.type", code).setStatus({ code: SpanStatusCode.ERROR });
      } else {
        if (outcome.outcome === "judged") this.judged(tenant, request.frame, outcome);
        for (const span of spans) span.setAttribute("weftlog.outcome", outcome.outcome);
      }
      this.reports.duration((performance.now() - startMs) / 1000, this.log);
      if (traces !== undefined) endSpans(spans, blames);
    };
    return { request: traces || request.traces?.length ? { ...request, traces } : request, end };
  }

  read(tenant: string, page: Page): Page {
    if (page.count === 0) return page;
    this.reports.readRecords(page.count, { tenant });
    this.reports.readBytes(page.records.length, { tenant });
    return page;
  }

  private judged(tenant: string, frame: Uint8Array, { refusals }: Verdict): void {
    this.reports.records(openFrame(frame).records, { tenant });
    this.reports.bytes(frame.length, { tenant });
    if (refusals.length === 0) return;
    const counts = new Map<string, number>();
    eachRefusal(refusals, (_append, code = "internal") => void counts.set(code, (counts.get(code) ?? 0) + 1));
    for (const [code, count] of counts) this.reports.refusals(count, { tenant, code });
  }
}

/** A span for each trace that the sampler keeps. */
function startSpans({ log, tenant }: TenantContext, { traces, frame }: AppendRequest, startMs: number): Span[] {
  const tracer = traces?.length === 0 ? undefined : activeTracer();
  if (tracer === undefined) return [];
  const attributes = { "weftlog.tenant": tenant.name, "weftlog.log": log.name, "weftlog.frame.bytes": frame.length };
  return (traces?.slice(0, MAX_FRAME_TRACES) ?? NO_PARENT)
    .map((parent) => startSpan("append", { parent, startMs, kind: SpanKind.SERVER, attributes }, tracer))
    .filter((span) => span.isRecording() && isSampled(span.spanContext()));
}

/** Adds to the spans how long the frame waited for each resource, and behind which tenant the longest. */
function endSpans(spans: Span[], blames: readonly Blame[]): void {
  const attributes: Record<string, string | number> = {};
  for (const { resource, culprit, ms } of blames) {
    attributes["weftlog.culprit"] ??= culprit;
    attributes[`weftlog.wait.${resource}.culprit`] ??= culprit;
    attributes[`weftlog.wait.${resource}.ms`] = Number(attributes[`weftlog.wait.${resource}.ms`] ?? 0) + ms;
  }
  for (const span of spans) endSpan(span.setAttributes(attributes));
}
