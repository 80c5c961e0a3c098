/** A worker process for the scenario `services`. Its argument is Redis's port. */
import { Worker } from "bullmq";
import type { Job } from "../workloads/messages.ts";
import { obey } from "../workloads/services/orders.ts";

const connection = { host: "127.0.0.1", port: Number(process.argv[2]) };

obey({
  start({ name, concurrency = 1 }, note) {
    const worker = new Worker<Job>(name, async ({ data }) => note(data.index), { connection, concurrency });
    return () => worker.close();
  },
});
