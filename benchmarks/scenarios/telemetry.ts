import { join } from "node:path";
import { cleanUp, cleanupMark } from "../../testbed/cleanup.ts";
import { startCollector } from "../../testbed/collector.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { type Server, startServer } from "../../testbed/server.ts";
import { progress, type Report, type Row, type Settings } from "../harness/scenario.ts";
import { startWorker, type WorkerProcess } from "../harness/worker-process.ts";
import type { ClientSettings, Turn } from "../workloads/appends/traced-client.ts";

export const summary: string = "appends with metrics scraped and 1% of traces exported, against telemetry off";

const SAMPLED = 0.01;
/** A client pays for asking OpenTelemetry's public API for the active context on each append. */
const TARGET_COST = 0.1;
/** Three times as often as is usual, and under load each time. */
const SCRAPE_MS = 5000;
/** Two processes of the same settings differ by about as much as the target, so the cost is a mean over fresh pairs. */
const FULL = { pairs: 24, rounds: 24, runMs: 200, warmRounds: 20 };
const QUICK = { pairs: 1, rounds: 2, runMs: 100, warmRounds: 1 };
const CASES = [
  { client: "no telemetry", records: 1 },
  { client: "traces", records: 1 },
  { client: "traces", records: 100 },
  { client: "traces and metrics", records: 1 },
] as const;
/** Each with a text that shows it in an export. A cost measured without one of them would be too low. */
const EXPORTED = {
  "the server's spans": "weftlog.segment",
  "the server's metrics": "weftlog.index.position",
  "the client's spans": "messaging.batch.message_count",
  "the client's metrics": "messaging.client.sent.messages",
};

type Rates = Record<"on" | "off", number>;
type Client = WorkerProcess<Turn, number>;

interface Setup {
  plan: typeof FULL;
  disk: string;
  collectorUrl: string;
}

export async function run({ quick, disk }: Settings): Promise<Report> {
  const plan = quick ? QUICK : FULL;
  const collector = await startCollector();
  const pairs: Rates[][] = [];
  while (pairs.length < plan.pairs) {
    const mark = cleanupMark();
    pairs.push(await measurePair({ plan, disk, collectorUrl: collector.url }));
    // Each pair writes gigabytes.
    await cleanUp(mark);
    progress(`pair ${pairs.length}: ${pairs.at(-1)!.map(costOf).map(percent).join(", ")}`);
  }
  const rows: Row[] = [];
  const targets: Report["targets"] = [];
  for (const [at, each] of CASES.entries()) {
    const rates = pairs.map((pair) => pair[at]!);
    const [off, on] = [mean(rates.map((pair) => pair.off)), mean(rates.map((pair) => pair.on))];
    const cost = costOf({ on, off });
    rows.push({ ...each, off, on, cost: percent(cost), "standard error": percent(standardError(rates.map(costOf))) });
    const goal = `under ${percent(TARGET_COST)} with ${each.client} in the client, in appends of ${each.records}`;
    targets.push({ goal, measured: percent(cost), met: cost < TARGET_COST });
  }
  const exports: Record<string, number> = {};
  for (const [what, sign] of Object.entries(EXPORTED)) {
    exports[what] = collector.requests.filter(({ body }) => body.includes(sign)).length;
    if (exports[what] === 0 && !quick) throw new Error(`the collector got none of ${what}`);
  }
  return { tables: { "Records a second": rows }, targets, details: { exports, pairs } };
}

/** The rates of two new servers, for each case. */
async function measurePair({ plan, disk, collectorUrl }: Setup): Promise<Rates[]> {
  const env = {
    OTEL_EXPORTER_OTLP_ENDPOINT: collectorUrl,
    OTEL_TRACES_SAMPLER: "parentbased_traceidratio",
    OTEL_TRACES_SAMPLER_ARG: String(SAMPLED),
    OTEL_METRIC_EXPORT_INTERVAL: String(SCRAPE_MS),
  };
  const servers = await Promise.all([env, {}].map((each) => startServer({ data: scratchDir(disk), env: each })));
  const [watched, plain] = servers as [Server, Server];
  // Each client has a counterpart that has run for as long, since a process keeps getting faster for seconds.
  const clients = CASES.map(({ client, records }) => ({
    on: startClient(watched, {
      records,
      tracing: client === "no telemetry" ? undefined : { collectorUrl, sampled: SAMPLED },
      metering: client === "traces and metrics" ? { collectorUrl, everyMs: SCRAPE_MS } : undefined,
    }),
    off: startClient(plain, { records }),
  }));
  let scrapeAtMs = 0;

  async function measure(client: Client, side: keyof Rates, ms: number): Promise<number> {
    const isDue = side === "on" && performance.now() >= scrapeAtMs;
    if (isDue) scrapeAtMs = performance.now() + SCRAPE_MS;
    client.send({ ms });
    return (await Promise.all([client.next(), isDue ? scrape(watched) : undefined]))[0];
  }

  /** Means, since a median would leave out the runs that had a scrape or an export. */
  async function takeTurns(pair: Record<keyof Rates, Client>, rounds: number): Promise<Rates> {
    const rates = { on: 0, off: 0 };
    for (let round = 0; round < rounds; round++) {
      const order = round % 2 === 0 ? (["on", "off"] as const) : (["off", "on"] as const);
      for (const side of order) rates[side] += (await measure(pair[side], side, plan.runMs)) / rounds;
    }
    return rates;
  }

  // All cases warm up first: a server that is seconds old spends a fifth of its time compiling, which it does only once.
  for (const pair of clients) await takeTurns(pair, plan.warmRounds);
  const found: Rates[] = [];
  for (const pair of clients) found.push(await takeTurns(pair, plan.rounds));
  await Promise.all(clients.flatMap(({ on, off }) => [on.stop(), off.stop()]));
  await Promise.all(servers.map((server) => server.stop()));
  return found;
}

function costOf({ on, off }: Rates): number {
  return 1 - on / off;
}

function startClient({ url, token }: Server, load: Omit<ClientSettings, "url" | "token">): Client {
  const settings: ClientSettings = { url, token, ...load };
  return startWorker(join(import.meta.dirname, "../workloads/appends/traced-client.ts"), [JSON.stringify(settings)]);
}

async function scrape({ url, token }: Server): Promise<void> {
  const text = await (await fetch(`${url}/metrics`, { headers: { authorization: `Bearer ${token}` } })).text();
  if (!text.includes("weftlog_index_position")) throw new Error(`the scrape failed: ${text}`);
}

function mean(values: number[]): number {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}

function standardError(values: number[]): number {
  const middle = mean(values);
  return Math.sqrt(mean(values.map((value) => (value - middle) ** 2)) / (values.length - 1));
}

function percent(fraction: number): string {
  return `${(100 * fraction).toFixed(1)}%`;
}
