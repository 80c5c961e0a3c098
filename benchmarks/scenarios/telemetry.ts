import { trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { BasicTracerProvider, BatchSpanProcessor, TraceIdRatioBasedSampler } from "@opentelemetry/sdk-trace-base";
import type { Book } from "weftlog";
import { defer } from "../../test/support/cleanup.ts";
import { startCollector } from "../../test/support/collector.ts";
import { scratchDir } from "../../test/support/scratch.ts";
import { type Server, startServer } from "../../test/support/server.ts";
import { inLanes, quantile } from "../measure.ts";
import { payload } from "../payload.ts";
import type { Report, Row, Settings } from "../scenario.ts";
import { connectTo } from "../weftlog.ts";

export const summary: string = "appends with metrics scraped and 1% of traces exported, against telemetry off";

const SAMPLED = 0.01;
const TARGET_COST = 0.05;
const SCRAPE_MS = 2000;
const IN_FLIGHT = 1024;
const FULL = { rounds: 20, runMs: 250, warmMs: 1000 };
const QUICK = { rounds: 1, runMs: 100, warmMs: 50 };
const CASES = [
  { traced: "server", records: 1 },
  { traced: "server and client", records: 100 },
  { traced: "server and client", records: 1 },
];
type Case = (typeof CASES)[number];

export async function run({ quick, disk }: Settings): Promise<Report> {
  const plan = quick ? QUICK : FULL;
  const collector = await startCollector();
  const env = {
    OTEL_EXPORTER_OTLP_ENDPOINT: collector.url,
    OTEL_TRACES_SAMPLER: "parentbased_traceidratio",
    OTEL_TRACES_SAMPLER_ARG: String(SAMPLED),
  };
  const watched = await startServer({ data: scratchDir(disk), env });
  const books = { on: await bookOf(watched), off: await bookOf(await startServer({ data: scratchDir(disk) })) };
  const exporter = new OTLPTraceExporter({ url: `${collector.url}/v1/traces` });
  const spanProcessors = [new BatchSpanProcessor(exporter)];
  const provider = new BasicTracerProvider({ sampler: new TraceIdRatioBasedSampler(SAMPLED), spanProcessors });
  defer(() => provider.shutdown());

  let scrapeAtMs = 0;

  async function measure(side: "on" | "off", { traced, records }: Case, ms: number): Promise<number> {
    if (side === "off") return rateOf(books.off, records, ms);
    if (traced !== "server") trace.setGlobalTracerProvider(provider);
    const isDue = performance.now() >= scrapeAtMs;
    if (isDue) scrapeAtMs = performance.now() + SCRAPE_MS;
    const [rate] = await Promise.all([rateOf(books.on, records, ms), isDue ? scrape(watched) : undefined]);
    trace.disable();
    return rate;
  }

  const rows: Row[] = [];
  const targets: Report["targets"] = [];
  for (const each of CASES) {
    for (const side of ["on", "off"] as const) await measure(side, each, plan.warmMs);
    const rates = { on: [] as number[], off: [] as number[] };
    for (let round = 0; round < plan.rounds; round++) {
      const order = round % 2 === 0 ? (["on", "off"] as const) : (["off", "on"] as const);
      for (const side of order) rates[side].push(await measure(side, each, plan.runMs));
    }
    const costs = rates.on.map((rate, round) => 1 - rate / rates.off[round]!);
    // Means, since a median would leave out the runs that had a scrape or an export.
    const [off, on] = [mean(rates.off), mean(rates.on)];
    const cost = percent(1 - on / off);
    const quartiles = `${percent(quantile(costs, 0.25))} to ${percent(quantile(costs, 0.75))}`;
    rows.push({ ...each, off, on, cost, quartiles });
    const goal = `under ${percent(TARGET_COST)} with the ${each.traced} traced, in appends of ${each.records}`;
    targets.push({ goal, measured: cost, met: 1 - on / off < TARGET_COST });
  }
  const exports = collector.requests.filter(({ body }) => body.includes("weftlog.segment")).length;
  if (exports === 0 && !quick) throw new Error("the server exported no spans");
  return { tables: { "Records a second": rows }, targets, details: { exports } };
}

async function bookOf(server: Server): Promise<Book> {
  const book = (await connectTo(server)).tenant("bench").book("events");
  await book.tenant.create();
  await book.create();
  return book;
}

async function rateOf(book: Book, size: number, ms: number): Promise<number> {
  const records = Array.from({ length: size }, (_, index) => ({ data: payload(index) }));
  const startMs = performance.now();
  const lanes = Math.ceil(IN_FLIGHT / size);
  const appends = await inLanes(
    lanes,
    () => performance.now() < startMs + ms,
    () => book.append(records),
  );
  return (appends * size * 1000) / (performance.now() - startMs);
}

async function scrape({ url, token }: Server): Promise<void> {
  const text = await (await fetch(`${url}/metrics`, { headers: { authorization: `Bearer ${token}` } })).text();
  if (!text.includes("weftlog_index_position")) throw new Error(`the scrape failed: ${text}`);
}

function mean(values: number[]): number {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}

function percent(fraction: number): string {
  return `${(100 * fraction).toFixed(1)}%`;
}
