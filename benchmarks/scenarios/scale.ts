import type { NewRecord, Tenant } from "weftlog";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { expectEqual } from "../harness/contest.ts";
import { elapsedSeconds, inLanes, median, quantile, watchAnonymousMemory } from "../harness/measure.ts";
import { progress, type Report, type Settings } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { connectTo, readBook } from "../systems/weftlog.ts";
import { bookName, createBooks, scatter } from "../workloads/many-books.ts";
import { payload, verifyPayloads } from "../workloads/payload.ts";

export const summary: string = "memory and tag reads with 100 million records in a million books, against a tenth";

const TARGET_MB = 1000;
const MOST_READ_RATIO = 1.5;
/** Each book is visited once in a round, and gets a few records then, of which the first has the book's tag. */
const ROUNDS = 10;
const RECORDS_A_VISIT = 10;
const RECORDS_A_BOOK = ROUNDS * RECORDS_A_VISIT;
const VISITS_AN_APPEND = 10;
const APPENDS_IN_FLIGHT = 384;
const FULL = { books: 1_000_000, sampleBooks: 200, warmUpReads: 500, reads: 1000 };
const TENTH = { ...FULL, books: 100_000 };
const QUICK = { books: 1000, sampleBooks: 5, warmUpReads: 5, reads: 20 };
type Plan = typeof FULL;

/** A server that has been loaded, killed and started again. */
interface Loaded {
  books: number;
  tenant: Tenant;
  figures: Record<string, number>;
  /** Ends the watch, and gives the peak since the first start. */
  peakMb(): number;
  readsMs: number[];
}

export async function run({ quick, disk, case: only }: Settings): Promise<Report> {
  if (only !== undefined && only !== "tenth") throw new Error("the one case of scale is tenth");
  const plan = quick ? QUICK : only === undefined ? FULL : TENTH;
  const small = await loadAndRestart(plan.books / 10, plan, disk);
  const large = await loadAndRestart(plan.books, plan, disk);
  // The two take turns read by read, so that the machine's drift falls on both alike.
  for (let step = 0; step < plan.warmUpReads + plan.reads; step++) {
    for (const side of step % 2 === 0 ? [small, large] : [large, small]) {
      const ms = await readTag(side, Math.floor(scatter(step) * side.books));
      if (step >= plan.warmUpReads) side.readsMs.push(ms);
    }
  }
  const [smallFigures, largeFigures] = [figuresOf(small), figuresOf(large)];
  const rows = Object.keys(largeFigures).map((figure) => ({
    figure,
    [`${formatCell(small.books)} books`]: smallFigures[figure]!,
    [`${formatCell(large.books)} books`]: largeFigures[figure]!,
  }));
  const peakMb = large.peakMb();
  const ratio = median(large.readsMs) / median(small.readsMs);
  return {
    tables: { [`Books of ${RECORDS_A_BOOK} records each`]: rows },
    targets: [
      { goal: "under 1 GB of anonymous memory", measured: `${formatCell(peakMb)} MB`, met: peakMb < TARGET_MB },
      {
        goal: `a tag read within ${MOST_READ_RATIO}x its time at a tenth of the size`,
        measured: `${formatCell(ratio)}x`,
        met: ratio <= MOST_READ_RATIO,
      },
    ],
  };
}

function figuresOf(side: Loaded): Record<string, number> {
  return {
    ...side.figures,
    "tag read, p50 ms": median(side.readsMs),
    "tag read, p99 ms": quantile(side.readsMs, 0.99),
    "peak anonymous memory, MB": side.peakMb(),
  };
}

async function loadAndRestart(books: number, { sampleBooks }: Plan, disk: string): Promise<Loaded> {
  const server = await startServer({ data: scratchDir(disk) });
  const peakOfLoad = watchAnonymousMemory(server.pid);
  const writer = await connectTo(server);
  const createSeconds = await elapsedSeconds(() => createBooks(writer.tenant("bench"), books));
  progress(`${formatCell(books)} books made`);
  const loadSeconds = await elapsedSeconds(() => load(writer.tenant("bench"), books));
  const loadMb = peakOfLoad();

  await server.kill("SIGKILL");
  await writer.close();
  const readySeconds = await elapsedSeconds(() => server.restart());
  const peakOfReads = watchAnonymousMemory(server.pid);
  const tenant = (await connectTo(server)).tenant("bench");
  await verifySample(tenant, books, sampleBooks);
  const figures = {
    records: books * RECORDS_A_BOOK,
    "books created a second": books / createSeconds,
    "records appended a second": (books * RECORDS_A_BOOK) / loadSeconds,
    "seconds to ready after kill -9": readySeconds,
    "seqs replayed": seqsReplayed(server.output()),
  };
  return { books, tenant, figures, peakMb: () => Math.max(loadMb, peakOfReads()), readsMs: [] };
}

function tagOf(book: number): string {
  return `order:${book}`;
}

/** Visit v goes to book v mod `books`, so every book stays active to the end. */
async function load(tenant: Tenant, books: number): Promise<void> {
  function append(step: number): Promise<unknown> {
    const records: (NewRecord<Uint8Array> & { book: string })[] = [];
    for (let visit = step * VISITS_AN_APPEND; visit < (step + 1) * VISITS_AN_APPEND; visit++) {
      const [book, first] = [bookName(visit % books), visit * RECORDS_A_VISIT];
      if (visit > 0 && visit % books === 0) progress(`${formatCell(first)} records sent`);
      records.push({ book, data: payload(first), tags: [tagOf(visit % books)] });
      for (let nth = 1; nth < RECORDS_A_VISIT; nth++) records.push({ book, data: payload(first + nth) });
    }
    return tenant.append(records);
  }
  await inLanes(APPENDS_IN_FLIGHT, (step) => step * VISITS_AN_APPEND < books * ROUNDS, append);
}

/** The number of the payload that is a book's nth record. */
function payloadAt(books: number, book: number, nth: number): number {
  return (Math.floor(nth / RECORDS_A_VISIT) * books + book) * RECORDS_A_VISIT + (nth % RECORDS_A_VISIT);
}

async function verifySample(tenant: Tenant, books: number, sampleBooks: number): Promise<void> {
  for (let sample = 0; sample < sampleBooks; sample++) {
    const book = Math.round((sample * (books - 1)) / (sampleBooks - 1));
    await verifyPayloads(readBook(tenant.book(bookName(book))), RECORDS_A_BOOK, (nth) => payloadAt(books, book, nth));
  }
}

/** Reads all the records of a book's tag, which lie evenly over the whole log. Gives the milliseconds. */
async function readTag({ tenant, books }: Loaded, book: number): Promise<number> {
  const startMs = performance.now();
  const { records } = await tenant.book<Uint8Array>(bookName(book)).page({ tag: tagOf(book) });
  const ms = performance.now() - startMs;
  const isRight = records.every(({ data }, round) =>
    payload(payloadAt(books, book, round * RECORDS_A_VISIT)).equals(data),
  );
  expectEqual(`whether ${tagOf(book)} was read as written`, isRight && records.length === ROUNDS, true);
  return ms;
}

function seqsReplayed(output: string): number {
  const line = output.split("\n").findLast((each) => each.includes('"msg":"index ready"'));
  if (line === undefined) throw new Error('the server did not log "index ready"');
  const { position, restoredPosition } = JSON.parse(line) as { position: number; restoredPosition: number };
  return position - restoredPosition;
}
