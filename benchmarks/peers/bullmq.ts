import { Queue, Worker } from "bullmq";
import { defer } from "../../testbed/cleanup.ts";
import type { Side } from "../harness/contest.ts";
import { type RedisServer, startRedis } from "../systems/redis.ts";
import { type Job, queueSide, type QueueSystem } from "../workloads/messages.ts";
import { packageVersion } from "./version.ts";

/** Finished jobs are removed, as ours are, and the stream of events that nobody reads is kept short. */
const QUEUE_OPTIONS = { defaultJobOptions: { removeOnComplete: true }, streams: { events: { maxLen: 100 } } };

export async function start(dir: string, quick: boolean): Promise<Side> {
  return queueSide(bullMqOn(await startRedis(dir)), quick);
}

export function bullMqOn({ port, version }: RedisServer): QueueSystem {
  const connection = { host: "127.0.0.1", port };
  return {
    name: `BullMQ ${packageVersion("bullmq")} on Redis ${version}`,
    async open(name, { workers, concurrency }, handle) {
      const queue = new Queue<Job>(name, { connection, ...QUEUE_OPTIONS });
      const worker = (): Worker<Job> => new Worker<Job>(name, ({ data }) => handle(data), { connection, concurrency });
      const all = [...Array.from({ length: workers }, worker), queue];
      const close = (): Promise<unknown> => Promise.all(all.splice(0).map((each) => each.close()));
      defer(close);
      await Promise.all(all.map((each) => each.waitUntilReady()));
      return {
        push: (jobs) => queue.addBulk(jobs.map((data) => ({ name: "job", data }))),
        unfinished: () => queue.getJobCountByTypes("waiting", "active", "delayed"),
        close,
      };
    },
  };
}
