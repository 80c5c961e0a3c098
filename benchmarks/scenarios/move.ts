import type { Book, Client, Tenant } from "weftlog";
import { startCluster } from "../../testbed/cluster.ts";
import { expectEqual } from "../harness/contest.ts";
import { elapsedSeconds, inLanes, median } from "../harness/measure.ts";
import { chosenCases, progress, type Report, type Row, type Settings } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { recordTimeline } from "../harness/timeline.ts";
import { connectTo, readBook } from "../systems/weftlog.ts";
import { createTenants } from "../workloads/appends/tenants.ts";
import { payload, verifyPayloads } from "../workloads/payload.ts";

export const summary: string = "the pause in a tenant's writes while it moves to another log, by the tenant's size";

const TARGET_MS = 2000;
const RECORDS_AN_APPEND = 1000;
const NEIGHBOUR_PER_SECOND = 200;

interface Shape {
  records: number;
  books: number;
  /** Appends that are offered during the move. */
  perSecond: number;
}

const SHAPES: Record<string, Shape> = {
  small: { records: 1000, books: 1, perSecond: 2000 },
  large: { records: 3_000_000, books: 10, perSecond: 2000 },
  books: { records: 100_000, books: 50_000, perSecond: 2000 },
  busy: { records: 100_000, books: 1, perSecond: 30_000 },
};

export async function run(settings: Settings): Promise<Report> {
  const { quick, disk } = settings;
  const cluster = await startCluster({ disk });
  const connect = (): Promise<Client> => connectTo({ url: cluster.urls[0]!, token: cluster.token });
  const [client, other] = [await connect(), await connect()];
  await client.logs.add("second");
  await cluster.until("both logs' shards", ({ shards }) => shards.length === 2);
  const [neighbour] = await createTenants<Uint8Array>(other, quick ? 20 : 1000);
  const rows: Row[] = [];
  for (const full of chosenCases(SHAPES, settings)) {
    const shape = quick ? { records: 1000, books: Math.min(full.books, 20), perSecond: 200 } : full;
    const tenant = client.tenant(`moving-${rows.length}`);
    await fill(tenant, shape);
    const moves: Move[] = [];
    while (moves.length < (quick ? 1 : 3)) moves.push(await measure(tenant, neighbour!, shape, moves.length));
    const written = moves.reduce((sum, { appends }) => sum + appends, shape.records);
    let found = 0;
    for await (const { records } of tenant.pages()) found += records.length;
    expectEqual("the number of the tenant's records", found, written);
    rows.push({
      records: shape.records,
      books: shape.books,
      "appends a second": shape.perSecond,
      "move, s": median(moves.map(({ seconds }) => seconds)),
      "longest pause, ms": Math.max(...moves.map(({ pauseMs }) => pauseMs)),
      "a neighbour's, ms": Math.max(...moves.map(({ neighbourMs }) => neighbourMs)),
    });
  }
  const longestMs = Math.max(...rows.map((row) => Number(row["longest pause, ms"])));
  const goal = `a pause of under ${formatCell(TARGET_MS)} ms, whatever the tenant's size`;
  return {
    tables: { "Three moves of each tenant": rows },
    targets: [{ goal, measured: `${formatCell(longestMs)} ms`, met: longestMs < TARGET_MS }],
  };
}

async function fill(tenant: Tenant, { records, books }: Shape): Promise<void> {
  await tenant.create();
  await inLanes(
    256,
    (book) => book < books,
    (book) => tenant.book(`book-${book}`).create(),
  );
  const recordAt = (index: number): { book: string; data: Uint8Array; tags: string[] } => ({
    book: `book-${index % books}`,
    data: payload(index),
    tags: [`user:${index % 1000}`],
  });
  await inLanes(
    8,
    (nth) => nth * RECORDS_AN_APPEND < records,
    (nth) =>
      tenant.append(Array.from({ length: RECORDS_AN_APPEND }, (_, at) => recordAt(nth * RECORDS_AN_APPEND + at))),
  );
}

interface Move {
  seconds: number;
  appends: number;
  pauseMs: number;
  neighbourMs: number;
}

async function measure(tenant: Tenant, neighbour: Book<Uint8Array>, { perSecond }: Shape, nth: number): Promise<Move> {
  const book = tenant.book<Uint8Array>(`live-${nth}`);
  await book.create();
  const log = (await tenant.get()).log === "main" ? "second" : "main";
  let moving: Promise<number> | undefined;
  const move = (): Promise<number> => (moving ??= elapsedSeconds(() => tenant.move({ log })));
  const offer = { beforeMs: 500, afterMs: 500, event: move };
  const [own, beside] = await Promise.all([
    recordTimeline({ ...offer, perSecond, append: (index) => book.append({ data: payload(index) }) }),
    recordTimeline({
      ...offer,
      perSecond: NEIGHBOUR_PER_SECOND,
      append: (index) => neighbour.append({ data: payload(index) }),
    }),
  ]);
  await verifyPayloads(readBook(book), own.appends);
  const seconds = await move();
  progress(`${tenant.name}: ${formatCell(seconds)} s, with a pause of ${formatCell(own.longestGapMs)} ms`);
  return { seconds, appends: own.appends, pauseMs: own.longestGapMs, neighbourMs: beside.longestGapMs };
}
