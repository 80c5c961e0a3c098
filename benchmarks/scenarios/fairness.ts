import type { Tenant } from "weftlog";
import { cleanUp, defer } from "../../testbed/cleanup.ts";
import { startNats } from "../../testbed/nats.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { awaitCalmDisk } from "../harness/calm-disk.ts";
import { elapsedSeconds, inLanes, median } from "../harness/measure.ts";
import { provideProgram } from "../harness/provide.ts";
import type { Report, Settings, Target } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { startRedis } from "../systems/redis.ts";
import { connectTo } from "../systems/weftlog.ts";
import { type Load, startNeighbour } from "../workloads/neighbours/neighbour.ts";
import { type Address, connectTenant, SCANNED_BOOKS, type TenantClient } from "../workloads/neighbours/systems.ts";
import { alternate, type Arm, type Outcome, type Plan, rowOf } from "../workloads/neighbours/trial.ts";
import { PAYLOAD_BYTES } from "../workloads/payload.ts";

export const summary: string =
  "a quiet tenant's append p99 beside a flood, 1 MiB records and a scan; weights of 3 to 1";

const MIB = 1024 * 1024;
/** With one record to an append the client would be the limit, and the server mostly idle. */
const FLOOD: Load = { kind: "append", recordBytes: PAYLOAD_BYTES, records: 100, inFlight: 256 };
const LARGE: Load = { kind: "append", recordBytes: MIB, records: 1, inFlight: 8 };
const SCAN: Load = { kind: "scan", recordBytes: 1024, records: 0, inFlight: SCANNED_BOOKS.length };
/** Records large enough that the server, and not a client, is what limits the rate. */
const BULK: Load = { kind: "append", recordBytes: 16 * 1024, records: 1, inFlight: 512 };
const FULL = { warmUpMs: 300, ms: 1500, repeats: 11, heldRepeats: 51, scannedMib: 32 };
const ONE_CASE = { ...FULL, ms: 1200, repeats: 2, heldRepeats: 6 };
const QUICK = { warmUpMs: 100, ms: 300, repeats: 1, heldRepeats: 1, scannedMib: 1 };

interface Setup extends Plan {
  disk: string;
  /** A held neighbour's bound is tight, and a single stall decides a run's p99, so it gets more runs. */
  heldRepeats: number;
  scannedMib: number;
}

interface Findings {
  outcomes: Outcome[];
  targets: Target[];
}

const CASES: Record<string, (setup: Setup) => Promise<Findings>> = {
  idle,
  flood: (setup) => beside("flood", FLOOD, setup),
  large: (setup) => beside("1 MiB records", LARGE, setup),
  scan: (setup) => beside("scan", SCAN, setup),
  off: withoutFairness,
  redis: (setup) =>
    onPeer(setup, async () => ({ system: "Redis", port: (await startRedis(scratchDir(setup.disk))).port })),
  jetstream: (setup) => onPeer(setup, () => startJetStream(setup.disk)),
  weights,
};

export async function run({ quick, disk, case: only }: Settings): Promise<Report> {
  const chosen = Object.entries(CASES).filter(([name]) => name === (only ?? name));
  if (chosen.length === 0) throw new Error(`--case must be one of: ${Object.keys(CASES).join(", ")}`);
  const plan = quick ? QUICK : only === undefined ? FULL : ONE_CASE;
  const all: Findings[] = [];
  for (const [, find] of chosen) {
    if (!quick && all.length > 0) await awaitCalmDisk(disk);
    all.push(await find({ ...plan, disk }).finally(() => cleanUp()));
  }
  const outcomes = all.flatMap((each) => each.outcomes);
  const tables = outcomes.length > 0 ? { "The quiet tenant's appends, in ms": outcomes.map(rowOf) } : undefined;
  return { tables: tables ?? {}, targets: all.flatMap((each) => each.targets), details: outcomes };
}

async function idle(setup: Setup): Promise<Findings> {
  const { quiet } = await startWeftlog(setup);
  const arms = [{ name: "none", quiet: await connectUntilEnd(quiet.address) }];
  return { outcomes: await alternate(arms, fewer(setup)), targets: [] };
}

async function beside(name: string, load: Load, setup: Setup): Promise<Findings> {
  const [home, away] = [await startWeftlog(setup), await startWeftlog(setup)];
  const noisy = [away.noisy, home.noisy];
  const quiet = await connectUntilEnd(home.quiet.address);
  if (load === SCAN) for (const { tenant } of noisy) await fillOldBooks(tenant, setup.scannedMib);
  const allowanceMs = load === LARGE ? 2 * (await timeLargeCommit(away.noisy.tenant)) : 0;
  const armsOf = armsBeside(quiet, away.noisy.address, home.noisy.address, load);

  const free = await alternate(armsOf(name), setup);
  const fifth = Math.ceil(free[0]!.bytesPerSecond / 5);
  const quota =
    load === SCAN ? { readBytesPerSecond: fifth } : { appendRecordsPerSecond: Math.ceil(fifth / load.recordBytes) };
  for (const { tenant } of noisy) await tenant.update({ quota });
  const held = await alternate(armsOf(`${name} held to a fifth`), { ...setup, repeats: setup.heldRepeats });

  const kept = free[1]!.bytesPerSecond / free[0]!.bytesPerSecond;
  const targets = [
    tailTarget(name, free, 2, allowanceMs),
    { goal: `${name}: the neighbour keeps half its rate`, measured: formatCell(kept), met: kept >= 0.5 },
    tailTarget(`${name} held to a fifth`, held, 1.25, allowanceMs),
  ];
  return { outcomes: [...free, ...held], targets };
}

