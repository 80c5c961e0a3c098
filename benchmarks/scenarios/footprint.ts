import { join } from "node:path";
import { scratchDir } from "../../testbed/scratch.ts";
import { type Server, startServer } from "../../testbed/server.ts";
import { bytesOnDisk } from "../harness/disk-use.ts";
import { elapsedSeconds, inLanes, median, watchAnonymousMemory } from "../harness/measure.ts";
import { progress, type Report, type Row, type Settings, type Target } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { connectTo } from "../systems/weftlog.ts";

export const summary: string =
  "stored bytes for each byte of payload, and restart time and memory at ten times the records";

const APPEND_BYTES = 64 * 1024;
const APPENDS_IN_FLIGHT = 64;
const RESTARTS = 3;
const SIZES = [
  { recordBytes: 4096, records: 100_000, bound: 1.15 },
  { recordBytes: 128, records: 2_000_000, bound: 1.6 },
];

export async function run({ quick, disk }: Settings): Promise<Report> {
  const share = quick ? 1 / 100 : 1;
  const stored: Row[] = [];
  const targets: Target[] = [];
  let server!: Server;
  for (const { recordBytes, records, bound } of SIZES) {
    server = await startServer({ data: scratchDir(disk) });
    const written = await write(server, recordBytes, records * share);
    await server.stop();
    const ratio =
      (bytesOnDisk(join(server.data, "log")) + bytesOnDisk(join(server.data, "index"))) / (written * recordBytes);
    stored.push({ "record bytes": recordBytes, records: written, "stored / payload": ratio });
    targets.push({
      goal: `at most ${bound}x the payload at ${recordBytes} B`,
      measured: `${formatCell(ratio)}x`,
      met: ratio <= bound,
    });
  }
  const { recordBytes, records } = SIZES.at(-1)!;
  const small = await restarts(server);
  await write(await server.restart(), recordBytes, 9 * records * share);
  const large = await restarts(server);
  for (const figure of ["seconds to ready", "RssAnon MB"] as const) {
    const growth = large[figure] / small[figure];
    targets.push({
      goal: `${figure} under 2x at 10x the records`,
      measured: `${formatCell(growth)}x`,
      met: growth < 2,
    });
  }
  const growth = [
    { records: records * share, ...small },
    { records: 10 * records * share, ...large },
  ];
  return { tables: { "Log and index, checkpoints included": stored, "A restart after a clean stop": growth }, targets };
}

async function write(server: Server, recordBytes: number, records: number): Promise<number> {
  const client = await connectTo(server);
  const book = client.tenant("bench").book("book");
  await client.tenant("bench").create();
  await book.create();
  const append = Array.from({ length: APPEND_BYTES / recordBytes }, () => ({ data: new Uint8Array(recordBytes) }));
  const appends = Math.ceil(records / append.length);
  await inLanes(
    APPENDS_IN_FLIGHT,
    (step) => step < appends,
    () => book.append(append),
  );
  await client.close();
  progress(`${formatCell(appends * append.length)} records of ${recordBytes} B written`);
  return appends * append.length;
}

/** Memory is the highest from ready through reading the first and the last page. */
async function restarts(server: Server): Promise<{ "seconds to ready": number; "RssAnon MB": number }> {
  const [seconds, megabytes]: [number[], number[]] = [[], []];
  for (let run = 0; run < RESTARTS; run++) {
    await server.stop();
    seconds.push(await elapsedSeconds(() => server.restart()));
    const peak = watchAnonymousMemory(server.pid);
    const client = await connectTo(server);
    for (const direction of ["forward", "backward"] as const) {
      const { records } = await client.tenant("bench").book("book").page({ direction, limit: 1000 });
      if (records.length !== 1000) throw new Error("the book was not read back");
    }
    await client.close();
    megabytes.push(peak());
  }
  return { "seconds to ready": median(seconds), "RssAnon MB": median(megabytes) };
}
