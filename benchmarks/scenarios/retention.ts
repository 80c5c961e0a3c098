import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Book } from "weftlog";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { bytesOnDisk, keptEntries } from "../harness/disk-use.ts";
import { inLanes, watchAnonymousMemory } from "../harness/measure.ts";
import { progress, type Report, type Settings, type Target } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { connectTo, readBook } from "../systems/weftlog.ts";
import { payload, PAYLOAD_BYTES, verifyPayloads } from "../workloads/payload.ts";

export const summary: string =
  "disk, memory and metalog while a book takes 20 times its retention, beside a tenant that keeps all";

const MB = 1024 * 1024;
const ROUNDS = 20;
/** Three files of 64 MiB (the newest, one that waits for its look, one being copied), the ballast, and the index's slack. */
const CONSTANT_MB = 256;
const RECORDS_PER_APPEND = 100;
/** The keeper gets one append in this many, so that most batches have some of its records. */
const KEEPER_EVERY = 50;
const APPENDS_IN_FLIGHT = 32;
const SAMPLE_MS = 50;

interface Round {
  round: number;
  "live MB": number;
  "peak disk MB": number;
  "peak RssAnon MB": number;
  "metalog entries": number;
}

export async function run({ quick, disk }: Settings): Promise<Report> {
  const retentionBytes = (quick ? 1 : 100) * MB;
  const server = await startServer({ data: scratchDir(disk) });
  const client = await connectTo(server);
  const [churn, keeper] = ["churn", "keeper"].map((name) => client.tenant(name).book<Uint8Array>("book")) as [
    Book<Uint8Array>,
    Book<Uint8Array>,
  ];
  for (const name of ["churn", "keeper"]) await client.tenant(name).create();
  await churn.create({ retention: { bytes: retentionBytes } });
  await keeper.create();
  const written = { churn: 0, keeper: 0 };
  const append = (step: number): Promise<unknown> => {
    const [book, name] = step % KEEPER_EVERY === 0 ? [keeper, "keeper" as const] : [churn, "churn" as const];
    return book.append(Array.from({ length: RECORDS_PER_APPEND }, () => ({ data: payload(written[name]++) })));
  };
  const rounds: Round[] = [];
  for (let round = 1; round <= ROUNDS; round++) {
    const peakMemory = watchAnonymousMemory(server.pid);
    const writing = inLanes(APPENDS_IN_FLIGHT, () => written.churn * PAYLOAD_BYTES < round * retentionBytes, append);
    const peakBytes = await peakWhile(writing, () => bytesOnDisk(server.data));
    rounds.push({
      round,
      "live MB": (retentionBytes + written.keeper * PAYLOAD_BYTES) / MB,
      "peak disk MB": peakBytes / MB,
      "peak RssAnon MB": peakMemory(),
      "metalog entries": await keptEntries(client),
    });
    progress(`round ${round}: ${formatCell(peakBytes / MB)} MB on disk`);
  }
  await verifyPayloads(readBook(keeper), written.keeper);
  const indexMb = bytesOnDisk(join(server.data, "index")) / MB;
  return {
    tables: { "Each round writes the retention once": rounds.map((row) => ({ ...row })) },
    targets: targetsOf(rounds),
    details: { indexMb },
  };
}

async function peakWhile(work: Promise<unknown>, measure: () => number): Promise<number> {
  let peak = 0;
  for (let isDone = false; !isDone; peak = Math.max(peak, measure())) {
    isDone = await Promise.race([work.then(() => true), sleep(SAMPLE_MS, false)]);
  }
  return peak;
}

function targetsOf(rounds: Round[]): Target[] {
  const overMb = Math.max(...rounds.map((round) => round["peak disk MB"] - 2 * round["live MB"]));
  const levelsOff = (figure: keyof Round): Target => {
    const highest = (from: number, to: number): number =>
      Math.max(...rounds.slice(from, to).map((round) => round[figure]));
    const growth = highest(ROUNDS / 2, ROUNDS) / highest(0, ROUNDS / 2);
    return {
      goal: `${figure}: the second half's highest is within 1.25x the first's`,
      measured: `${formatCell(growth)}x`,
      met: growth <= 1.25,
    };
  };
  return [
    {
      goal: `disk under 2x the live data plus ${CONSTANT_MB} MB`,
      measured: `plus ${formatCell(overMb)} MB`,
      met: overMb < CONSTANT_MB,
    },
    levelsOff("peak RssAnon MB"),
    levelsOff("metalog entries"),
  ];
}
