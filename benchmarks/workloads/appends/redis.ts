import type { Redis } from "ioredis";
import { succeed } from "../../../testbed/child.ts";
import { type Entrant, expectEqual, type Rate, type Way } from "../../harness/contest.ts";
import { provideProgram } from "../../harness/provide.ts";
import { readStream, type RedisServer } from "../../systems/redis.ts";
import { wayOf } from "./load.ts";
import type { Drain, Pool } from "./pool.ts";

export const KEY: string = "run";

export function drainOf(redis: Redis): Drain {
  return async (take) => {
    for await (const data of readStream(redis, KEY)) take(data);
    await redis.del(KEY);
  };
}

export interface Entries {
  /** The fields and values of the nth entry. */
  fields(nth: number): (string | Buffer)[];
  /** Checks the stream, and empties it. */
  verify(count: number, redis: Redis): Promise<void>;
}

/** As strings, which ioredis writes faster than buffers. */
export function entriesOf(pool: Pool): Entries {
  const entries = pool.payloads.map((payload) => ["d", payload.toString()]);
  return {
    fields: (nth) => entries[nth % entries.length]!,
    verify: (count, redis) => pool.verify(count, drainOf(redis)),
  };
}

/** With each of `inFlight` entries unanswered: auto-pipelined, and shared among four explicit pipelines. */
export function ioredisEntrant(server: RedisServer, entries: Entries, inFlight: number[]): Entrant {
  const plain = server.connect();
  const automatic = server.connect({ enableAutoPipelining: true });
  const verify = (count: number): Promise<void> => entries.verify(count, plain);
  const pipelines = (lanes: number, size: number): Way<Rate> => {
    function send(step: number): Promise<unknown> {
      const pipeline = plain.pipeline();
      for (let nth = 0; nth < size; nth++) pipeline.xadd(KEY, "*", ...entries.fields(step * size + nth));
      return pipeline.exec();
    }
    return wayOf({ name: `${lanes} pipelines of ${size}`, lanes, size, send, verify });
  };
  const send = (step: number): Promise<unknown> => automatic.xadd(KEY, "*", ...entries.fields(step));
  const ways = inFlight.flatMap((lanes) => [
    pipelines(4, lanes / 4),
    wayOf({ name: `${lanes} auto-pipelined`, lanes, size: 1, send, verify }),
  ]);
  return { system: `Redis ${server.version}, ioredis`, ways };
}

export type Pipelining = [connections: number, depth: number];

/** It takes a count and not a time, so each run's count comes from the rate of the one before. */
export async function redisBenchmarkEntrant(server: RedisServer, pool: Pool, tries: Pipelining[]): Promise<Entrant> {
  const program = await provideProgram("redis-benchmark");
  const redis = server.connect();
  // It repeats one command.
  const payload = pool.at(0).toString();
  let perSecond = 50_000;
  const way = ([connections, depth]: Pipelining): Way<Rate> => ({
    name: `-c ${connections} -P ${depth}`,
    async run(ms) {
      // Its clock counts whole milliseconds.
      const count = connections * depth * Math.ceil((perSecond * Math.max(ms, 20)) / 1000 / connections / depth);
      const flags = ["-h", "127.0.0.1", "-p", server.port, "-c", connections, "-P", depth, "-n", count, "--csv"];
      const csv = await succeed(program, [...flags.map(String), "XADD", KEY, "*", "d", payload]);
      perSecond = Number(/^"XADD[^"]*","([\d.]+)"/m.exec(csv)?.[1]);
      if (!(perSecond > 0)) throw new Error(`redis-benchmark printed no rate:\n${csv}`);
      await verifySample(redis, payload, count);
      return { perSecond };
    },
  });
  return { system: `Redis ${server.version}, redis-benchmark`, ways: tries.map(way) };
}

async function verifySample(redis: Redis, payload: string, count: number): Promise<void> {
  expectEqual("the stream's length", await redis.xlen(KEY), count);
  const first = await redis.xrange(KEY, "-", "+", "COUNT", 500);
  const last = await redis.xrevrange(KEY, "+", "-", "COUNT", 500);
  for (const [id, [, data]] of [...first, ...last]) expectEqual(`entry ${id}`, data, payload);
  await redis.del(KEY);
}
