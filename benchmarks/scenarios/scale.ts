import type { Tenant } from "weftlog";
import { scratchDir } from "../../test/support/scratch.ts";
import { startServer } from "../../test/support/server.ts";
import { elapsedSeconds, inLanes, watchAnonymousMemory } from "../measure.ts";
import { payload, verifyPayloads } from "../payload.ts";
import { progress, type Report, type Settings } from "../scenario.ts";
import { formatCell } from "../table.ts";
import { connectTo, readBook } from "../weftlog.ts";

export const summary: string = "memory with 10 million records in 100,000 books, and the restart after kill -9";

const TARGET_MB = 512;
const RECORDS_PER_APPEND = 100;
const APPENDS_IN_FLIGHT = 64;
const CREATES_IN_FLIGHT = 128;
const FULL = { books: 100_000, records: 10_000_000, sampleBooks: 200 };
const QUICK = { books: 1000, records: 100_000, sampleBooks: 10 };
type Plan = typeof FULL;

export async function run({ quick, disk }: Settings): Promise<Report> {
  const plan = quick ? QUICK : FULL;
  const server = await startServer({ data: scratchDir(disk) });
  const peakOfLoad = watchAnonymousMemory(server.pid);
  const writer = await connectTo(server);
  const tenant = writer.tenant("bench");
  const createSeconds = await elapsedSeconds(() => createBooks(tenant, plan));
  const loadSeconds = await elapsedSeconds(() => load(tenant, plan));
  const loadMb = peakOfLoad();

  await server.kill("SIGKILL");
  await writer.close();
  const readySeconds = await elapsedSeconds(() => server.restart());
  const peakOfReads = watchAnonymousMemory(server.pid);
  await verifySample((await connectTo(server)).tenant("bench"), plan);
  const restartMb = peakOfReads();

  const { restoredPosition, position } = lastIndexReady(server.output());
  const replayed = position - restoredPosition;
  const peakMb = Math.max(loadMb, restartMb);
  const figures = {
    "books created a second": plan.books / createSeconds,
    "records appended a second": plan.records / loadSeconds,
    "peak RssAnon while loading, MB": loadMb,
    "seconds to ready after kill -9": readySeconds,
    "seqs replayed": replayed,
    "peak RssAnon from ready through the reads, MB": restartMb,
  };
  const title = `${formatCell(plan.records)} records in ${formatCell(plan.books)} books`;
  const share = `${formatCell((100 * replayed) / position)}%`;
  return {
    tables: { [title]: Object.entries(figures).map(([figure, value]) => ({ figure, value })) },
    targets: [
      { goal: `under ${TARGET_MB} MB`, measured: `${formatCell(peakMb)} MB`, met: peakMb < TARGET_MB },
      { goal: "a restart replays less than the whole log", measured: share, met: replayed < position },
    ],
  };
}

function bookName(index: number): string {
  return `book-${index}`;
}

async function createBooks(tenant: Tenant, { books }: Plan): Promise<void> {
  await tenant.create();
  const create = (index: number): Promise<unknown> => tenant.book(bookName(index)).create();
  await inLanes(CREATES_IN_FLIGHT, (index) => index < books, create);
  progress(`${formatCell(books)} books made`);
}

/** Record i goes to book i mod `books`, so every book stays active and no two neighbours in the log share one. */
async function load(tenant: Tenant, { books, records }: Plan): Promise<void> {
  function append(step: number): Promise<unknown> {
    const first = step * RECORDS_PER_APPEND;
    if (first > 0 && first % (records / 10) === 0) progress(`${formatCell(first)} records sent`);
    const indexes = Array.from({ length: RECORDS_PER_APPEND }, (_, nth) => first + nth);
    return tenant.append(indexes.map((index) => ({ book: bookName(index % books), data: payload(index) })));
  }
  await inLanes(APPENDS_IN_FLIGHT, (step) => step * RECORDS_PER_APPEND < records, append);
}

async function verifySample(tenant: Tenant, { books, records, sampleBooks }: Plan): Promise<void> {
  for (let sample = 0; sample < sampleBooks; sample++) {
    const index = Math.round((sample * (books - 1)) / (sampleBooks - 1));
    const book = tenant.book<Uint8Array>(bookName(index));
    await verifyPayloads(readBook(book), records / books, (nth) => index + nth * books);
  }
}

interface IndexReady {
  restoredPosition: number;
  position: number;
}

function lastIndexReady(output: string): IndexReady {
  const line = output.split("\n").findLast((each) => each.includes('"msg":"index ready"'));
  if (line === undefined) throw new Error('the server did not log "index ready"');
  return JSON.parse(line) as IndexReady;
}
