import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { connect } from "../../packages/sdk/index.ts";
import { succeed } from "../../testbed/child.ts";
import { defer } from "../../testbed/cleanup.ts";
import { runCli } from "../../testbed/cli.ts";
import { startCollector } from "../../testbed/collector.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { type Server, startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { range } from "../client/records.ts";
import { scrape } from "./scrape.ts";

const TRACE = "0af7651916cd43dd8448eb211c80319c";

async function bookOf({ url, token }: Server, tenant = "acme") {
  const client = await connect({ url, token });
  defer(() => client.close());
  const book = client.tenant(tenant).book("b");
  await book.tenant.create();
  await book.create();
  return book;
}

test("/metrics is the admin's, caps tenants, and keeps their names text", async () => {
  const server = await startServer({ args: ["--metrics-tenants", "2"] });
  const books = [];
  for (const tenant of ['a"} 9 \\n{é', "__proto__", "third", "fourth"]) {
    books.push(await bookOf(server, tenant));
    await books.at(-1)!.append([{ data: 1 }, { data: 2 }]);
  }
  await books[1]!.page({ limit: 1 });
  await expect(books[1]!.append({ data: 3 }, { unless: [{ after: 0 }] })).rejects.toThrow();
  const url = `${server.url}/metrics`;
  const text = await scrape(url, server.token);
  expect(text.match(/(?<=^weftlog_append_records_total).*/gm)).toEqual([
    '{tenant="a\\"} 9 \\\\n{é"} 2',
    '{tenant="__proto__"} 3',
    '{tenant="$other"} 4',
  ]);
  expect(text).not.toMatch(/third|fourth/);
  expect(text).toContain('weftlog_append_refusals_total{tenant="__proto__",code="condition_failed"} 1\n');
  expect(text).toContain('weftlog_read_records_total{tenant="__proto__"} 1\n');
  expect(text).toContain('weftlog_append_duration_seconds_bucket{log="main",le="+Inf"} 5\n');
  const guide = readFileSync(new URL("../../docs/observability.md", import.meta.url), "utf8");
  for (const name of text.match(/(?<=^# TYPE )\S+/gm)!) expect(guide).toContain(`\`${name}\``);

  const { token } = await books[0]!.tenant.tokens.create();
  expect((await fetch(url, { headers: { authorization: `Bearer ${token}` } })).status).toBe(403);
  expect((await fetch(url)).status).toBe(401);
});

test("an HTTP append continues its traceparent, exported as the OTEL variables say", async () => {
  const collector = await startCollector();
  const env = {
    OTEL_EXPORTER_OTLP_ENDPOINT: collector.url,
    OTEL_EXPORTER_OTLP_TRACES_PROTOCOL: "http/json",
    OTEL_EXPORTER_OTLP_HEADERS: "x-key=secret",
    OTEL_TRACES_SAMPLER: "parentbased_always_off",
    OTEL_SERVICE_NAME: "logs",
    OTEL_RESOURCE_ATTRIBUTES: "region=north",
  };
  const server = await startServer({ env });
  await bookOf(server);
  for (const traceparent of [`00-${TRACE}-b7ad6b7169203331-01`, `00-${"1".repeat(32)}-b7ad6b7169203331-00`, "junk"]) {
    const headers = { authorization: `Bearer ${server.token}`, "content-type": "application/json", traceparent };
    const request = { method: "POST", headers, body: '{"records":[{"data":1}]}' };
    expect((await fetch(`${server.url}/v1/tenants/acme/books/b/records`, request)).status).toBe(200);
  }
  await server.stop();
  expect(collector.spans.map(({ name }) => name).toSorted()).toEqual(["append", "cut", "index", "queue", "store"]);
  for (const span of collector.spans) {
    expect(span).toMatchObject({ traceId: TRACE, resource: { "service.name": "logs", region: "north" } });
  }
  const metrics = collector.requests.find(({ path }) => path === "/v1/metrics")!;
  expect(metrics.headers).toMatchObject({ "content-type": "application/x-protobuf", "x-key": "secret" });
  expect(metrics.body.includes("weftlog.append.records")).toBe(true);
});

test("a ratio traces some of the frames that bring no trace, and each of those whole", async () => {
  const collector = await startCollector();
  const env = {
    OTEL_EXPORTER_OTLP_ENDPOINT: collector.url,
    OTEL_EXPORTER_OTLP_PROTOCOL: "http/json",
    OTEL_TRACES_SAMPLER: "traceidratio",
    OTEL_TRACES_SAMPLER_ARG: "0.5",
  };
  const server = await startServer({ env });
  const book = await bookOf(server);
  for (let data = 0; data < 60; data++) await book.append({ data });
  await server.stop();
  const traces = [...new Set(collector.spans.map(({ traceId }) => traceId))];
  // A fair coin leaves these bounds less than once in 10^10 runs.
  expect(traces.length).toBeGreaterThan(4);
  expect(traces.length).toBeLessThan(56);
  for (const id of traces) expect(collector.spans.filter(({ traceId }) => traceId === id)).toHaveLength(5);
});

test("a collector that never answers holds up neither appends nor the stop", async () => {
  const collector = await startCollector({ mute: true });
  const env = { OTEL_EXPORTER_OTLP_ENDPOINT: collector.url, OTEL_BSP_SCHEDULE_DELAY: "1" };
  const server = await startServer({
    env: { ...env, OTEL_EXPORTER_OTLP_TIMEOUT: "600000", OTEL_BSP_EXPORT_TIMEOUT: "600000" },
  });
  const book = await bookOf(server);
  await book.append({ data: 0 });
  await until("an export", () => collector.requests.length > 0);
  for (let data = 1; data < 20; data++) await book.append({ data });
  expect(await server.stop()).toEqual({ code: 0, signal: null });
});

test("a listener for metrics needs a token", async () => {
  const args = ["storage", "--data", scratchDir(), "--nats", (await startCollector()).url.replace("http", "nats")];
  const { stderr } = await runCli([...args, "--metrics-port", "0"], { env: { WEFTLOG_ADMIN_TOKEN: "" } });
  expect(stderr).toContain("--metrics-port needs WEFTLOG_ADMIN_TOKEN");
});

test("OTLP has the series that /metrics has: past 2,000, and none that has gone", async () => {
  const collector = await startCollector();
  const script = join(import.meta.dirname, "changing-series.ts");
  const env = {
    OTEL_EXPORTER_OTLP_METRICS_ENDPOINT: collector.url,
    OTEL_EXPORTER_OTLP_PROTOCOL: "http/json",
    OTEL_METRIC_EXPORT_INTERVAL: "500",
  };
  await succeed(process.execPath, ["--import", "tsx", script], { env });
  const [first, last] = [0, -1].map((at) => {
    const [{ scopeMetrics }] = JSON.parse(collector.requests.at(at).body.toString()).resourceMetrics;
    return Object.fromEntries(scopeMetrics[0].metrics.map((metric) => [metric.name, metric]));
  });
  const labels = ({ dataPoints }) => dataPoints.map(({ attributes }) => attributes[0].value.stringValue);
  expect([labels(first.servers.gauge), labels(last.servers.gauge)]).toEqual([["down"], ["up"]]);
  expect(labels(last.appends.sum)).toEqual(range(2500).map((n) => `t${n}`));
  expect(last.appends.sum).toMatchObject({ isMonotonic: true, aggregationTemporality: 2 });
  const [{ count, sum, bucketCounts, explicitBounds }] = last.took.histogram.dataPoints;
  expect([count, sum, bucketCounts[explicitBounds.indexOf(0.25)], bucketCounts.at(-1)]).toEqual([2, 64.25, 1, 1]);
});

test("OTEL values that are not understood are each warned of once, and the defaults hold", async () => {
  const collector = await startCollector();
  const unknown = {
    OTEL_TRACES_EXPORTER: "console",
    OTEL_BSP_SCHEDULE_DELAY: "soon",
    OTEL_TRACES_SAMPLER: "trace_id_ratio",
  };
  const server = await startServer({ env: { ...unknown, OTEL_EXPORTER_OTLP_ENDPOINT: collector.url } });
  await (await bookOf(server)).append({ data: 1 });
  await server.stop();
  const warnings = server.output().match(/.*a telemetry setting is ignored.*/g);
  expect(warnings).toEqual(Object.keys(unknown).map((variable) => expect.stringContaining(variable)));
  expect(collector.requests.map(({ path }) => path)).toContain("/v1/traces");
});
