import type { Client } from "weftlog";
import { type Cluster, startCluster } from "../../testbed/cluster.ts";
import { type Entrant, expectEqual, loneReportOf, race, ratioTarget, reportOf } from "../harness/contest.ts";
import { provideProgram } from "../harness/provide.ts";
import { chosenCases, joinReports, type Report, type Settings } from "../harness/scenario.ts";
import { type JetStream, startJetStream } from "../systems/jetstream.ts";
import { connectTo } from "../systems/weftlog.ts";
import { type Batching, batching, publishing } from "../workloads/appends/jetstream.ts";
import { planOf, tried } from "../workloads/appends/load.ts";
import { Pool } from "../workloads/appends/pool.ts";
import {
  createTenants,
  jetStreamTenancy,
  type Tenancy,
  weftlogTenancy,
  withCallers,
  withOneCaller,
} from "../workloads/appends/tenants.ts";
import { weftlogEntrant } from "../workloads/appends/weftlog.ts";

export const summary: string = "appends to three synced copies, against JetStream with three replicas";

const TARGET_RATIO = 5;
const TENANTS = 100;
const CALLERS = 256;
/** V8 optimises a function after some thousands of calls, and most of a cluster's code runs once for each cut. */
const CLUSTER_WARM_UP = { callers: 8, ms: 25_000 };
const WARM_UP = { warmUpMs: 3000 };

const BATCHES: Batching[] = [
  ["fast", 4, 250],
  ["fast", 2, 4000],
  ["atomic", 4, 250],
  ["atomic", 4, 1000],
];

interface Ours {
  cluster: Cluster;
  client: Client;
  tenancy: Tenancy;
}

interface Stage extends Settings, Ours {
  always: JetStream;
}

export async function run(settings: Settings): Promise<Report> {
  const { disk } = settings;
  await provideProgram("nats-server");
  const [ours, always] = await Promise.all([
    start(settings, true),
    startJetStream({ disk, sync: "always", replicas: 3 }),
  ]);
  const reports: Report[] = [];
  for (const measure of chosenCases({ tenants, lone, metalog, single }, settings)) {
    reports.push(await measure({ ...settings, ...ours, always }));
    expectEqual("the number of live copies", (await ours.cluster.status())?.shards[0]?.liveCopies, 3);
  }
  return joinReports(reports);
}

async function start({ disk, quick }: Settings, syncAlways: boolean): Promise<Ours> {
  const cluster = await startCluster({ policy: "mask", copies: 3, disk, syncAlways });
  const client = await connectTo({ url: cluster.urls[0]!, token: cluster.token });
  const tenancy = weftlogTenancy(await createTenants(client, TENANTS));
  if (!quick) await withCallers("Weftlog", CLUSTER_WARM_UP.callers, tenancy).ways[0]!.run(CLUSTER_WARM_UP.ms);
  return { cluster, client, tenancy };
}

async function tenants({ tenancy, always, quick }: Stage): Promise<Report> {
  const theirs = withCallers(always.system, CALLERS, jetStreamTenancy(always, TENANTS));
  const standings = await race([withCallers("Weftlog", CALLERS, tenancy), theirs], planOf(quick, WARM_UP));
  const title = `${TENANTS} tenants, ${CALLERS} callers`;
  const target = ratioTarget(`${title}: 1.25x ${always.system}`, standings[0]!.median / standings[1]!.median, 1.25);
  return reportOf(title, "records a second", standings, [target]);
}

async function lone({ tenancy, always, quick }: Stage): Promise<Report> {
  const theirs = withOneCaller(always.system, jetStreamTenancy(always, TENANTS));
  const standings = await race([withOneCaller("Weftlog", tenancy), theirs], planOf(quick, WARM_UP));
  return loneReportOf(`${TENANTS} tenants, one append at a time`, standings, 2.5);
}

async function metalog(stage: Stage): Promise<Report> {
  const { tenancy, quick } = stage;
  const unsynced = await start(stage, false);
  const sides = Object.entries({ "Weftlog, synced metalog": tenancy, "Weftlog, unsynced metalog": unsynced.tenancy });
  const plan = planOf(quick, WARM_UP);
  const rates = await race(
    sides.map(([system, side]) => withCallers(system, CALLERS, side)),
    plan,
  );
  const latencies = await race(
    sides.map(([system, side]) => withOneCaller(system, side)),
    plan,
  );
  await unsynced.client.close();
  await Promise.all(unsynced.cluster.members.map((member) => member.kill()));
  return joinReports([
    reportOf(`The metalog's sync, ${CALLERS} callers`, "records a second", rates, []),
    loneReportOf("The metalog's sync, one append at a time", latencies),
  ]);
}

async function single({ client, always, disk, quick }: Stage): Promise<Report> {
  const pool = new Pool(128);
  const tenant = client.tenant("bench");
  await tenant.create();
  const entrants: Entrant[] = [await weftlogEntrant(tenant, pool, 1, tried([4096, 2048, 16_384, 32_768], quick))];
  for (const stream of [always, await startJetStream({ disk, sync: "lazy", replicas: 3 })]) {
    const publishes = tried([256, 1024, 4096], quick).map((lanes) => publishing(stream, pool, lanes));
    const batches = tried(BATCHES, quick).map((each) => batching(stream, pool, each));
    entrants.push({ system: `${stream.system}, publish`, ways: publishes });
    entrants.push({ system: `${stream.system}, batches`, ways: batches });
  }
  const standings = await race(entrants, planOf(quick));
  const targets = standings.slice(1, 3).map(({ system, median }) => {
    return ratioTarget(`one tenant, 128 B: ${TARGET_RATIO}x ${system}`, standings[0]!.median / median, TARGET_RATIO);
  });
  return reportOf("One tenant, 128 B", "records a second", standings, targets);
}
