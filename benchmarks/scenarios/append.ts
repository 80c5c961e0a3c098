import type { Tenant } from "weftlog";
import { cleanUp } from "../../testbed/cleanup.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { type Entrant, race, ratioTarget, reportOf } from "../harness/contest.ts";
import { chosenCases, joinReports, type Report, type Settings } from "../harness/scenario.ts";
import { startJetStream } from "../systems/jetstream.ts";
import { type RedisServer, startRedis } from "../systems/redis.ts";
import { startTenant } from "../systems/weftlog.ts";
import { REDIS_EVENTS, weftlogEvents } from "../workloads/appends/events.ts";
import { type Batching, batching, publishing } from "../workloads/appends/jetstream.ts";
import { lmdbEntrant, RawLog } from "../workloads/appends/lmdb.ts";
import { planOf, tried } from "../workloads/appends/load.ts";
import { Pool } from "../workloads/appends/pool.ts";
import { entriesOf, ioredisEntrant, type Pipelining, redisBenchmarkEntrant } from "../workloads/appends/redis.ts";
import { weftlogEntrant } from "../workloads/appends/weftlog.ts";

export const summary: string = "appends a second, against Redis Streams, JetStream and raw LMDB";

interface Stage extends Settings {
  tenant: Tenant;
  redis: RedisServer;
}

interface Heat {
  title: string;
  ours: Entrant;
  /** `least` is the target for our rate over theirs. */
  theirs: (Entrant & { least?: number })[];
}

const BATCHES: Batching[] = [
  ["atomic", 4, 250],
  ["atomic", 4, 1000],
  ["fast", 4, 250],
  ["fast", 2, 4000],
];

const PIPELINING: Pipelining[] = [
  [8, 128],
  [50, 16],
  [50, 128],
  [4, 1024],
  [16, 1024],
];

export async function run(settings: Settings): Promise<Report> {
  const { disk, quick } = settings;
  const reports: Report[] = [];
  for (const prepare of chosenCases({ single, hundred, large, json }, settings)) {
    const [tenant, redis] = await Promise.all([startTenant(scratchDir(disk)), startRedis(scratchDir(disk))]);
    const { title, ours, theirs } = await prepare({ ...settings, tenant, redis });
    const standings = await race([ours, ...theirs], planOf(quick));
    const targets = theirs.flatMap(({ system, least }, at) => {
      const ratio = standings[0]!.median / standings[at + 1]!.median;
      return least === undefined ? [] : [ratioTarget(`${title}: ${least}x ${system}`, ratio, least)];
    });
    reports.push(reportOf(title, "records a second", standings, targets));
    await cleanUp();
  }
  return joinReports(reports);
}

async function single({ tenant, redis, disk, quick }: Stage): Promise<Heat> {
  const pool = new Pool(128);
  const lazy = await startJetStream({ disk, sync: "lazy", replicas: 1 });
  const always = await startJetStream({ disk, sync: "always", replicas: 1 });
  return {
    title: "128 B, one a call",
    ours: await weftlogEntrant(tenant, pool, 1, tried([4096, 1024, 2048, 8192, 16_384], quick)),
    theirs: [
      { ...ioredisEntrant(redis, entriesOf(pool), tried([1024, 256, 4096], quick)), least: 5 },
      {
        system: `${lazy.system}, publish`,
        ways: tried([256, 64, 1024, 4096], quick).map((lanes) => publishing(lazy, pool, lanes)),
        least: 10,
      },
      {
        system: `${lazy.system}, batches`,
        ways: tried(BATCHES, quick).map((each) => batching(lazy, pool, each)),
        least: 10,
      },
      {
        system: `${always.system}, publish`,
        ways: tried([64, 512], quick).map((lanes) => publishing(always, pool, lanes)),
      },
    ],
  };
}

async function hundred({ tenant, redis, disk, quick }: Stage): Promise<Heat> {
  const pool = new Pool(128);
  const always = await startJetStream({ disk, sync: "always", replicas: 1 });
  return {
    title: "128 B, 100 a call",
    ours: await weftlogEntrant(tenant, pool, 100, tried([64, 256, 1024], quick)),
    theirs: [
      { ...(await redisBenchmarkEntrant(redis, pool, tried(PIPELINING, quick))), least: 2.5 },
      {
        system: `${always.system}, batches`,
        ways: tried(BATCHES.slice(0, 3), quick).map((each) => batching(always, pool, each)),
      },
      lmdbEntrant(new RawLog(scratchDir(disk)), pool, tried([1, 4, 16], quick)),
    ],
  };
}

async function large({ tenant, redis, disk, quick }: Stage): Promise<Heat> {
  const pool = new Pool(4096);
  const streams: Entrant[] = [];
  for (const sync of ["lazy", "always"] as const) {
    const stream = await startJetStream({ disk, sync, replicas: 1 });
    const ways = [batching(stream, pool, ["fast", 4, 250]), publishing(stream, pool, 256)];
    ways.push(...BATCHES.slice(0, 2).map((each) => batching(stream, pool, each)));
    streams.push({ system: stream.system, ways: tried(ways, quick) });
  }
  const pipelining: Pipelining[] = [[16, 16], [50, 4], ...PIPELINING.slice(0, 3)];
  return {
    title: "4 KB, one a call",
    ours: await weftlogEntrant(tenant, pool, 1, tried([1024, 256, 2048, 4096], quick)),
    theirs: [
      { ...ioredisEntrant(redis, entriesOf(pool), tried([256, 64, 1024], quick)), least: 4 },
      { ...(await redisBenchmarkEntrant(redis, pool, tried(pipelining, quick))), least: 1 },
      ...streams,
      lmdbEntrant(new RawLog(scratchDir(disk)), pool, tried([1, 4, 16], quick)),
    ],
  };
}

async function json({ tenant, redis, quick }: Stage): Promise<Heat> {
  return {
    title: "JSON with a key and two tags",
    ours: await weftlogEvents(tenant, tried([4096, 1024, 16_384], quick)),
    theirs: [ioredisEntrant(redis, REDIS_EVENTS, tried([1024, 256, 4096], quick))],
  };
}
