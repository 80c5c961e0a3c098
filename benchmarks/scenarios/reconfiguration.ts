import { setTimeout as sleep } from "node:timers/promises";
import type { Book, Client } from "weftlog";
import { DEFAULT_DETECT_MS } from "../../packages/log/timing.ts";
import { POLICIES, type Policy } from "../../packages/wire/status.ts";
import { cleanUp, cleanupMark } from "../../testbed/cleanup.ts";
import { type Cluster, startCluster } from "../../testbed/cluster.ts";
import { inLanes, median } from "../harness/measure.ts";
import { progress, type Report, type Row, type Settings, type Target } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { BUCKET_MS, recordTimeline, type Timeline } from "../harness/timeline.ts";
import { connectTo, readBook } from "../systems/weftlog.ts";
import { CALM, type ClusterEvent, EVENTS } from "../workloads/cluster-events.ts";
import { payload, verifyPayloads } from "../workloads/payload.ts";

export const summary: string = "gaps in a cluster's acknowledgements at half load, while it changes and fails";

const FULL = { runs: 5, inFlight: [1024, 4096, 16_384], capacityMs: 1500, beforeMs: 500, afterMs: 2000 };
const QUICK = { runs: 1, inFlight: [4096], capacityMs: 500, beforeMs: 100, afterMs: 500 };
type Plan = typeof FULL;

const CALM_FACTOR = 2;
const CALM_MARGIN_MS = 50;
const DETECTION_MARGIN_MS = 300;
/** Failovers of one shard that are this far apart do not count as a streak. */
const FAILOVER_SPACING_MS = 5 * DEFAULT_DETECT_MS;

interface Series {
  policy: Policy;
  event: ClusterEvent;
  timelines: Timeline[];
}

interface Rig {
  cluster: Cluster;
  client: Client;
  newBook(): Promise<Book<Uint8Array>>;
}

export async function run({ quick, disk }: Settings): Promise<Report> {
  const plan = quick ? QUICK : FULL;
  const loads: Row[] = [];
  const all: Series[] = [];
  for (const policy of POLICIES) {
    const mark = cleanupMark();
    const rig = await startRig(policy, disk);
    const capacity = await measureCapacity(rig, plan);
    progress(`${policy}: capacity ${formatCell(capacity)}/s`);
    loads.push({ policy, capacity, offered: capacity / 2 });
    all.push(...(await measureEvents(rig, policy, capacity / 2, plan)));
    await cleanUp(mark);
  }
  const calmMs = gapOf(all.find(({ event }) => event === CALM)!);
  const series = all.map(({ policy, event, timelines }) => ({ policy, event: event.name, timelines }));
  return {
    tables: { "Appends a second": loads, "Longest gap between acknowledgements, in ms": all.map(rowOf) },
    targets: all.flatMap((each) => targetsOf(each, calmMs)),
    details: { bucketMs: BUCKET_MS, series },
  };
}

async function startRig(policy: Policy, disk: string): Promise<Rig> {
  // Three seats under Mask; otherwise two and a spare.
  const cluster = await startCluster({ policy, storage: 3, orderers: 2, disk });
  const client = await connectTo({ url: cluster.urls[0]!, token: cluster.token });
  const tenant = client.tenant("bench");
  await tenant.create();
  let books = 0;
  async function newBook(): Promise<Book<Uint8Array>> {
    const book = tenant.book<Uint8Array>(`run-${books++}`);
    await book.create();
    return book;
  }
  return { cluster, client, newBook };
}

/** The best rate over the plan's windows, after a warm-up. */
async function measureCapacity(rig: Rig, plan: Plan): Promise<number> {
  const rates: number[] = [];
  for (const inFlight of [plan.inFlight[0]!, ...plan.inFlight]) {
    const book = await rig.newBook();
    const startMs = performance.now();
    const more = (): boolean => performance.now() - startMs < plan.capacityMs;
    const count = await inLanes(inFlight, more, (index) => book.append({ data: payload(index) }));
    rates.push((1000 * count) / (performance.now() - startMs));
    await verifyPayloads(readBook(book), count);
  }
  return Math.max(...rates.slice(1));
}

async function measureEvents(rig: Rig, policy: Policy, perSecond: number, plan: Plan): Promise<Series[]> {
  const all = EVENTS[policy].map((event): Series => ({ policy, event, timelines: [] }));
  let nextFailoverMs = 0;
  for (let nth = 0; nth < plan.runs; nth++) {
    for (const { event, timelines } of all) {
      if (event.failsOver) {
        await sleep(Math.max(0, nextFailoverMs - performance.now()));
        nextFailoverMs = performance.now() + FAILOVER_SPACING_MS;
      }
      const book = await rig.newBook();
      const step = await event.prepare(rig.cluster, rig.client, nth);
      const append = (index: number): Promise<unknown> => book.append({ data: payload(index) });
      const timeline = await recordTimeline({ ...plan, perSecond, append, event: () => step.happen() });
      progress(`${policy}, ${event.name}: ${formatCell(timeline.longestGapMs)} ms`);
      timelines.push(timeline);
      await verifyPayloads(readBook(book), timeline.appends);
      await step.undo?.();
      await rig.cluster.ready();
      await rig.cluster.repaired();
    }
  }
  return all;
}

function gapOf({ timelines }: Series): number {
  return median(timelines.map(({ longestGapMs }) => longestGapMs));
}

function rowOf(series: Series): Row {
  const { policy, event, timelines } = series;
  const gaps = timelines.map(({ longestGapMs }) => longestGapMs);
  return {
    policy,
    event: event.name,
    median: gapOf(series),
    lowest: Math.min(...gaps),
    highest: Math.max(...gaps),
    "slowest append": median(timelines.map(({ slowestMs }) => slowestMs)),
  };
}

function targetsOf(series: Series, calmMs: number): Target[] {
  const { policy, event } = series;
  if (event.target === undefined) return [];
  const [limitMs, why] =
    event.target === "calm"
      ? [Math.max(CALM_FACTOR * calmMs, calmMs + CALM_MARGIN_MS), `${CALM_FACTOR}x calm, or ${CALM_MARGIN_MS} ms more`]
      : [DEFAULT_DETECT_MS + DETECTION_MARGIN_MS, `detection and ${DETECTION_MARGIN_MS} ms`];
  const goal = `${policy}, ${event.name}: a gap of at most ${formatCell(limitMs)} ms (${why})`;
  return [{ goal, measured: `${formatCell(gapOf(series))} ms`, met: gapOf(series) <= limitMs }];
}
