import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parseEnv } from "node:util";
import { trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { BasicTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-base";
import { firstValueFrom } from "rxjs";
import { expect, test } from "vitest";
import type { ClusterProcess } from "../../apps/cli/cluster/local-cluster.ts";
import { connect } from "../../packages/sdk/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { startCli } from "../../testbed/cli.ts";
import { type ReceivedSpan, startCollector } from "../../testbed/collector.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { LISTENING } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { words } from "../cli/user.ts";
import { scrape } from "../telemetry/scrape.ts";

const TOKEN = "the-admin-token-of-this-test";

test("one trace crosses a cluster's processes, its consumer links to it, and every role has metrics", async () => {
  const collector = await startCollector();
  const data = scratchDir();
  const env = {
    WEFTLOG_ADMIN_TOKEN: TOKEN,
    OTEL_EXPORTER_OTLP_ENDPOINT: collector.url,
    OTEL_EXPORTER_OTLP_PROTOCOL: "http/json",
    // So that only the stop sends them.
    OTEL_BSP_SCHEDULE_DELAY: "600000",
  };
  const flags = words("--port 0 --gateways 1 --shards 1 --spares 0 --policy replace --detect-ms 10000");
  const cluster = startCli(["cluster", "--data", data, ...flags], { env });
  const [, url] = await cluster.printed(LISTENING);
  const exporter = new OTLPTraceExporter({ url: `${collector.url}/v1/traces` });
  const provider = new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] });
  trace.setGlobalTracerProvider(provider);
  defer(() => provider.shutdown());

  const client = await connect({ url: url!, token: TOKEN });
  const orders = client.tenant("acme").book("orders");
  await orders.tenant.create();
  await orders.create();
  await orders.append({ data: "opens a segment" });
  const { first } = await orders.append({ data: "traced" });
  await firstValueFrom(orders.consume({ after: first - 1 }, () => {}));
  await client.close();

  const natsEnv = parseEnv(readFileSync(join(data, "nats.env"), "utf8"));
  const forwarder = startCli(["gateway", "--data", scratchDir(), ...words("--port 0 --name front --logs another")], {
    env: { ...env, ...natsEnv },
  });
  const [, frontUrl] = await forwarder.printed(LISTENING);
  const readTrace = "4".repeat(32);
  const headers = { authorization: `Bearer ${TOKEN}`, traceparent: `00-${readTrace}-${"2".repeat(16)}-01` };
  for (const path of ["records", "tail"]) {
    await until(path, async () => (await fetch(`${frontUrl}/v1/tenants/acme/books/orders/${path}`, { headers })).ok);
  }

  const { processes } = JSON.parse(readFileSync(join(data, "cluster.json"), "utf8")) as { processes: ClusterProcess[] };
  const scraped = async (role: string) => {
    const urls = processes.filter((each) => each.role === role).map(({ metrics }) => metrics!);
    for (const each of urls) expect((await fetch(each, { headers: { authorization: "Bearer x" } })).status).toBe(401);
    return (await Promise.all(urls.map((each) => scrape(each, TOKEN)))).join("");
  };
  expect(await scraped("gateway")).toContain('weftlog_append_records_total{tenant="acme"} 2\n');
  expect((await scraped("storage")).match(/^weftlog_storage_written_bytes_total\{log="main"\} [1-9]/gm)).toHaveLength(
    2,
  );
  const orderers = await scraped("orderer");
  expect(orderers.match(/(?<=^weftlog_orderer_leads.* )\d/gm)?.toSorted()).toEqual(["0", "1"]);
  expect(orderers).toContain('weftlog_servers{log="main",role="storage",state="up"} 2\n');

  forwarder.destroy();
  cluster.process.kill("SIGTERM");
  expect((await cluster.exited).code).toBe(0);
  const { spans, metrics } = collector;
  const ofRecord = (name: string) =>
    spans.find((span) => span.name === name && span.attributes["messaging.message.id"] === String(first));
  const sent = await until("the SDK's span", () => ofRecord("append orders"));
  const tree = (parent: ReceivedSpan, depth = 0): string[] =>
    spans
      .filter(({ traceId, parentSpanId }) => traceId === sent.traceId && parentSpanId === parent.spanId)
      .map((span) => [
        `${"  ".repeat(depth)}${span.name} in ${String(span.resource["service.name"])}`,
        ...tree(span, depth + 1),
      ])
      .toSorted((a, b) => a[0]!.localeCompare(b[0]!))
      .flat();
  expect(tree(sent)).toEqual([
    "append in weftlog-gateway",
    "  cut in weftlog-orderer",
    "  index in weftlog-gateway",
    "  queue in weftlog-gateway",
    "  store in weftlog-storage",
    "  store in weftlog-storage",
  ]);
  const forwarded = spans.filter(({ traceId, name }) => traceId === readTrace && name !== "turn");
  expect(
    new Set(forwarded.map(({ name, resource }) => `${name} in ${String(resource["service.instance.id"])}`)),
  ).toEqual(new Set(["read in gateway-1", "book.tail in gateway-1", "barrier in gateway-1"]));
  const processed = await until("the consumer's span", () => ofRecord("process orders"));
  expect(processed.links).toMatchObject([{ traceId: sent.traceId, spanId: sent.spanId }]);
  const sendersOf = (name: string) =>
    metrics.filter((each) => each.name === name).map(({ resource }) => resource["service.instance.id"]);
  expect(new Set(sendersOf("weftlog.append.duration"))).toEqual(new Set(["gateway-1"]));
  expect(new Set(sendersOf("weftlog.storage.written"))).toEqual(new Set(["storage-1", "storage-2"]));
  expect(new Set(sendersOf("weftlog.orderer.leads"))).toEqual(new Set(["orderer-1", "orderer-2"]));
});
