import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { tumbling, windows } from "../../packages/sdk/libraries/streams/index.ts";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { clientOf } from "../forgetting/disk.ts";
import { watch } from "./streams/grouping.ts";

test("with idleMs, no record is late because the server was away while a producer went on", async () => {
  const server = await startServer();
  const clients = [await clientOf(server), await clientOf(server)];
  const [producer, consumer] = clients.map((client) => client.tenant("acme"));
  await producer.create();
  await Promise.all(["in", "late"].map((name) => producer.book(name).create()));
  const eventTime = { of: ({ data }) => data, late: { book: "late" }, idleMs: 1500 };
  const count = (name) => {
    const handle = windows(consumer.book("in"), name, { window: tumbling(100), leaseMs: 1000, eventTime });
    return watch(handle.aggregate({ initial: () => 0, add: (sum) => sum + 1 }, ({ value }) => value));
  };
  const live = count("live");
  const appends = [];
  const timer = setInterval(() => appends.push(producer.book("in").append({ key: "k", data: Date.now() })), 20);
  await until("a window", () => live.seen.length > 0);
  await server.kill();
  // The length of the outage is the input here.
  await sleep(2500);
  await server.restart();
  clearInterval(timer);
  await Promise.all(appends);
  const counted = ({ seen }) => seen.reduce((sum, value) => sum + value, 0);
  for (const run of [live, count("replay")]) {
    await until(
      "every record",
      async () => counted(run) + (await producer.book("late").count()).count >= appends.length,
    );
    expect(counted(run)).toBe(appends.length);
  }
  await Promise.all(clients.map((client) => client.close()));
});
