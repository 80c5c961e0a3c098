import type { Tenant } from "weftlog";
import { open } from "weftlog/embedded";
import { cleanUp, defer } from "../../testbed/cleanup.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { turns, withinTarget } from "../harness/contest.ts";
import { inLanes, median, quantile } from "../harness/measure.ts";
import { chosenCases, joinReports, progress, type Report, type Settings, type Target } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { startJetStream, STREAM } from "../systems/jetstream.ts";
import { startRedis } from "../systems/redis.ts";
import { connectTo, startTenant } from "../systems/weftlog.ts";
import { RawLog } from "../workloads/appends/lmdb.ts";
import { type Drain, Pool } from "../workloads/appends/pool.ts";
import { drainOf as drainOfRedis, entriesOf, KEY } from "../workloads/appends/redis.ts";
import { offer, type Timings } from "../workloads/appends/steady.ts";
import { drainOf, newBook } from "../workloads/appends/weftlog.ts";

export const summary: string = "the latency of a 128 B append at fixed rates, against Redis, JetStream and raw LMDB";

const FULL = { warmUp: 4000, runMs: 1200, repeats: 5 };
const QUICK = { warmUp: 20, runMs: 40, repeats: 1 };

/** So low that an append is nearly always alone. */
const LOW_RATE = 250;
const HIGH_RATE = 5000;

const RECORD_BYTES = 128;
const pool = new Pool(RECORD_BYTES);

interface Sender {
  system: string;
  send(nth: number): Promise<unknown>;
  drain: Drain;
}

/** The medians of all of each sender's latencies. */
type Judge = (p50: (sender: Sender) => number) => Target[];

export async function run(settings: Settings): Promise<Report> {
  const reports: Report[] = [];
  for (const measure of chosenCases({ lone, embedded, loaded }, settings)) {
    reports.push(await measure(settings));
    await cleanUp();
  }
  return joinReports(reports);
}

async function lone({ disk, quick }: Settings): Promise<Report> {
  const server = await startServer({ data: scratchDir(disk) });
  const tenant = (await connectTo(server)).tenant("bench");
  await tenant.create();
  const ours = await appender("Weftlog", tenant);
  const delivery = await deliverer(tenant, (await connectTo(server)).tenant("bench"));
  const peers = await startPeers(disk);
  return time("Over the network", [ours, delivery, ...peers], LOW_RATE, quick, (p50) => [
    withinTarget("a lone append, p50: within 2x Redis", p50(ours) / p50(peers[0]!), 2),
    withinTarget("append to subscriber, p50: within 1.25x a lone append", p50(delivery) / p50(ours), 1.25),
  ]);
}

async function embedded({ disk, quick }: Settings): Promise<Report> {
  const client = await open({ data: scratchDir(disk) });
  defer(() => client.close());
  await client.tenant("bench").create();
  const ours = await appender("Weftlog, embedded", client.tenant("bench"));
  const log = new RawLog(scratchDir(disk));
  const drain: Drain = (take) => log.drain(RECORD_BYTES, take);
  const raw: Sender[] = [
    { system: "raw LMDB, on its thread", send: (nth) => log.append(pool.at(nth)), drain },
    { system: "raw LMDB, blocking", send: async (nth) => log.appendBlocking(pool.at(nth)), drain },
  ];
  return time("In one process", [ours, ...raw], LOW_RATE, quick, (p50) =>
    raw.map((limit) => withinTarget(`embedded, p50: within 1.3x ${limit.system}`, p50(ours) / p50(limit), 1.3)),
  );
}

async function loaded({ disk, quick }: Settings): Promise<Report> {
  const ours = await appender("Weftlog", await startTenant(scratchDir(disk)));
  return time("Over the network", [ours, ...(await startPeers(disk))], HIGH_RATE, quick, () => []);
}

async function time(place: string, senders: Sender[], rate: number, quick: boolean, judge: Judge): Promise<Report> {
  const plan = quick ? QUICK : FULL;
  const count = (rate * plan.runMs) / 1000;
  const runs = new Map(senders.map((sender) => [sender, [] as Timings[]]));
  for (const sender of senders) await warmUp(sender, plan.warmUp);
  for (const sender of turns(senders, plan.repeats)) {
    const timings = await offer(count, rate, (nth) => sender.send(nth));
    await pool.verify(count, sender.drain);
    runs.get(sender)!.push(timings);
    progress(`${sender.system}, ${rate}/s: p50 ${formatCell(median(timings.latenciesMs))} ms`);
  }
  const all = (sender: Sender, field: keyof Timings): number[] => runs.get(sender)!.flatMap((each) => each[field]);
  const dots = senders.map((sender) => ({ name: sender.system, values: percentiles(all(sender, "latenciesMs")) }));
  const rows = senders.map((sender, at) => {
    const medians = runs.get(sender)!.map(({ latenciesMs }) => median(latenciesMs));
    return {
      system: sender.system,
      ...dots[at]!.values,
      "p50 of the runs": `${formatCell(Math.min(...medians))} to ${formatCell(Math.max(...medians))}`,
      "sent late, p50": median(all(sender, "latenessMs")),
    };
  });
  const title = `${place}, ${formatCell(rate)} a second`;
  return {
    tables: { [`${title}: ms`]: rows },
    targets: judge((sender) => median(all(sender, "latenciesMs"))),
    plot: [{ title, unit: "ms", dots }],
  };
}

function percentiles(ms: number[]): Record<string, number> {
  return { p50: median(ms), p99: quantile(ms, 0.99), "p99.9": quantile(ms, 0.999) };
}

/** Two at a time, so that the code that runs once for each commit is warmed as well. */
async function warmUp(sender: Sender, count: number): Promise<void> {
  await inLanes(
    2,
    (nth) => nth < count,
    (nth) => sender.send(nth),
  );
  await pool.verify(count, sender.drain);
}

async function appender(system: string, tenant: Tenant): Promise<Sender> {
  const book = await newBook(tenant);
  return { system, send: (nth) => book.append({ data: pool.at(nth) }), drain: drainOf(book) };
}

/** An operation ends when a subscriber on another connection has the record. What it was given is what is checked. */
async function deliverer(writer: Tenant, reader: Tenant): Promise<Sender> {
  const book = await newBook(writer);
  const stop = new AbortController();
  const records = reader.book<Uint8Array>(book.name).read({ follow: true, signal: stop.signal });
  const subscription = records[Symbol.asyncIterator]();
  defer(() => stop.abort());
  const delivered: Uint8Array[] = [];
  const appends: Promise<unknown>[] = [];
  return {
    system: "Weftlog, to a subscriber",
    send(nth) {
      appends.push(book.append({ data: pool.at(nth) }));
      return subscription.next().then(({ value }) => delivered.push(value!.data));
    },
    async drain(take) {
      await Promise.all(appends.splice(0));
      for (const data of delivered.splice(0)) take(data);
    },
  };
}

/** Redis comes first. */
async function startPeers(disk: string): Promise<Sender[]> {
  const server = await startRedis(scratchDir(disk));
  const redis = server.connect();
  const entries = entriesOf(pool);
  const send = (nth: number): Promise<unknown> => redis.xadd(KEY, "*", ...entries.fields(nth));
  const peers: Sender[] = [{ system: `Redis ${server.version}`, send, drain: drainOfRedis(redis) }];
  for (const sync of ["lazy", "always"] as const) {
    const stream = await startJetStream({ disk, sync, replicas: 1 });
    peers.push({
      system: stream.system,
      send: (nth) => stream.client.publish(STREAM, pool.at(nth)),
      drain: (take) => stream.drain(take),
    });
  }
  return peers;
}
