import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { connect } from "../../packages/sdk/index.ts";
import { ROOT } from "../../testbed/checkout.ts";
import { Child, succeed } from "../../testbed/child.ts";
import { defer } from "../../testbed/cleanup.ts";
import { runCli, startCli } from "../../testbed/cli.ts";
import { startCollector } from "../../testbed/collector.ts";
import { freePort } from "../../testbed/ports.ts";
import { programPath } from "../../testbed/programs.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { fill, newBook, NOISES, trickle } from "./neighbours.ts";

const RULES = join(ROOT, "examples/prometheus");
/** Legal in a name, and special to terminals, labels or pages. */
const ODD = 'lo"ud\\ \u202e<b>';

let server, admin, quiet, archive, query, collector;

beforeAll(async () => {
  collector = await startCollector();
  const env = {
    OTEL_EXPORTER_OTLP_ENDPOINT: collector.url,
    OTEL_EXPORTER_OTLP_PROTOCOL: "http/json",
    OTEL_TRACES_SAMPLER: "parentbased_always_off",
    OTEL_BSP_SCHEDULE_DELAY: "50",
  };
  server = await startServer({ args: ["--cache-mb", "1"], env });
  admin = await client(server.token);
  // Now, because it takes five seconds to begin scraping.
  query = await startPrometheus();
  archive = await newBook(admin, "scan");
  await fill(archive, 6);
  quiet = await Promise.all(Array.from({ length: 49 }, (_, index) => newBook(admin, `quiet-${index}`)));
});

async function client(token) {
  const made = await connect({ url: server.url, token });
  defer(() => made.close());
  return made;
}

const get = (path, token = server.token) => fetch(server.url + path, { headers: { authorization: `Bearer ${token}` } });
const pairs = async () => (await (await get("/v1/interference")).json()).pairs;

/** Runs the noise beside the quiet tenants, until several of them have been slowed by anyone at all. */
async function disturb(noise, book) {
  const loads = [trickle(quiet), await noise(book)];
  await until("tenants are slowed", async () => loads[0].turns() > 50 && (await pairs()).length >= 10);
  return () => Promise.all(loads.map(({ stop }) => stop()));
}

test("a calm run blames nobody, and shows each tenant's activity", async () => {
  const load = trickle(quiet);
  await until("each has appended often", () => load.turns() > 200);
  await load.stop();
  expect(await admin.interference()).toEqual({ pairs: [] });
  await quiet[0].append({ data: 1 });
  await quiet[0].readNext({});
  const row = (await admin.activity()).tenants.find(({ tenant }) => tenant === "quiet-0");
  expect(row).toMatchObject({ waitedSeconds: 0, throttledSeconds: 0 });
  expect(Math.min(row.appendRecordsPerSecond, row.readBytesPerSecond, row.appendP50Ms)).toBeGreaterThan(0);
});

test.each(["scan", "flood", "large"])("among 50 tenants the culprit is ranked first: %s", async (name) => {
  const stop = await disturb(NOISES[name], name === "scan" ? archive : await newBook(admin, name));
  await stop();
  const found = await pairs();
  expect(found[0]).toMatchObject({ victim: expect.stringMatching(/^quiet-/), culprit: name });
  expect(found.filter(({ victim }) => victim === name)).toEqual([]);
  expect(found).toEqual(found.toSorted((a, b) => b.seconds - a.seconds));
  await admin.tenant(name).delete();
  expect(JSON.stringify([await pairs(), await admin.activity()])).not.toContain(`"${name}"`);
});

test("a read's span shows its fetch and whom it waited behind, and its reply does not", async () => {
  const noisy = await newBook(admin, "noisy-reader");
  const cold = await newBook(admin, "cold");
  // This is too large to be cached as it is written, and each read below asks for another of its records.
  let { first: after } = await cold.append(Array(2000).fill({ data: new Uint8Array(100) }));
  await fill(noisy, 4);
  const { stop } = await NOISES.scan(noisy);
  const traceId = "3".repeat(32);
  const headers = { authorization: `Bearer ${server.token}`, traceparent: `00-${traceId}-${"2".repeat(16)}-01` };
  const ofTrace = () => collector.spans.filter((span) => span.traceId === traceId);
  const read = await until("a read that waited", async () => {
    const reply = await fetch(`${server.url}/v1/tenants/cold/books/events/records?limit=1&after=${after++}`, {
      headers,
    });
    expect(JSON.stringify([...reply.headers, await reply.text()])).not.toContain("noisy");
    return ofTrace().find(
      ({ attributes }) => attributes["weftlog.culprit"] === "noisy-reader" && attributes["weftlog.read.fetch.ms"],
    );
  });
  await stop();
  expect(read).toMatchObject({ name: "read", attributes: { "weftlog.tenant": "cold" } });
  const fetched = ofTrace().find(({ name, parentSpanId }) => name === "fetch" && parentSpanId === read.spanId);
  expect(fetched.attributes).toHaveProperty(["weftlog.shard"]);
  await Promise.all([noisy, cold].map(({ tenant }) => tenant.delete()));
});

