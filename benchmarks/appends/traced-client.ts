/**
 * A client of the telemetry scenario, traced if it is given a collector. It has a process of its own, since setting and
 * clearing a provider throws compiled code away, which costs more than tracing does.
 */
import { trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import {
  BasicTracerProvider,
  BatchSpanProcessor,
  type Sampler,
  TraceIdRatioBasedSampler,
} from "@opentelemetry/sdk-trace-base";
import { connect } from "weftlog";
import { inLanes } from "../measure.ts";
import { payload } from "../payload.ts";

export interface ClientSettings {
  url: string;
  token: string;
  collectorUrl?: string | undefined;
}

/** It answers each with its records a second. */
export interface Turn {
  records: number;
  ms: number;
  /** The share of traces to sample. */
  sampled: number;
}

/** Enough that the rate is set by the work, and not by the time of a round trip. */
const IN_FLIGHT = 8192;

const { url, token, collectorUrl } = JSON.parse(process.argv[2]!) as ClientSettings;
let ratio = new TraceIdRatioBasedSampler(0);
if (collectorUrl !== undefined) {
  const exporter = new OTLPTraceExporter({ url: `${collectorUrl}/v1/traces` });
  const sampler: Sampler = { shouldSample: (context, traceId) => ratio.shouldSample(context, traceId) };
  const spanProcessors = [new BatchSpanProcessor(exporter)];
  trace.setGlobalTracerProvider(new BasicTracerProvider({ sampler, spanProcessors }));
}
const book = (await connect({ url, token })).tenant("bench").book("events");
await book.tenant.create();
await book.create();

process.on("disconnect", () => process.exit());
process.on("message", async ({ records: size, ms, sampled }: Turn) => {
  ratio = new TraceIdRatioBasedSampler(sampled);
  const records = Array.from({ length: size }, (_, index) => ({ data: payload(index) }));
  const startMs = performance.now();
  const appends = await inLanes(
    Math.ceil(IN_FLIGHT / size),
    () => performance.now() < startMs + ms,
    () => book.append(records),
  );
  process.send!((appends * size * 1000) / (performance.now() - startMs));
});
