import type { Redis } from "ioredis";
import { lastValueFrom, take, tap } from "rxjs";
import type { Book, Tenant } from "weftlog";
import { consumerGroup, processor } from "weftlog/streams";
import { scratchDir } from "../../testbed/scratch.ts";
import { expectEqual, ratioTarget } from "../harness/contest.ts";
import { elapsedSeconds, inLanes, median } from "../harness/measure.ts";
import { progress, type Report, type Row, type Settings } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { startRedis } from "../systems/redis.ts";
import { startTenant } from "../systems/weftlog.ts";
import { payload, Tally } from "../workloads/payload.ts";

export const summary: string = "a consumer group against Redis XREADGROUP with XACK, and a processor against the group";

const FULL = { records: 300_000, trialRecords: 60_000, counts: [100, 1000, 5000], consumers: [1, 2, 4], repeats: 5 };
const QUICK = { records: 20_000, trialRecords: 5000, counts: [1000], consumers: [2], repeats: 1 };
type Plan = typeof FULL;

const KEYS = 10_000;
const LOAD_STEP = 1000;
const keyOf = (index: number): string => `key-${index % KEYS}`;

/** Records that both systems hold under one name. */
interface Backlog {
  name: string;
  records: number;
}

interface Way {
  name: string;
  /** Takes a new group through the backlog, until all is acknowledged. Gives the checks, which are not timed. */
  drain(backlog: Backlog, group: string, tally: Tally): Promise<() => Promise<void>>;
}

export async function run({ quick, disk }: Settings): Promise<Report> {
  const plan = quick ? QUICK : FULL;
  const tenant = await startTenant(scratchDir(disk));
  const redis = await startRedis(scratchDir(disk));
  const connections = Array.from({ length: Math.max(...plan.consumers) }, () => redis.connect());
  const trial = await load(tenant, connections[0]!, { name: "trial", records: plan.trialRecords });
  const backlog = await load(tenant, connections[0]!, { name: "backlog", records: plan.records });

  const ours = [groupWay(tenant), processorWay(tenant, false), processorWay(tenant, true)];
  const candidates = redisWays(`Redis ${redis.version}`, connections, plan);
  for (const warmUp of [...ours, candidates[0]!]) await measureRate(warmUp, trial);
  const tuning: { way: Way; rate: number }[] = [];
  for (const way of candidates) tuning.push({ way, rate: await measureRate(way, trial) });
  const best = tuning.reduce((fastest, each) => (each.rate > fastest.rate ? each : fastest)).way;

  const rates = new Map<Way, number[]>([best, ...ours].map((way) => [way, []]));
  for (let repeat = 0; repeat < plan.repeats; repeat++) {
    const turns = repeat % 2 === 0 ? [...rates] : [...rates].toReversed();
    for (const [way, measured] of turns) measured.push(await measureRate(way, backlog));
  }
  const [theirs = 0, group = 0, stateful = 0] = [...rates.values()].map(median);
  return {
    tables: { "Records handled and acknowledged a second": [...rates].map(([way, each]) => rateRow(way, each, group)) },
    targets: [
      ratioTarget("a group at least 3x Redis", group / theirs, 3),
      ratioTarget("a processor at least 0.5x a group", stateful / group, 0.5),
    ],
    details: {
      tuning: tuning.map(({ way, rate }) => ({ way: way.name, rate })),
      rates: Object.fromEntries([...rates].map(([way, each]) => [way.name, each])),
    },
  };
}

function rateRow({ name }: Way, rates: number[], groupRate: number): Row {
  const spread = { lowest: Math.min(...rates), highest: Math.max(...rates) };
  return { consumer: name, median: median(rates), ...spread, "of the group's": median(rates) / groupRate };
}

async function load(tenant: Tenant, redis: Redis, backlog: Backlog): Promise<Backlog> {
  const book = tenant.book<Uint8Array>(backlog.name);
  await book.create();
  const more = (step: number): boolean => step * LOAD_STEP < backlog.records;
  await inLanes(4, more, (step) => {
    const indexes = Array.from({ length: LOAD_STEP }, (_, nth) => step * LOAD_STEP + nth);
    const records = indexes.map((index) => ({ key: keyOf(index), data: payload(index) }));
    const pipeline = redis.pipeline();
    // The key is the field's name, which spares ioredis two values a record.
    for (const { key, data } of records) pipeline.xadd(backlog.name, "*", key, data);
    return Promise.all([book.append(records), pipeline.exec()]);
  });
  return backlog;
}

let runs = 0;

