import type { Logger } from "../../../packages/log/runtime/driver.ts";
import { observeProcess } from "../../../packages/log/runtime/metrics.ts";
import { Metrics } from "../../../packages/telemetry/metrics.ts";
import { orAborted } from "../terminal/interrupt.ts";
import { exportsOf } from "./otel-settings.ts";

/** How long a collector that does not answer may delay the shutdown. */
const FLUSH_MS = 2000;

export interface ProcessIdentity {
  role: "gateway" | "storage" | "orderer" | undefined;
  name: string;
  metricsTenants?: number | undefined;
}

/** Runs a server with the telemetry that the environment asks for, and flushes that telemetry when it stops. */
export async function withTelemetry(
  { role, name, metricsTenants }: ProcessIdentity,
  logger: Logger,
  run: (metrics: Metrics) => Promise<void>,
): Promise<void> {
  const exports = exportsOf(process.env);
  const attributes = { "service.name": role ? `weftlog-${role}` : "weftlog", "service.instance.id": name };
  const isExporting = exports.traces !== undefined || exports.metrics !== undefined;
  const metrics = new Metrics(metricsTenants);
  observeProcess(metrics);
  const providers = isExporting
    ? await (await import("./otlp.ts")).startExporting(exports, attributes, metrics, logger)
    : [];
  for (const problem of exports.problems) logger.warn({ problem }, "a telemetry setting is ignored");
  try {
    await run(metrics);
  } finally {
    const flushed = Promise.allSettled(providers.map((provider) => provider.shutdown()));
    await orAborted(flushed, AbortSignal.timeout(FLUSH_MS));
  }
}
