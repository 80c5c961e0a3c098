/** Exports traces and metrics over OTLP. Loaded only if something is exported, and never by `weftlog/embedded`. */
import { diag, DiagLogLevel, trace } from "@opentelemetry/api";
import { getNumberFromEnv, setGlobalErrorHandler } from "@opentelemetry/core";
import {
  defaultResource,
  detectResources,
  envDetector,
  type Resource,
  resourceFromAttributes,
} from "@opentelemetry/resources";
import type { Logger } from "../../../packages/log/runtime/driver.ts";
import { packageVersion } from "../../../packages/primitives/package-files.ts";
import type { Metrics } from "../../../packages/telemetry/metrics.ts";
import { describeError } from "../terminal/failure.ts";
import type { Exports, Protocol } from "./otel-settings.ts";

const WARNING_INTERVAL_MS = 60_000;

export interface Provider {
  shutdown(): Promise<void>;
}

/** Sets the global tracer provider. Settings that OpenTelemetry's packages reject are added to `exports.problems`. */
export async function startExporting(
  exports: Exports,
  attributes: Record<string, string>,
  metrics: Metrics,
  logger: Logger,
): Promise<Provider[]> {
  const warn = (problem: string): void => void exports.problems.add(problem);
  // The packages report ignored settings only to this logger. It is disabled below, or it would get each failed export.
  diag.setLogger({ error: warn, warn, info: warn, debug: warn, verbose: warn }, DiagLogLevel.WARN);
  let quietUntilMs = -Infinity;
  setGlobalErrorHandler((error) => {
    if (performance.now() < quietUntilMs) return;
    quietUntilMs = performance.now() + WARNING_INTERVAL_MS;
    logger.warn({ cause: describeError(error) }, "telemetry could not be exported, and is dropped");
  });
  const resource = defaultResource()
    .merge(resourceFromAttributes({ "service.version": packageVersion(), ...attributes }))
    .merge(detectResources({ detectors: [envDetector] }));
  const providers: Provider[] = [];
  if (exports.traces) providers.push(await exportTraces(exports.traces, resource));
  if (exports.metrics) providers.push(await exportMetrics(exports.metrics, resource, metrics));
  diag.disable();
  return providers;
}

async function exportTraces(protocol: Protocol, resource: Resource): Promise<Provider> {
  const { BasicTracerProvider, BatchSpanProcessor } = await import("@opentelemetry/sdk-trace-base");
  const { OTLPTraceExporter } = await (protocol === "http/json"
    ? import("@opentelemetry/exporter-trace-otlp-http")
    : import("@opentelemetry/exporter-trace-otlp-proto"));
  const spanProcessors = [new BatchSpanProcessor(new OTLPTraceExporter())];
  // The provider chooses its sampler from OTEL_TRACES_SAMPLER and OTEL_TRACES_SAMPLER_ARG.
  const provider = new BasicTracerProvider({ resource, spanProcessors });
  trace.setGlobalTracerProvider(provider);
  return provider;
}

async function exportMetrics(protocol: Protocol, resource: Resource, metrics: Metrics): Promise<Provider> {
  const { MeterProvider, PeriodicExportingMetricReader } = await import("@opentelemetry/sdk-metrics");
  const { OTLPMetricExporter } = await (protocol === "http/json"
    ? import("@opentelemetry/exporter-metrics-otlp-http")
    : import("@opentelemetry/exporter-metrics-otlp-proto"));
  const exportIntervalMillis = durationMs("OTEL_METRIC_EXPORT_INTERVAL", 60_000);
  const exportTimeoutMillis = Math.min(durationMs("OTEL_METRIC_EXPORT_TIMEOUT", 30_000), exportIntervalMillis);
  const exporter = new OTLPMetricExporter();
  const metricProducers = [(await import("./metric-producer.ts")).producerOf(metrics, resource)];
  const options = { exporter, exportIntervalMillis, exportTimeoutMillis, metricProducers };
  return new MeterProvider({ resource, readers: [new PeriodicExportingMetricReader(options)] });
}

function durationMs(variable: string, defaultMs: number): number {
  const ms = getNumberFromEnv(variable) ?? 0;
  return ms > 0 ? ms : defaultMs;
}
