/**
 * A client of the telemetry scenario, traced or not. It has a process of its own, since setting and
 * clearing a provider throws compiled code away, which costs more than tracing does.
 */
import { metrics, trace } from "@opentelemetry/api";
import { OTLPMetricExporter } from "@opentelemetry/exporter-metrics-otlp-proto";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { MeterProvider, PeriodicExportingMetricReader } from "@opentelemetry/sdk-metrics";
import { BasicTracerProvider, BatchSpanProcessor, TraceIdRatioBasedSampler } from "@opentelemetry/sdk-trace-base";
import { connect } from "weftlog";
import { inLanes } from "../../harness/measure.ts";
import { payload } from "../payload.ts";

export interface ClientSettings {
  url: string;
  token: string;
  /** In each append. */
  records: number;
  /** `sampled` is the share of traces to keep. */
  tracing?: { collectorUrl: string; sampled: number } | undefined;
  metering?: { collectorUrl: string; everyMs: number } | undefined;
}

/** It answers each with its records a second. */
export interface Turn {
  ms: number;
}

/** Enough that the rate is set by the work, and not by the time of a round trip. */
const IN_FLIGHT = 8192;

const { url, token, records: size, tracing, metering } = JSON.parse(process.argv[2]!) as ClientSettings;
if (tracing !== undefined) {
  const exporter = new OTLPTraceExporter({ url: `${tracing.collectorUrl}/v1/traces` });
  const sampler = new TraceIdRatioBasedSampler(tracing.sampled);
  const spanProcessors = [new BatchSpanProcessor(exporter)];
  trace.setGlobalTracerProvider(new BasicTracerProvider({ sampler, spanProcessors }));
}
if (metering !== undefined) {
  const exporter = new OTLPMetricExporter({ url: `${metering.collectorUrl}/v1/metrics` });
  const readers = [new PeriodicExportingMetricReader({ exporter, exportIntervalMillis: metering.everyMs })];
  metrics.setGlobalMeterProvider(new MeterProvider({ readers }));
}
const book = (await connect({ url, token })).tenant("bench").book("events");
await book.tenant.create();
await book.create();
const records = Array.from({ length: size }, (_, index) => ({ data: payload(index) }));

process.on("disconnect", () => process.exit());
process.on("message", async ({ ms }: Turn) => {
  const startMs = performance.now();
  const appends = await inLanes(
    Math.ceil(IN_FLIGHT / size),
    () => performance.now() < startMs + ms,
    () => book.append(records),
  );
  process.send!((appends * size * 1000) / (performance.now() - startMs));
});