async function withoutFairness(setup: Setup): Promise<Findings> {
  const { quiet, noisy } = await startWeftlog(setup, ["--fairness", "off"]);
  const neighbour = { run: startNeighbour(), address: noisy.address, load: FLOOD };
  const arm = { name: "flood, same server, fairness off", quiet: await connectUntilEnd(quiet.address), neighbour };
  return { outcomes: await alternate([arm], fewer(setup)), targets: [] };
}

type Peer = { system: "Redis"; port: number } | { system: "JetStream"; url: string };

async function onPeer(setup: Setup, start: () => Promise<Peer>): Promise<Findings> {
  const [home, away] = [await start(), await start()];
  const quiet = await connectUntilEnd({ ...home, tenant: "quiet" });
  // JetStream syncs each message alone, so a longer queue would only take longer to drain.
  const load = home.system === "JetStream" ? { ...FLOOD, inFlight: 10 } : FLOOD;
  const armsOf = armsBeside(quiet, { ...away, tenant: "noisy" }, { ...home, tenant: "noisy" }, load);
  return { outcomes: await alternate(armsOf(`flood on ${home.system}`), fewer(setup)), targets: [] };
}

async function weights(setup: Setup): Promise<Findings> {
  const { quiet, noisy } = await startWeftlog(setup);
  const sides = [quiet, noisy].map((side) => ({ ...side, run: startNeighbour() }));
  const ratios: number[] = [];
  for (let repeat = 0; repeat < fewer(setup).repeats; repeat++) {
    sides.reverse();
    for (const [index, { tenant }] of sides.entries()) await tenant.update({ weight: index === 0 ? 3 : 1 });
    const times = { warmUpMs: 2 * setup.warmUpMs, ms: setup.ms };
    const [more, less] = await Promise.all(
      sides.map((side) => side.run({ address: side.address, load: BULK, ...times })),
    );
    ratios.push(more! / less!);
  }
  const measured = `${formatCell(median(ratios))} to 1, of ${ratios.map(formatCell).join(", ")}`;
  const met = Math.abs(median(ratios) / 3 - 1) <= 0.15;
  return { outcomes: [], targets: [{ goal: "weights of 3 to 1 give shares within 15% of that", measured, met }] };
}

function armsBeside(quiet: TenantClient, away: Address, home: Address, load: Load): (name: string) => Arm[] {
  const neighbour = { run: startNeighbour(), load };
  return (name) => [
    { name: `${name}, own server`, quiet, neighbour: { ...neighbour, address: away } },
    { name: `${name}, same server`, quiet, neighbour: { ...neighbour, address: home } },
  ];
}

function tailTarget(name: string, [apart, shared]: Outcome[], times: number, allowanceMs: number): Target {
  const boundMs = times * apart!.p99Ms + allowanceMs;
  const allowance = allowanceMs > 0 ? ` and two commits (${formatCell(allowanceMs)} ms)` : "";
  return {
    goal: `${name}: a p99 of at most ${times}x that beside a server of its own${allowance}, ${formatCell(boundMs)} ms`,
    measured: `${formatCell(shared!.p99Ms)} ms, ${formatCell(shared!.p99Ms / apart!.p99Ms)}x`,
    met: shared!.p99Ms <= boundMs,
  };
}

/** For figures that no bound is held against, or that vary little. */
function fewer(plan: Plan): Plan {
  return { ...plan, repeats: Math.min(plan.repeats, 3) };
}

type Resident = { tenant: Tenant; address: Address };

async function startWeftlog({ disk }: Setup, args: string[] = []): Promise<{ quiet: Resident; noisy: Resident }> {
  const { url, token } = await startServer({ data: scratchDir(disk), args });
  const admin = await connectTo({ url, token });
  const settle = async (name: string): Promise<Resident> => {
    const tenant = admin.tenant(name);
    await tenant.create();
    await tenant.book("new").create();
    return { tenant, address: { system: "Weftlog", url, token, tenant: name } };
  };
  return { quiet: await settle("quiet"), noisy: await settle("noisy") };
}

async function startJetStream(disk: string): Promise<Peer> {
  await provideProgram("nats-server");
  return { system: "JetStream", url: (await startNats({ disk })).urls[0]! };
}

async function connectUntilEnd(address: Address): Promise<TenantClient> {
  const client = await connectTenant(address);
  defer(() => client.close());
  return client;
}

/** In a full run the books hold twice what the cache does. */
async function fillOldBooks(tenant: Tenant, mibEach: number): Promise<void> {
  const data = Buffer.alloc(SCAN.recordBytes, 1);
  for (const name of SCANNED_BOOKS) {
    const book = tenant.book<Uint8Array>(name);
    await book.create();
    await inLanes(
      4096,
      (index) => index * data.length < mibEach * MIB,
      () => book.append({ data }),
    );
  }
}

/** The median time of a lone append of 1 MiB on an idle server. */
async function timeLargeCommit(tenant: Tenant): Promise<number> {
  const record = { data: Buffer.alloc(MIB, 1) };
  const ms: number[] = [];
  while (ms.length < 50) ms.push(1000 * (await elapsedSeconds(() => tenant.book<Uint8Array>("new").append(record))));
  return median(ms);
}