test("Prometheus, a span and `top` name the culprit to the admin, and nothing names it to its victim", async () => {
  const stop = await disturb(NOISES.flood, await newBook(admin, ODD));
  // `irate` takes the last two scrapes, which leaves out the culprits of earlier tests.
  const worst = "topk(1, sum by (culprit) (irate(weftlog_interference_seconds_total[1m])) > 0)";
  await until("Prometheus names the culprit", async () => (await query(worst))?.[0].metric.culprit === ODD);
  expect(await query('weftlog_interference_seconds_total{culprit=~"quiet-.*"} > 0.1')).toBeUndefined();
  const { attributes } = await until("a span has a culprit", async () => {
    expect(await tracedAppend("quiet-0")).not.toContain("<b>");
    return collector.spans.find((span) => span.name === "append" && "weftlog.culprit" in span.attributes);
  });
  expect(attributes).toMatchObject({ "weftlog.tenant": "quiet-0", "weftlog.culprit": ODD });
  expect(attributes["weftlog.wait.window.ms"] ?? attributes["weftlog.wait.cpu.ms"]).toBeGreaterThan(0);
  await stop();

  const { victim } = (await pairs())[0];
  const { token } = await admin.tenant(victim).tokens.create();
  const env = { WEFTLOG_URL: server.url, WEFTLOG_TOKEN: server.token };
  const live = startCli(["top"], { env });
  await live.printed(/Who slowed whom[^]*Who slowed whom/);
  live.process.kill("SIGINT");
  expect(await live.exited).toEqual({ code: 0, signal: null });
  expect(live.stdout).toMatch(/^quiet-\d+ +lo"ud\\ \\u202e<b> +(window|cpu) +\d+\.\d{3}$/m);
  expect(live.stdout).not.toContain("\u202e");
  const json = JSON.parse((await runCli(["top", "--once", "--json"], { env })).stdout);
  expect(json.pairs[0].culprit).toBe(ODD);

  const append = () => admin.tenant(victim).book("events").append({ data: 1 });
  const own = await until("the victim sees itself", async () => {
    await append();
    const { stdout } = await runCli(["top", "--once", "--json"], { env: { ...env, WEFTLOG_TOKEN: token } });
    return stdout.includes(victim) && JSON.parse(stdout);
  });
  expect(own).toEqual({ seconds: expect.any(Number), tenants: [expect.objectContaining({ tenant: victim })] });
  const statuses = [get("/v1/interference", token), get("/metrics", token), get("/v1/activity", `${token}0`)];
  expect((await Promise.all(statuses)).map(({ status }) => status)).toEqual([403, 403, 401]);
});

test("promtool accepts the alert rules, and they pass their tests", async () => {
  const promtool = (...args) => succeed(programPath("promtool"), args, { cwd: RULES });
  expect(await promtool("check", "rules", "alerts.yml")).toContain("SUCCESS");
  expect(await promtool("test", "rules", join(import.meta.dirname, "alerts.test.yml"))).toContain("SUCCESS");
});

/** Gives all that the tenant is told. */
async function tracedAppend(tenant) {
  const traceparent = `00-${"1".repeat(32)}-${"2".repeat(16)}-01`;
  const reply = await fetch(`${server.url}/v1/tenants/${tenant}/books/events/records`, {
    method: "POST",
    headers: { authorization: `Bearer ${server.token}`, "content-type": "application/json", traceparent },
    body: JSON.stringify({ records: [{ data: 1 }] }),
  });
  expect(reply.status).toBe(200);
  return JSON.stringify([...reply.headers, await reply.text()]);
}

/** Gives the way to ask it. A query gives `undefined` while it has no result. */
async function startPrometheus() {
  const [folder, address] = [scratchDir(), `127.0.0.1:${await freePort()}`];
  const job = {
    job_name: "weftlog",
    authorization: { credentials: server.token },
    static_configs: [{ targets: [`127.0.0.1:${server.port}`] }],
  };
  const config = { global: { scrape_interval: "1s" }, rule_files: [join(RULES, "alerts.yml")], scrape_configs: [job] };
  writeFileSync(join(folder, "prometheus.yml"), JSON.stringify(config));
  const prometheus = new Child(programPath("prometheus"), [
    `--config.file=${join(folder, "prometheus.yml")}`,
    `--storage.tsdb.path=${join(folder, "data")}`,
    `--web.listen-address=${address}`,
  ]);
  await prometheus.printed(/Server is ready to receive web requests/);
  return async (query) => {
    const { data } = await (await fetch(`http://${address}/api/v1/query?${new URLSearchParams({ query })}`)).json();
    return data.result.length > 0 ? data.result : undefined;
  };
}
