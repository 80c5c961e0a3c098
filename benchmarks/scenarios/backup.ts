import type { Book, Client, NewRecord } from "weftlog";
import { cleanUp, cleanupMark } from "../../testbed/cleanup.ts";
import { runCli } from "../../testbed/cli.ts";
import { startS3 } from "../../testbed/s3.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { type Server, startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { expectEqual } from "../harness/contest.ts";
import { cpuOf, elapsedSeconds, inLanes, median } from "../harness/measure.ts";
import { chosenCases, joinReports, progress, type Report, type Row, type Settings } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { connectTo } from "../systems/weftlog.ts";
import { eventAt } from "../workloads/appends/events.ts";
import { createTenants } from "../workloads/appends/tenants.ts";

export const summary: string = "what a continuous backup costs the appends of 1,000 tenants at half load, and its lag";

const TARGET_COST = 0.2;
const TARGET_BEHIND_SECONDS = 10;
const CALLERS = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024];
/** A round spans several of the backup's copies. */
const FULL = { tenants: 1000, probeMs: 1000, roundMs: 8000, rounds: 5 };
const QUICK = { tenants: 20, probeMs: 20, roundMs: 200, rounds: 1 };
const KIB = Buffer.alloc(1024, "x");

interface Load {
  title: string;
  recordsAt(step: number): NewRecord<unknown>[];
}

const LOADS: Record<string, Load> = {
  events: { title: "Small events", recordsAt: (step) => [eventAt(step)] },
  bulk: { title: "Records of 1 KiB", recordsAt: () => [{ data: KIB }] },
};

interface Side {
  backupTo: string | undefined;
  server: Server;
  client: Client;
  books: Book<unknown>[];
  appends: number;
}

interface Round {
  perSecond: number;
  cpuMicroseconds: number;
  behindSeconds: number;
}

export async function run(settings: Settings): Promise<Report> {
  const reports: Report[] = [];
  for (const load of chosenCases(LOADS, settings)) {
    const mark = cleanupMark();
    reports.push(await measure(load, settings));
    await cleanUp(mark);
  }
  return joinReports(reports);
}

async function measure(load: Load, { quick, disk }: Settings): Promise<Report> {
  const plan = quick ? QUICK : FULL;
  const places = { none: undefined, folder: scratchDir(disk), bucket: (await startS3("s3rver")).newLocation() };
  const sides: Side[] = [];
  for (const backupTo of Object.values(places)) {
    const server = await startServer({ data: scratchDir(disk), args: backupTo ? ["--backup-to", backupTo] : [] });
    const client = await connectTo(server);
    sides.push({ backupTo, server, client, books: await createTenants(client, plan.tenants), appends: 0 });
    await drive(sides.at(-1)!, load, CALLERS.at(-1)!, 3 * plan.probeMs);
  }
  const rates: number[] = [];
  for (const callers of CALLERS) rates.push((await drive(sides[0]!, load, callers, plan.probeMs)).perSecond);
  const capacity = Math.max(...rates);
  const callers = CALLERS[rates.findIndex((rate) => rate >= capacity / 2)]!;
  const rounds = sides.map((): Round[] => []);
  for (let nth = 0; nth < plan.rounds; nth++) {
    for (const [at, side] of sides.entries()) rounds[at]!.push(await drive(side, load, callers, plan.roundMs));
    progress(`${load.title}: ${rounds.map((each) => formatCell(each[nth]!.perSecond)).join(", ")}`);
  }
  const restoreSeconds = ["", await verifyRestore(sides[1]!, disk), await verifyRestore(sides[2]!, disk)];
  const medians = rounds.map((each) => median(each.map(({ perSecond }) => perSecond)));
  const behind = rounds.map((each) => Math.max(...each.map(({ behindSeconds }) => behindSeconds)));
  const rows = Object.keys(places).map((backup, at): Row => ({
    backup,
    "appends a second": medians[at]!,
    lowest: Math.min(...rounds[at]!.map(({ perSecond }) => perSecond)),
    highest: Math.max(...rounds[at]!.map(({ perSecond }) => perSecond)),
    "server CPU, µs each": median(rounds[at]!.map(({ cpuMicroseconds }) => cpuMicroseconds)),
    "most behind, s": at === 0 ? "" : behind[at]!,
    "restore, s": restoreSeconds[at]!,
  }));
  const [cost, mostBehind] = [1 - Math.min(...medians.slice(1)) / medians[0]!, Math.max(...behind)];
  return {
    tables: { [`${load.title}: ${callers} callers, where the most is ${formatCell(capacity)} a second`]: rows },
    targets: [
      {
        goal: `${load.title}: a cost under ${100 * TARGET_COST}%`,
        measured: `${Math.round(100 * cost)}%`,
        met: cost < TARGET_COST,
      },
      {
        goal: `${load.title}: at most ${TARGET_BEHIND_SECONDS} s behind`,
        measured: `${formatCell(mostBehind)} s`,
        met: mostBehind <= TARGET_BEHIND_SECONDS,
      },
    ],
  };
}

/** It ends once the backup has caught up, so that no work of this side falls into another's round. */
async function drive(side: Side, load: Load, callers: number, ms: number): Promise<Round> {
  const { books, server, client } = side;
  const [startMs, cpuBefore] = [performance.now(), cpuOf(server.pid)];
  const isOn = (): boolean => performance.now() - startMs < ms;
  let behindSeconds = 0;
  const hasCaughtUp = async (): Promise<boolean> => {
    const { backup, logs } = await client.status();
    behindSeconds = Math.max(behindSeconds, backup?.behindSeconds ?? 0);
    return !isOn() && (side.backupTo === undefined || backup?.positions[0] === logs[0]!.position);
  };
  const [{ appends, seconds }] = await Promise.all([
    inLanes(callers, isOn, (step) => books[step % books.length]!.append(load.recordsAt(step))).then((count) => ({
      appends: count,
      seconds: (performance.now() - startMs) / 1000,
    })),
    until("the backup to catch up", hasCaughtUp),
  ]);
  side.appends += appends;
  return { perSecond: appends / seconds, cpuMicroseconds: (cpuOf(server.pid) - cpuBefore) / appends, behindSeconds };
}

/** Gives the seconds from the start of the restore until the new server has counted every record. */
async function verifyRestore({ server, backupTo, books, appends }: Side, disk: string): Promise<number> {
  await server.stop();
  return elapsedSeconds(async () => {
    const data = scratchDir(disk);
    expectEqual("the errors of the restore", (await runCli(["restore", backupTo!, "--data", data])).stderr, "");
    const client = await connectTo(await startServer({ data }));
    const counts = await Promise.all(books.map(({ tenant }) => client.tenant(tenant.name).count()));
    expectEqual(
      "the number of restored records",
      counts.reduce((sum, { count }) => sum + count, 0),
      appends,
    );
  });
}
