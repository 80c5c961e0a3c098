import { MAX_CUT_SEGMENTS } from "../../apps/orderer/core/quorum-counts.ts";
import { MAX_DEFLATED_BYTES } from "../../packages/log/state.ts";
import { median } from "../harness/measure.ts";
import { chosenCases, progress, type Report, type Row, type Settings, type Target } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { COPIES, type CutCost, Emulation } from "../workloads/ordering/emulation.ts";

export const summary: string = "emulation: real orderers, fed the reports of up to 10,000 shards";

const FULL = { shards: [10, 100, 1000, 3500, 10_000], steadyShards: 1000, rounds: 5, movesPerRound: 100_000 };
const QUICK = { shards: [10, 100, 200], steadyShards: 100, rounds: 1, movesPerRound: 1000 };
type Plan = typeof FULL;

const USUAL_RECORDS = 100;
const RECORDS_PER_REPORT = [1, 100, 10_000, 1_000_000];
/** The rate at which the limits take a busy log to be cut. */
const CUTS_PER_SECOND = 100;
const NETWORK_BYTES_PER_SECOND = 10e9 / 8;

interface Result extends CutCost {
  shards: number;
  records: number;
  hasTree: boolean;
  /** A share of one core. */
  upkeep: number;
  entryBytes: number;
  stateBytes: number;
}

export async function run(settings: Settings): Promise<Report> {
  const plan = settings.quick ? QUICK : FULL;
  const shards = chosenCases(Object.fromEntries(plan.shards.map((count) => [count, count])), settings);
  // One size at a time, so that a small log does not pay for collecting a large one's garbage.
  const byShards = shards.flatMap((count) => measure(count, [USUAL_RECORDS], plan));
  const tables = { "Emulation: one cut in which every shard has moved": byShards.map(shardsRow) };
  if (settings.case !== undefined) return { tables, targets: [] };
  const byRecords = measure(plan.steadyShards, RECORDS_PER_REPORT, plan);
  return {
    tables: {
      ...tables,
      [`Emulation: ${formatCell(plan.steadyShards)} shards, as the records grow`]: byRecords.map(recordsRow),
      "Estimates from the emulation: the busy shards that one log can have": limits(byShards),
    },
    targets: targets(byShards, byRecords, plan),
    details: { byShards, byRecords },
  };
}

/** The logs take turns. The first round warms them up. */
function measure(shards: number, recordCounts: number[], plan: Plan): Result[] {
  progress(`${formatCell(shards)} emulated shards`);
  const logs = recordCounts.map((records) => new Emulation(shards, records));
  const cuts = Math.ceil(plan.movesPerRound / Math.max(shards, 100));
  const rounds = Array.from({ length: plan.rounds + 1 }, () =>
    logs.map((log) => ({ ...log.timeCuts(cuts), upkeep: log.timeUpkeep() })),
  ).slice(1);
  return logs.map(({ hasTree, entryBytes, state }, nth) => {
    const of = (figure: keyof CutCost | "upkeep"): number => median(rounds.map((round) => round[nth]![figure]));
    const costs = {
      leader: of("leader"),
      aggregator: of("aggregator"),
      follower: of("follower"),
      upkeep: of("upkeep"),
    };
    return { shards, records: recordCounts[nth]!, hasTree, entryBytes, stateBytes: state.deflate().length, ...costs };
  });
}

function costCells({ leader, aggregator, follower, hasTree, entryBytes }: Result): Row {
  return {
    "leader µs": Math.round(leader),
    "aggregator µs": hasTree ? Math.round(aggregator) : "",
    "follower µs": Math.round(follower),
    "entry bytes": entryBytes,
  };
}

function shardsRow(result: Result): Row {
  return { shards: result.shards, ...costCells(result), "leader's upkeep, % of a core": 100 * result.upkeep };
}

function recordsRow(result: Result): Row {
  return { "records a report": result.records, ...costCells(result) };
}

/** Each is in proportion to the size that was measured nearest to it. */
function limits(results: Result[]): Row[] {
  const reach = (load: (result: Result) => number, power: number = 1): number => {
    const [nearest] = results.toSorted((a, b) => Math.abs(Math.log(load(a))) - Math.abs(Math.log(load(b))));
    return Number((nearest!.shards / load(nearest!) ** (1 / power)).toPrecision(2));
  };
  const broadcast = ({ shards, entryBytes }: Result): number => COPIES * shards * entryBytes * CUTS_PER_SECOND;
  return [
    {
      limit: `${CUTS_PER_SECOND} entries a second, sent to every server, fill 10 Gbit/s out of NATS`,
      shards: reach((result) => broadcast(result) / NETWORK_BYTES_PER_SECOND, 2),
    },
    {
      limit: `upkeep and ${CUTS_PER_SECOND} cuts a second fill the leader's core`,
      shards: reach(({ upkeep, leader }) => upkeep + (CUTS_PER_SECOND * leader) / 1e6),
    },
    {
      limit: "the list of servers, shards and segments outgrows a checkpoint's entry",
      shards: reach(({ stateBytes }) => stateBytes / MAX_DEFLATED_BYTES),
    },
    {
      limit: "a cut no longer has room for every shard, so they take turns",
      shards: MAX_CUT_SEGMENTS,
    },
  ].sort((a, b) => a.shards - b.shards);
}

function targets(byShards: Result[], byRecords: Result[], plan: Plan): Target[] {
  const [steady, largest] = [byShards.find(({ shards }) => shards === plan.steadyShards)!, byShards.at(-1)!];
  const growth = largest.leader / largest.shards / (steady.leader / steady.shards);
  const spread = byRecords.at(-1)!.leader / byRecords[0]!.leader;
  return [
    {
      goal: `emulated, a cut costs the leader at most 2 times as much a shard at ${formatCell(largest.shards)} shards as at ${formatCell(steady.shards)}`,
      measured: `${formatCell(growth)} times`,
      met: growth <= 2,
    },
    {
      goal: "emulated, a million times the records cost the leader at most 1.5 times as much",
      measured: `${formatCell(spread)} times`,
      met: spread <= 1.5,
    },
  ];
}
