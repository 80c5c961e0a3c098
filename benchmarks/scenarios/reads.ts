import type { Redis } from "ioredis";
import { cleanUp } from "../../testbed/cleanup.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { ratioTarget, withinTarget } from "../harness/contest.ts";
import { elapsedSeconds } from "../harness/measure.ts";
import { chosenCases, joinReports, type Report, type Settings } from "../harness/scenario.ts";
import { startRedis } from "../systems/redis.ts";
import { startTenant } from "../systems/weftlog.ts";
import { measureCluster } from "../workloads/reads/cluster-reads.ts";
import {
  type Bytes,
  compareLone,
  compareScans,
  fill,
  readOne,
  scanPages,
  scanRecords,
} from "../workloads/reads/reading.ts";
import { fillStream, readEntry, scanStream } from "../workloads/reads/redis-reads.ts";
import { measureSubscribers } from "../workloads/reads/subscribers.ts";

export const summary: string =
  "backlogs and single reads against Redis XRANGE, many subscribers, and reads in a cluster";

const BACKLOG_RATIO = 4;
const LONE_RATIO = 2;
/** The backlog is twice the record cache. */
const FULL = { backlog: 1_000_000, counts: [100, 300, 1000, 3000, 10_000], calls: 5000, coldCalls: 500, repeats: 5 };
const QUICK = { backlog: 10_000, counts: [1000], calls: 100, coldCalls: 20, repeats: 1 };
const CACHED_RECORDS = 1000;
/** A prime near the golden section of the backlog, so that no read is near a recent one. */
const STRIDE = 618_031;

const CASES: Record<string, (settings: Settings) => Promise<Report>> = {
  backlog: measureBacklog,
  cached: measureCached,
  subscribers: measureSubscribers,
  cluster: measureCluster,
};

export async function run(settings: Settings): Promise<Report> {
  const reports: Report[] = [];
  for (const measure of chosenCases(CASES, settings)) {
    reports.push(await measure(settings));
    await cleanUp();
  }
  return joinReports(reports);
}

async function startSides(disk: string, count: number): Promise<{ book: Bytes; seqs: number[]; redis: Redis }> {
  const book: Bytes = (await startTenant(scratchDir(disk))).book("book");
  const redis = (await startRedis(scratchDir(disk))).connect();
  await book.create();
  const seqs = await fill(book, count, 100);
  await fillStream(redis, "stream", count);
  return { book, seqs, redis };
}

async function measureBacklog({ quick, disk }: Settings): Promise<Report> {
  const { backlog, counts, coldCalls, repeats } = quick ? QUICK : FULL;
  const { book, seqs, redis } = await startSides(disk, backlog);
  const count = await bestCount(redis, counts, backlog / 10);
  const scans = {
    "book.read()": () => scanRecords(book, backlog),
    "book.pages()": () => scanPages(book, backlog),
    [`Redis XRANGE, COUNT ${count}`]: () => scanStream(redis, "stream", backlog, count),
  };
  const rows = await compareScans(scans, backlog, repeats);
  const random = { readNext: (nth: number) => readOne(book, seqs, (nth * STRIDE) % backlog) };
  return {
    tables: {
      "Catching up on a backlog, records a second": rows,
      "One record at a random place in that backlog, in µs": await compareLone(random, coldCalls, repeats),
    },
    targets: rows.slice(0, 2).map(({ read, median }) => {
      const goal = `a backlog with ${read}: at least ${BACKLOG_RATIO}x Redis`;
      return ratioTarget(goal, median / rows[2]!.median, BACKLOG_RATIO);
    }),
  };
}

/** Each is tried twice, and its better time counts. */
async function bestCount(redis: Redis, counts: number[], records: number): Promise<number> {
  let best = { count: 0, seconds: Infinity };
  for (const count of [...counts, ...counts]) {
    const seconds = await elapsedSeconds(() => scanStream(redis, "stream", records, count));
    if (seconds < best.seconds) best = { count, seconds };
  }
  return best.count;
}

async function measureCached({ quick, disk }: Settings): Promise<Report> {
  const { calls, repeats } = quick ? QUICK : FULL;
  const { book, seqs, redis } = await startSides(disk, CACHED_RECORDS);
  const reads = {
    readNext: (nth: number) => readOne(book, seqs, nth % CACHED_RECORDS),
    "Redis XRANGE, COUNT 1": (nth: number) => readEntry(redis, "stream", nth % CACHED_RECORDS),
  };
  const rows = await compareLone(reads, calls, 2 * repeats);
  const ratio = rows[0]!.p50 / rows[1]!.p50;
  const goal = `a cached readNext, p50: within ${LONE_RATIO}x Redis`;
  return {
    tables: { "One cached record, in µs": rows },
    targets: [withinTarget(goal, ratio, LONE_RATIO)],
  };
}
