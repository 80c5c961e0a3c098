import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { quantile } from "../harness/measure.ts";
import { progress, type Report, type Row, type Settings } from "../harness/scenario.ts";
import { connectTo } from "../systems/weftlog.ts";
import * as answers from "../workloads/nexmark/answers.ts";
import { generate } from "../workloads/nexmark/generator.ts";
import * as queries from "../workloads/nexmark/queries.ts";
import { drainBacklog, measureLatencies, type Query } from "../workloads/nexmark/trial.ts";

export const summary: string = "NEXMark's queries 1, 2, 3, 5 and 8, exactly once: rate, latency and checked results";

const SEED = 1;
const OFFERED_PER_SECOND = 10_000;
const BACKLOG_WINDOW_MS = 10_000;
/** Shorter than NEXMark's 10 s, so that a short run closes many. */
const LIVE_WINDOW_MS = 250;

const QUERIES: Query[] = [
  { title: "1, currency", reads: ["bids"], start: queries.currencyConversion, answers: answers.convertedBids },
  { title: "2, selection", reads: ["bids"], start: queries.selection, answers: answers.selectedBids },
  { title: "3, local items", reads: ["people", "auctions"], start: queries.localItems, answers: answers.localAuctions },
  { title: "5, hot items", reads: ["bids"], start: queries.hotItems, answers: answers.windowLeaders, revises: true },
  {
    title: "8, new sellers",
    reads: ["people", "auctions"],
    start: queries.newSellers,
    answers: answers.sellersOfTheirFirstWindow,
  },
];

export async function run({ quick, disk }: Settings): Promise<Report> {
  const client = await connectTo(await startServer({ data: scratchDir(disk) }));
  const backlog = generate(SEED, quick ? 20_000 : 400_000, OFFERED_PER_SECOND);
  const live = backlog.slice(0, (quick ? 1 : 6) * OFFERED_PER_SECOND);
  const rows: Row[] = [];
  for (const [index, query] of QUERIES.entries()) {
    progress(`query ${query.title}`);
    const [first, second] = [client.tenant(`backlog-${index}`), client.tenant(`live-${index}`)];
    const seconds = await drainBacklog({ tenant: first, query, events: backlog, windowMs: BACKLOG_WINDOW_MS });
    const trial = { tenant: second, query, events: live, windowMs: LIVE_WINDOW_MS };
    const latencies = await measureLatencies(trial, OFFERED_PER_SECOND);
    const records = backlog.filter((event) => query.reads.includes(event.book)).length;
    rows.push({
      query: query.title,
      "records read": records,
      "records/s": records / seconds,
      "answers timed": latencies.length,
      "p50 ms": quantile(latencies, 0.5),
      "p99 ms": quantile(latencies, 0.99),
    });
  }
  const title = `One worker: rate over a backlog of ${backlog.length} events, latency at ${OFFERED_PER_SECOND} events/s`;
  // A wrong answer ends the run with an error.
  return { tables: { [title]: rows }, targets: [] };
}
