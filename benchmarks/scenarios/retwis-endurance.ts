import type { Tenant } from "weftlog";
import { scratchDir } from "../../testbed/scratch.ts";
import { drive, ratioTarget, type Run, type Workload } from "../harness/contest.ts";
import { bytesOnDisk } from "../harness/disk-use.ts";
import { median } from "../harness/measure.ts";
import { progress, type Report, type Row, type Settings } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { startTenant } from "../systems/weftlog.ts";
import { retwisOn } from "../workloads/retwis-store.ts";
import { loadRetwis } from "../workloads/retwis.ts";

export const summary: string = "ten minutes of Retwis, with auxiliary data wiped midway";

const MINUTES = 10;
const IN_FLIGHT = 256;
/** The old store and a new one take this many turns in a minute of each. */
const TURNS = 20;
/** "As fast", less what noise is left. */
const LEAST = 0.95;

interface Subject {
  tenant: Tenant;
  data: string;
  retwis: Workload;
  run(ms: number): Promise<Run>;
}

export async function run({ quick, disk }: Settings): Promise<Report> {
  const minuteMs = quick ? 600 : 60_000;
  const old = await start(disk, minuteMs);
  const rows: Row[] = [];
  for (let minute = 1; minute < MINUTES; minute++) {
    const wiping = minute === MINUTES / 2 + 1 ? old.tenant.clearAux() : undefined;
    const [measured] = await Promise.all([old.run(minuteMs), wiping]);
    rows.push(await rowOf(`${minute}${wiping ? ", wiped" : ""}`, old, [measured]));
  }

  // A shared machine's own speed drifts from minute to minute, so the first minute is run again beside the tenth.
  const young = await start(disk, minuteMs);
  const runs = new Map<Subject, Run[]>([old, young].map((subject) => [subject, []]));
  for (let turn = 0; turn < TURNS; turn++) {
    for (const subject of turn % 2 === 0 ? [old, young] : [young, old]) {
      runs.get(subject)!.push(await subject.run(minuteMs / TURNS));
    }
  }
  rows.push(await rowOf(`${MINUTES}`, old, runs.get(old)!), await rowOf("1, of a new server", young, runs.get(young)!));
  const ratio = rateOf(runs.get(old)!) / rateOf(runs.get(young)!);
  return {
    tables: { "Retwis, minute by minute": rows },
    targets: [ratioTarget(`the tenth minute at least ${LEAST}x a first minute beside it`, ratio, LEAST)],
  };
}

async function start(disk: string, minuteMs: number): Promise<Subject> {
  const data = scratchDir(disk);
  const tenant = await startTenant(data);
  const retwis = await loadRetwis(retwisOn(tenant));
  const run = (ms: number): Promise<Run> => drive(IN_FLIGHT, ms, () => retwis.operate());
  // A cold first minute would be easy to match.
  await run(minuteMs / 6);
  return { tenant, data, retwis, run };
}

function rateOf(runs: Run[]): number {
  return runs.reduce((sum, { perSecond }) => sum + perSecond, 0) / runs.length;
}

async function rowOf(minute: string, { retwis, data }: Subject, runs: Run[]): Promise<Row> {
  await retwis.verify();
  progress(`minute ${minute}: ${formatCell(rateOf(runs))}/s`);
  const latency = {
    "p50 ms": median(runs.map(({ p50Ms }) => p50Ms)),
    "p99 ms": median(runs.map(({ p99Ms }) => p99Ms)),
  };
  return { minute, "operations a second": rateOf(runs), ...latency, "MB on disk": bytesOnDisk(data) / 1e6 };
}
