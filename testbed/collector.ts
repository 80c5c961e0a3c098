import { once } from "node:events";
import { createServer, type IncomingHttpHeaders } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { defer } from "./cleanup.ts";

type Pairs = { key: string; value: Record<string, unknown> }[];

interface OtlpSpan {
  name: string;
  traceId: string;
  spanId: string;
  parentSpanId?: string;
  kind: number;
  startTimeUnixNano: string;
  endTimeUnixNano: string;
  attributes: Pairs;
  links: { traceId: string; spanId: string }[];
}

interface OtlpJson {
  resourceSpans?: { resource: { attributes: Pairs }; scopeSpans: { spans: OtlpSpan[] }[] }[];
  resourceMetrics?: { resource: { attributes: Pairs }; scopeMetrics: { metrics: { name: string }[] }[] }[];
}

export interface ReceivedSpan extends Omit<OtlpSpan, "attributes"> {
  attributes: Record<string, unknown>;
  resource: Record<string, unknown>;
}

export interface Collector {
  url: string;
  requests: { path: string; headers: IncomingHttpHeaders; body: Buffer }[];
  /** These two know only what came as JSON. */
  spans: ReceivedSpan[];
  metrics: { name: string; resource: Record<string, unknown> }[];
}

/** Receives OTLP over HTTP on loopback. A `mute` one takes requests and never answers. */
export async function startCollector({ mute = false } = {}): Promise<Collector> {
  const collector: Collector = { url: "", requests: [], spans: [], metrics: [] };
  const server = createServer((request, response) => {
    const take = (body: Buffer): void => {
      const isJson = request.headers["content-type"] === "application/json";
      collector.requests.push({ path: request.url!, headers: request.headers, body });
      if (isJson) keep(collector, JSON.parse(body.toString()) as OtlpJson);
      if (!mute) response.end(isJson ? "{}" : "");
    };
    buffer(request).then(take, () => response.destroy());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  defer(() => server.close().closeAllConnections());
  collector.url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return collector;
}

function keep({ spans, metrics }: Collector, { resourceSpans = [], resourceMetrics = [] }: OtlpJson): void {
  for (const { resource, scopeSpans } of resourceSpans) {
    for (const span of scopeSpans.flatMap((scope) => scope.spans)) {
      spans.push({ ...span, attributes: objectOf(span.attributes), resource: objectOf(resource.attributes) });
    }
  }
  for (const { resource, scopeMetrics } of resourceMetrics) {
    for (const { name } of scopeMetrics.flatMap((scope) => scope.metrics)) {
      metrics.push({ name, resource: objectOf(resource.attributes) });
    }
  }
}

function objectOf(pairs: Pairs): Record<string, unknown> {
  return Object.fromEntries(pairs.map(({ key, value }) => [key, Object.values(value)[0]]));
}