async function measureRate(way: Way, backlog: Backlog): Promise<number> {
  const tally = new Tally(backlog.records);
  let check: (() => Promise<void>) | undefined;
  const seconds = await elapsedSeconds(async () => (check = await way.drain(backlog, `run-${++runs}`, tally)));
  tally.verify();
  await check?.();
  progress(`${way.name}: ${formatCell(backlog.records / seconds)}/s`);
  return backlog.records / seconds;
}

function groupWay(tenant: Tenant): Way {
  return {
    name: "Weftlog group",
    async drain({ name, records }, groupName, tally) {
      const book = tenant.book<Uint8Array>(name);
      const group = consumerGroup(book, groupName);
      await lastValueFrom(group.consume((record) => tally.handle(record.data)).pipe(take(records)));
      await group.close();
      return async () => expectEqual("the group's lag", (await consumerGroup(book, groupName).describe()).lag, 0);
    },
  };
}

/** Counts each key's records. The nth of a key must get n, so the counts are checked as they are committed. */
function processorWay(tenant: Tenant, emits: boolean): Way {
  return {
    name: emits ? "Weftlog processor, state and an output" : "Weftlog processor, state",
    async drain({ name, records }, processorName, tally) {
      const output = tenant.book<number>(`${processorName}-counts`);
      const counter = processor<Uint8Array, number>(tenant.book<Uint8Array>(name), processorName);
      const errors = counter.run(async ({ key, data }, step) => {
        const index = await tally.handle(data);
        // oxlint-disable-next-line typescript/await-thenable -- handlers may await it, and that is the slower way
        const count = ((await step.state.get()) ?? 0) + 1;
        step.state.set(count);
        if (emits) step.emit({ book: output.name, key, data: count });
        return count - Math.floor(index / KEYS) - 1;
      });
      const check = tap((error: number) => expectEqual("a count's error", error, 0));
      await lastValueFrom(errors.pipe(take(records), check));
      await counter.close();
      return async () => {
        if (emits) await verifyCounts(output, records);
      };
    },
  };
}

async function verifyCounts(output: Book<number>, records: number): Promise<void> {
  const counts = new Map<string | undefined, number>();
  let found = 0;
  for await (const { key, data } of output.read()) {
    expectEqual("an output", data, (counts.get(key) ?? 0) + 1);
    counts.set(key, data);
    found++;
  }
  expectEqual("the number of outputs", found, records);
}

interface RedisSettings {
  count: number;
  /** Whether a batch's XACK travels with the next XREADGROUP, and so shares its round trip and its sync. */
  pipelined: boolean;
}

function redisWays(system: string, connections: Redis[], plan: Plan): Way[] {
  const way = (consumers: number, settings: RedisSettings): Way => ({
    name: `${system}, ${consumers} x COUNT ${settings.count}${settings.pipelined ? ", pipelined" : ""}`,
    async drain({ name }, group, tally) {
      const first = connections[0]!;
      await first.xgroup("CREATE", name, group, "0");
      const consume = (redis: Redis, index: number): Promise<void> =>
        consumeStream(redis, { stream: name, group, consumer: `consumer-${index}`, ...settings }, tally);
      await Promise.all(connections.slice(0, consumers).map(consume));
      return async () => expectEqual("what is pending", (await first.xpending(name, group))[0], 0);
    },
  });
  return plan.consumers.flatMap((consumers) =>
    plan.counts.flatMap((count) => [true, false].map((pipelined) => way(consumers, { count, pipelined }))),
  );
}

type StreamsReply = [stream: Buffer, entries: [id: Buffer, fields: [key: Buffer, data: Buffer]][]][] | null;

async function consumeStream(
  redis: Redis,
  { stream, group, consumer, count, pipelined }: RedisSettings & Record<"stream" | "group" | "consumer", string>,
  tally: Tally,
): Promise<void> {
  const read = ["GROUP", group, consumer, "COUNT", count, "STREAMS", stream, ">"] as const;
  for (let handled: string[] = []; ;) {
    const pipeline = redis.pipeline();
    if (handled.length > 0 && pipelined) pipeline.xack(stream, group, ...handled);
    else if (handled.length > 0) await redis.xack(stream, group, ...handled);
    const [error, reply] = (await pipeline.xreadgroupBuffer(...read).exec())!.at(-1)!;
    if (error) throw error;
    const entries = (reply as StreamsReply)?.[0]?.[1];
    if (entries === undefined) return;
    handled = [];
    for (const [id, [, data]] of entries) {
      await tally.handle(data);
      handled.push(id.toString("latin1"));
    }
  }
}
