/** The program's OpenTelemetry providers are looked up at each use, since it may set them after connecting. */
import {
  type Counter,
  createNoopMeter,
  type Histogram,
  type Meter,
  type MeterProvider,
  metrics,
  ProxyTracerProvider,
  trace,
  type Tracer,
  type TracerProvider,
} from "@opentelemetry/api";
import { SCOPE, SECONDS_BUCKETS } from "../../telemetry/conventions.ts";

type Instruments = Record<"send" | "process", { duration: Histogram; messages: Counter }>;

let tracing: { provider: TracerProvider; tracer: Tracer } | undefined;
let metering: { provider: MeterProvider; instruments: Instruments | undefined } | undefined;

export function activeTracer(): Tracer | undefined {
  const provider = trace.getTracerProvider();
  if (provider === tracing?.provider) return tracing.tracer;
  // Until a provider is set, the API returns a proxy that has no delegate.
  const tracer =
    provider instanceof ProxyTracerProvider ? provider.getDelegateTracer(SCOPE) : provider.getTracer(SCOPE);
  tracing = tracer && { provider, tracer };
  return tracer;
}

export function activeInstruments(): Instruments | undefined {
  const provider = metrics.getMeterProvider();
  if (provider !== metering?.provider) {
    const meter = provider.getMeter(SCOPE);
    metering = { provider, instruments: meter === createNoopMeter() ? undefined : instrumentsOf(meter) };
  }
  return metering.instruments;
}

export function isObserved(): boolean {
  return activeTracer() !== undefined || activeInstruments() !== undefined;
}

function instrumentsOf(meter: Meter): Instruments {
  const seconds = { unit: "s", advice: { explicitBucketBoundaries: [...SECONDS_BUCKETS] } };
  return {
    send: {
      duration: meter.createHistogram("messaging.client.operation.duration", seconds),
      messages: meter.createCounter("messaging.client.sent.messages", { unit: "{message}" }),
    },
    process: {
      duration: meter.createHistogram("messaging.process.duration", seconds),
      messages: meter.createCounter("messaging.client.consumed.messages", { unit: "{message}" }),
    },
  };
}
