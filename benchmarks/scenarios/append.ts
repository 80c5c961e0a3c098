import { scratchDir } from "../../test/support/scratch.ts";
import { startServer } from "../../test/support/server.ts";
import { elapsedSeconds, inLanes, median, quantile } from "../measure.ts";
import { payload, verifyPayloads } from "../payload.ts";
import { readStream, startRedis } from "../redis.ts";
import { progress, type Report, type Row, type Settings } from "../scenario.ts";
import { formatCell } from "../table.ts";
import { connectTo, readBook } from "../weftlog.ts";

export const summary: string = "128 B single-record appends, against Redis Streams with appendfsync always";

const TARGET_RATIO = 2;
const FULL = { inFlight: [256, 1024, 4096, 16_384], tuneSeconds: 1.5, runSeconds: 3, repeats: 5, lone: 2000 };
const QUICK = { inFlight: [1024], tuneSeconds: 0.2, runSeconds: 0.3, repeats: 1, lone: 50 };
type Plan = typeof FULL;

/** One way to keep appends in flight: `lanes` loops, each sending `size` appends at a step. */
interface Way {
  name: string;
  lanes: number;
  size: number;
  send(step: number): Promise<unknown>;
}

interface Side {
  name: string;
  ways(inFlight: number): Way[];
  appendAlone(index: number): Promise<unknown>;
  /** Checks that the stream holds payloads 0 to `count` - 1 in order, then starts an empty one. */
  verifyAndReset(count: number): Promise<void>;
}

interface Contestant {
  side: Side;
  way: Way;
  rates: number[];
}

export async function run({ quick, disk }: Settings): Promise<Report> {
  const plan = quick ? QUICK : FULL;
  const tuning: Row[] = [];
  const ours = await tune(await weftlogSide(disk), plan, tuning);
  const theirs = await tune(await redisSide(disk), plan, tuning);
  for (let repeat = 0; repeat < plan.repeats; repeat++) {
    for (const { side, way, rates } of repeat % 2 === 0 ? [ours, theirs] : [theirs, ours]) {
      rates.push(await measureRate(side, way, plan.runSeconds));
    }
  }
  const ratio = median(ours.rates) / median(theirs.rates);
  return {
    tables: {
      "Concurrent appends a second": [ours, theirs].map(rateRow),
      "One append at a time": [await measureLone(ours.side, plan.lone), await measureLone(theirs.side, plan.lone)],
    },
    targets: [
      { goal: `at least ${TARGET_RATIO}x Redis`, measured: `${formatCell(ratio)}x`, met: ratio >= TARGET_RATIO },
    ],
    details: { tuning, rates: { [ours.side.name]: ours.rates, [theirs.side.name]: theirs.rates } },
  };
}

async function tune(side: Side, plan: Plan, tuning: Row[]): Promise<Contestant> {
  const ways = plan.inFlight.flatMap((inFlight) => side.ways(inFlight));
  for (const warmUp of side.ways(1024)) await measureRate(side, warmUp, plan.tuneSeconds / 2);
  const trials: { way: Way; rate: number }[] = [];
  for (const way of ways) trials.push({ way, rate: await measureRate(side, way, plan.tuneSeconds) });
  tuning.push(...trials.map(({ way, rate }) => ({ system: side.name, way: way.name, rate })));
  return { side, way: trials.reduce((best, trial) => (trial.rate > best.rate ? trial : best)).way, rates: [] };
}

async function measureRate(side: Side, way: Way, seconds: number): Promise<number> {
  const start = performance.now();
  const more = (): boolean => performance.now() - start < seconds * 1000;
  const count = way.size * (await inLanes(way.lanes, more, (step) => way.send(step)));
  const rate = count / ((performance.now() - start) / 1000);
  await side.verifyAndReset(count);
  progress(`${side.name}, ${way.name}: ${formatCell(rate)}/s`);
  return rate;
}

async function measureLone(side: Side, count: number): Promise<Row> {
  const ms: number[] = [];
  for (let index = 0; index < count; index++) ms.push(1000 * (await elapsedSeconds(() => side.appendAlone(index))));
  await side.verifyAndReset(count);
  return { system: side.name, "p50 ms": median(ms), "p99 ms": quantile(ms, 0.99) };
}

function rateRow({ side, way, rates }: Contestant): Row {
  const spread = { lowest: Math.min(...rates), highest: Math.max(...rates) };
  return { system: side.name, "best way": way.name, median: median(rates), ...spread };
}

async function weftlogSide(disk: string): Promise<Side> {
  const tenant = (await connectTo(await startServer({ data: scratchDir(disk) }))).tenant("bench");
  let runs = 0;
  let book = tenant.book<Uint8Array>("run-0");
  await tenant.create();
  await book.create();
  const append = (index: number): Promise<unknown> => book.append({ data: payload(index) });
  return {
    name: "Weftlog",
    ways: (inFlight) => [{ name: `${inFlight} in flight`, lanes: inFlight, size: 1, send: append }],
    appendAlone: append,
    async verifyAndReset(count) {
      await verifyPayloads(readBook(book), count);
      book = tenant.book<Uint8Array>(`run-${++runs}`);
      await book.create();
    },
  };
}

async function redisSide(disk: string): Promise<Side> {
  const server = await startRedis(scratchDir(disk));
  const plain = server.connect();
  const automatic = server.connect({ enableAutoPipelining: true });
  const pipelines = (lanes: number, size: number): Way => ({
    name: `${lanes} pipelines of ${size}`,
    lanes,
    size,
    send(step) {
      const pipeline = plain.pipeline();
      for (let nth = 0; nth < size; nth++) pipeline.xadd("run", "*", "d", payload(step * size + nth));
      return pipeline.exec();
    },
  });
  const send = (index: number): Promise<unknown> => automatic.xadd("run", "*", "d", payload(index));
  return {
    name: `Redis ${server.version}`,
    ways: (inFlight) => [
      { name: `${inFlight} in flight, auto-pipelined`, lanes: inFlight, size: 1, send },
      pipelines(2, inFlight / 2),
      pipelines(8, inFlight / 8),
    ],
    appendAlone: (index) => plain.xadd("run", "*", "d", payload(index)),
    async verifyAndReset(count) {
      await verifyPayloads(readStream(plain, "run"), count);
      await plain.del("run");
    },
  };
}
