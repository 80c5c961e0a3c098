import { INVALID_SPAN_CONTEXT, ROOT_CONTEXT, trace, type Tracer, type TracerProvider } from "@opentelemetry/api";
import { getNumberFromEnv, getStringFromEnv } from "@opentelemetry/core";
import { type IdGenerator, RandomIdGenerator, SamplingDecision } from "@opentelemetry/sdk-trace-base";
import { TraceIdRatioBasedSampler } from "@opentelemetry/sdk-trace-base";

const RATIO_SAMPLERS = ["traceidratio", "parentbased_traceidratio"];
const RUN = 256;
const NO_SPAN = trace.wrapSpanContext(INVALID_SPAN_CONTEXT);

/**
 * Spares a gateway the root spans that a ratio sampler would drop. Starting one takes some 20 µs, since its code has
 * left the processor's caches by the next frame. That sampler looks only at the trace id, so ids are drawn and judged
 * ahead, in runs, and a span is started only with one that passed.
 */
export class RootDraws implements IdGenerator {
  private readonly random: IdGenerator = new RandomIdGenerator();
  private readonly sampler: TraceIdRatioBasedSampler;
  /** For each of the next roots its trace id, if it is to be sampled. */
  private ahead: (string | undefined)[] = [];
  /** For the span that is being started. */
  private chosen: string | undefined;

  constructor(ratio: number) {
    this.sampler = new TraceIdRatioBasedSampler(ratio);
  }

  /** None unless the environment asks for a ratio that drops something. */
  static fromEnv(): RootDraws | undefined {
    if (!RATIO_SAMPLERS.includes(getStringFromEnv("OTEL_TRACES_SAMPLER") ?? "")) return undefined;
    const ratio = getNumberFromEnv("OTEL_TRACES_SAMPLER_ARG") ?? 1;
    return ratio >= 0 && ratio < 1 ? new RootDraws(ratio) : undefined;
  }

  /** The provider must take its ids from this. */
  before(provider: TracerProvider): TracerProvider {
    return { getTracer: (...scope) => this.sparing(provider.getTracer(...scope)) };
  }

  generateTraceId(): string {
    const id = this.chosen ?? this.random.generateTraceId();
    this.chosen = undefined;
    return id;
  }

  generateSpanId(): string {
    return this.random.generateSpanId();
  }

  private sparing(tracer: Tracer): Tracer {
    return {
      startSpan: (name, options, context) =>
        context === ROOT_CONTEXT && !this.chooseNext() ? NO_SPAN : tracer.startSpan(name, options, context),
      startActiveSpan: tracer.startActiveSpan.bind(tracer),
    };
  }

  private chooseNext(): boolean {
    if (this.ahead.length === 0) this.ahead = Array.from({ length: RUN }, () => this.draw());
    this.chosen = this.ahead.pop();
    return this.chosen !== undefined;
  }

  private draw(): string | undefined {
    const id = this.random.generateTraceId();
    return this.sampler.shouldSample(ROOT_CONTEXT, id).decision === SamplingDecision.NOT_RECORD ? undefined : id;
  }
}
