import { startCluster } from "../../testbed/cluster.ts";
import { type Entrant, expectEqual, race, ratioTarget, reportOf } from "../harness/contest.ts";
import { provideProgram } from "../harness/provide.ts";
import type { Report, Settings } from "../harness/scenario.ts";
import { startJetStream } from "../systems/jetstream.ts";
import { connectTo } from "../systems/weftlog.ts";
import { type Batching, batching, publishing } from "../workloads/appends/jetstream.ts";
import { planOf, tried } from "../workloads/appends/load.ts";
import { Pool } from "../workloads/appends/pool.ts";
import { weftlogEntrant } from "../workloads/appends/weftlog.ts";

export const summary: string = "128 B appends to three synced copies, against JetStream with three replicas";

const TARGET_RATIO = 5;

const BATCHES: Batching[] = [
  ["fast", 4, 250],
  ["fast", 2, 4000],
  ["atomic", 4, 250],
  ["atomic", 4, 1000],
];

export async function run({ quick, disk }: Settings): Promise<Report> {
  const pool = new Pool(128);
  await provideProgram("nats-server");
  const cluster = await startCluster({ policy: "mask", copies: 3, disk });
  const tenant = (await connectTo({ url: cluster.urls[0]!, token: cluster.token })).tenant("bench");
  await tenant.create();
  const entrants: Entrant[] = [await weftlogEntrant(tenant, pool, 1, tried([4096, 2048, 16_384, 32_768], quick))];
  for (const sync of ["always", "lazy"] as const) {
    const stream = await startJetStream({ disk, sync, replicas: 3 });
    const publishes = tried([256, 1024, 4096], quick).map((lanes) => publishing(stream, pool, lanes));
    const batches = tried(BATCHES, quick).map((each) => batching(stream, pool, each));
    entrants.push({ system: `${stream.system}, publish`, ways: publishes });
    entrants.push({ system: `${stream.system}, batches`, ways: batches });
  }
  const standings = await race(entrants, planOf(quick));
  expectEqual("the number of live copies", (await cluster.status())?.shards[0]?.liveCopies, 3);
  const targets = standings.slice(1, 3).map(({ system, median }) => {
    return ratioTarget(`three copies: ${TARGET_RATIO}x ${system}`, standings[0]!.median / median, TARGET_RATIO);
  });
  return reportOf("128 B, three copies", "records a second", standings, targets);
}
