import type { Book } from "weftlog";
import { MAX_LOGS } from "../../apps/orderer/core/leader-requests.ts";
import { type Cluster, startCluster } from "../../testbed/cluster.ts";
import { cpuOf, inLanes, median } from "../harness/measure.ts";
import { chosenCases, progress, type Report, type Row, type Settings } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { connectTo } from "../systems/weftlog.ts";

export const summary: string = "the CPU that each role of a cluster spends on a record, and what follows for capacity";

const FULL = { warmMs: 3000, runMs: 2500, runs: 5 };
const QUICK = { warmMs: 50, runMs: 300, runs: 1 };

const LOADS = [
  { name: "128B", label: "128 B", bytes: 128, inFlight: 16_384 },
  { name: "4KB", label: "4 KB", bytes: 4096, inFlight: 1024 },
];
type Load = (typeof LOADS)[number];

const ROLES = [
  "client",
  "gateway that writes",
  "gateway that only indexes",
  "storage",
  "orderer",
  "nats-server",
] as const;
type Costs = Record<(typeof ROLES)[number], number>;

const COPIES = 3;
const NETWORK_BYTES_PER_SECOND = 10e9 / 8;

interface Run {
  /** Microseconds of one process for each record. */
  costs: Costs;
  perSecond: number;
  recordsPerCut: number;
}

export async function run(settings: Settings): Promise<Report> {
  const { quick, disk } = settings;
  const plan = quick ? QUICK : FULL;
  const loads = chosenCases(Object.fromEntries(LOADS.map((load) => [load.name, load])), settings);
  const cluster = await startCluster({ gateways: 2, copies: COPIES, disk });
  const tenant = (await connectTo({ url: cluster.urls[0]!, token: cluster.token })).tenant("bench");
  await tenant.create();
  const results: { load: Load; runs: Run[] }[] = [];
  for (const load of loads) {
    const runs: Run[] = [];
    for (let nth = 0; nth <= plan.runs; nth++) {
      const book = tenant.book<Uint8Array>(`${load.name}-${nth}`);
      await book.create();
      runs.push(await measure(cluster, book, load, nth === 0 ? plan.warmMs : plan.runMs));
      progress(`${load.label}: ${formatCell(runs.at(-1)!.perSecond)}/s`);
    }
    results.push({ load, runs: runs.slice(1) });
  }
  const table = (heading: string, column: (runs: Run[], load: Load) => Record<string, number>): Row[] => {
    const columns = results.map(({ load, runs }) => ({ label: load.label, cells: column(runs, load) }));
    return Object.keys(columns[0]!.cells).map((name) => ({
      [heading]: name,
      ...Object.fromEntries(columns.map(({ label, cells }) => [label, cells[name]!])),
    }));
  };
  return {
    tables: {
      "Measured: CPU µs that one process spends on a record": table("role", costsOf),
      "Measured: the load, with all processes on one machine": table("figure", loadOf),
      "Estimates: records a second, with a core for each process": table("limit", estimatesOf),
    },
    targets: [],
    details: results,
  };
}

async function measure(cluster: Cluster, book: Book<Uint8Array>, load: Load, runMs: number): Promise<Run> {
  const entriesBefore = await settle(cluster);
  const before = cpuByRole(cluster);
  const startMs = performance.now();
  const more = (): boolean => performance.now() - startMs < runMs;
  const count = await inLanes(load.inFlight, more, (index) => book.append({ data: numbered(index, load.bytes) }));
  const perSecond = (1000 * count) / (performance.now() - startMs);
  const cuts = (await settle(cluster)) - entriesBefore;
  const after = cpuByRole(cluster);
  let nth = 0;
  for await (const { data } of book.read()) {
    if (!numbered(nth++, load.bytes).equals(data)) throw new Error(`record ${nth} was not read back as written`);
  }
  if (nth !== count) throw new Error(`${count} records were acknowledged, but ${nth} were read back`);
  return { costs: byRole((role) => (after[role] - before[role]) / count), perSecond, recordsPerCut: count / cuts };
}

function numbered(index: number, size: number): Buffer {
  const bytes = Buffer.allocUnsafe(size).fill(index & 0xff);
  bytes.writeUInt32BE(index);
  return bytes;
}

/** Waits until every process has applied the whole metalog, and gives its length. */
function settle(cluster: Cluster): Promise<number> {
  return cluster.until("every process to catch up", ({ logs, servers }) =>
    servers.every(({ lag }) => lag === 0) ? logs[0]?.entries : undefined,
  );
}

function byRole(figure: (role: keyof Costs) => number): Costs {
  return Object.fromEntries(ROLES.map((role) => [role, figure(role)])) as Costs;
}

function cpuByRole(cluster: Cluster): Costs {
  const gateways = cluster.all("gateway");
  const processes: Record<keyof Costs, { pid: number }[]> = {
    client: [process],
    "gateway that writes": gateways.slice(0, 1),
    "gateway that only indexes": gateways.slice(1),
    storage: cluster.all("storage"),
    orderer: cluster.all("orderer"),
    "nats-server": [cluster.nats.children[0]!],
  };
  return byRole((role) => processes[role].reduce((sum, { pid }) => sum + cpuOf(pid), 0) / processes[role].length);
}

function costsOf(runs: Run[]): Costs {
  return byRole((role) => median(runs.map(({ costs }) => costs[role])));
}

function loadOf(runs: Run[]): Record<string, number> {
  return {
    "records a second": Math.round(median(runs.map(({ perSecond }) => perSecond))),
    "records a cut": Math.round(median(runs.map(({ recordsPerCut }) => recordsPerCut))),
  };
}

function estimatesOf(runs: Run[], { bytes }: Load): Record<string, number> {
  const costs = costsOf(runs);
  const log = 1e6 / costs["gateway that only indexes"];
  const estimates = {
    "one client process": 1e6 / costs.client,
    "one gateway's writes": 1e6 / costs["gateway that writes"],
    "one shard": 1e6 / costs.storage,
    "one core of NATS": 1e6 / costs["nats-server"],
    "10 Gbit/s out of one NATS server": NETWORK_BYTES_PER_SECOND / (COPIES * bytes),
    "one log: a gateway that only indexes": log,
    [`one cluster: ${MAX_LOGS} such logs, if NATS keeps up`]: MAX_LOGS * log,
  };
  return Object.fromEntries(Object.entries(estimates).map(([name, rate]) => [name, Number(rate.toPrecision(2))]));
}
