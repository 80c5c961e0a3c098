import { join } from "node:path";
import { Cluster } from "../../testbed/cluster.ts";

const PROCESSES = { orderer: 2, storage: 3, gateway: 2 };

/** Starts the processes of a cluster's sample on their directories in `folder`. */
export async function startSampleCluster(nats, folder: string) {
  // Slow to suspect a process, so that it can share the machine with other tests.
  const cluster = new Cluster(nats, { detectMs: 2000 });
  for (const [role, count] of Object.entries(PROCESSES)) {
    for (let n = 1; n <= count; n++) await cluster.add(role, { data: join(folder, `${role}-${n}`) });
  }
  await cluster.ready();
  return cluster;
}
