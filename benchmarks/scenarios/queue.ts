import type { Tenant } from "weftlog";
import { queue } from "weftlog/queue";
import { scratchDir } from "../../testbed/scratch.ts";
import { compare } from "../harness/contest.ts";
import { startPeer } from "../harness/peer.ts";
import { chosenCases, joinReports, type Report, type Settings } from "../harness/scenario.ts";
import { startTenant } from "../systems/weftlog.ts";
import { type Job, queueSide, type QueueSystem } from "../workloads/messages.ts";
import { measureQueueRoutes } from "../workloads/queue-routes.ts";

export const summary: string = "messages pushed, handled and acknowledged, against BullMQ on Redis, and over HTTP";

const CASES = {
  bullmq: againstBullMq,
  http: (settings: Settings) => measureQueueRoutes(scratchDir(settings.disk), settings),
};

export async function run(settings: Settings): Promise<Report> {
  const reports: Report[] = [];
  for (const measure of chosenCases(CASES, settings)) reports.push(await measure(settings));
  return joinReports(reports);
}

async function againstBullMq({ quick, disk }: Settings): Promise<Report> {
  const theirs = await startPeer("bullmq", scratchDir(disk), quick);
  const ours = queueSide(queuesOf(await startTenant(scratchDir(disk))), quick);
  return compare({ unit: "Messages", ours, theirs, least: 2, loneMost: 3, quick });
}

function queuesOf(tenant: Tenant): QueueSystem {
  return {
    name: "Weftlog",
    async open(name, { workers, concurrency }, handle) {
      const jobs = queue<Job>(tenant, name);
      const consumers = Array.from({ length: workers }, () => queue<Job>(tenant, name));
      for (const consumer of consumers) consumer.work(handle, { concurrency });
      return {
        push: (batch) => Promise.all(batch.map((job) => jobs.push(job))),
        async unfinished() {
          const { ready, delayed, inFlight, dead } = await jobs.depth();
          if (dead > 0) throw new Error(`${dead} messages became dead letters`);
          return ready + delayed + inFlight;
        },
        close: () => Promise.all([jobs, ...consumers].map((each) => each.close())),
      };
    },
  };
}
