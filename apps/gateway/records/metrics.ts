import { type Attributes, type Span, SpanKind, SpanStatusCode } from "@opentelemetry/api";
import { activeTracer } from "../../../packages/sdk/telemetry/instruments.ts";
import type { Metrics, Report, TrafficReport } from "../../../packages/telemetry/metrics.ts";
import { endSpan, startSpan } from "../../../packages/telemetry/spans.ts";
import type { Blame } from "../../../packages/vlog/contract.ts";
import type { Problem } from "../../../packages/wire/errors.ts";
import type { Page } from "../../../packages/wire/page.ts";
import { eachRefusal } from "../../../packages/wire/refusals.ts";
import type { AppendRequest, Verdict } from "../../../packages/wire/requests.ts";
import { formatTraceparent, isSampled, MAX_FRAME_TRACES } from "../../../packages/wire/telemetry.ts";
import type { TenantContext } from "../auth/tenant-context.ts";

const NO_PARENT = [undefined];
const NO_SPANS: readonly Span[] = [];

export interface ObservedAppend {
  /** The request to pass on. Its traces are the spans that this gateway sampled. */
  request: AppendRequest;
  tenant: string;
  records: number;
  startMs: number;
  spans: readonly Span[];
}

/** Counts and traces what tenants ask of one log, a frame or a page at a time. */
export class RecordMetrics {
  private readonly log: { log: string };
  private readonly duration: Report;
  private readonly refusals: Report;
  private readonly appended: TrafficReport;
  private readonly delivered: TrafficReport;

  constructor(metrics: Metrics, log: string) {
    this.log = { log };
    this.duration = metrics.histogram({ name: "weftlog.append.duration", description: "From a frame to its verdict." });
    this.appended = metrics.trafficCounters(
      { name: "weftlog.append.records", description: "Records of judged frames, refused ones too." },
      { name: "weftlog.append", description: "The size of judged frames.", unit: "By" },
    );
    this.refusals = metrics.counter({
      name: "weftlog.append.refusals",
      description: "Appends, or whole frames, that were refused or failed.",
    });
    this.delivered = metrics.trafficCounters(
      { name: "weftlog.read.records", description: "Records given to readers." },
      { name: "weftlog.read", description: "The size of the records given to readers.", unit: "By" },
    );
  }

  /** Starts timing and tracing a frame. `answered` or `failed` must follow. */
  beginAppend(context: TenantContext, given: AppendRequest): ObservedAppend {
    const startMs = performance.now();
    const spans = startSpans(context, given, startMs);
    const traces = spans.length > 0 ? spans.map((span) => formatTraceparent(span.spanContext())) : undefined;
    const request = traces || given.traces?.length ? { ...given, traces } : given;
    return { request, tenant: context.tenant.name, records: 0, startMs, spans };
  }

  answered(observed: ObservedAppend, { outcome, refusals }: Verdict, blames?: readonly Blame[]): void {
    const { request, tenant, records, startMs, spans } = observed;
    if (outcome === "judged") this.appended(tenant, records, request.frame.length, startMs);
    if (outcome === "judged" && refusals.length > 0) this.countRefusals(tenant, refusals);
    for (const span of spans) span.setAttribute("weftlog.outcome", outcome);
    this.endAppend(observed, blames);
  }

  failed(observed: ObservedAppend, { code }: Problem): void {
    this.refusals(1, { tenant: observed.tenant, code });
    for (const span of observed.spans) span.setAttribute("error.type", code).setStatus({ code: SpanStatusCode.ERROR });
    this.endAppend(observed);
  }

  read(tenant: string, page: Page): Page {
    if (page.count > 0) this.delivered(tenant, page.count, page.records.length, performance.now());
    return page;
  }

  private endAppend({ startMs, spans }: ObservedAppend, blames?: readonly Blame[]): void {
    this.duration((performance.now() - startMs) / 1000, this.log);
    for (const span of spans) endSpan(span.setAttributes(blameAttributes(blames ?? [])));
  }

  private countRefusals(tenant: string, refusals: Uint8Array): void {
    const counts = new Map<string, number>();
    eachRefusal(refusals, (_append, code = "internal") => void counts.set(code, (counts.get(code) ?? 0) + 1));
    for (const [code, count] of counts) this.refusals(count, { tenant, code });
  }
}

/** A span for each trace that the sampler keeps. */
function startSpans(
  { log, tenant }: TenantContext,
  { traces, frame }: AppendRequest,
  startMs: number,
): readonly Span[] {
  const tracer = traces?.length === 0 ? undefined : activeTracer();
  if (tracer === undefined) return NO_SPANS;
  const attributes = { "weftlog.tenant": tenant.name, "weftlog.log": log.name, "weftlog.frame.bytes": frame.length };
  return (traces?.slice(0, MAX_FRAME_TRACES) ?? NO_PARENT)
    .map((parent) => startSpan("append", { parent, startMs, kind: SpanKind.SERVER, attributes }, tracer))
    .filter((span) => span.isRecording() && isSampled(span.spanContext()));
}

/** How long a request waited for each resource, and behind which tenant the longest. */
export function blameAttributes(blames: readonly Blame[]): Attributes {
  const attributes: Record<string, string | number> = {};
  for (const { resource, culprit, ms } of blames) {
    attributes["weftlog.culprit"] ??= culprit;
    attributes[`weftlog.wait.${resource}.culprit`] ??= culprit;
    attributes[`weftlog.wait.${resource}.ms`] = Number(attributes[`weftlog.wait.${resource}.ms`] ?? 0) + ms;
  }
  return attributes;
}
