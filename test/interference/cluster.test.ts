import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { startCluster } from "../../testbed/cluster.ts";
import { until } from "../../testbed/until.ts";
import { keepOn, newBook, NOISES, trickle } from "./neighbours.ts";

const on = (shard) => ({ placement: { shards: [shard] } });

test("any gateway names a culprit that came through another, and not a busier tenant on another shard", async () => {
  const cluster = await startCluster({ shards: 2, policy: "replace", copies: 1, gateways: 2, detectMs: 5000 });
  const [near, far] = await Promise.all(cluster.urls.map((url) => cluster.connect({ url })));
  const victim = await newBook(near, "victim", on("s1"));
  const busy = await newBook(near, "busy", on("s2"));
  const culprit = await newBook(far, "culprit", on("s1"));
  const records = Array(100).fill({ data: 1 });
  const loads = [
    trickle([victim]),
    keepOn(1, () => busy.append(records).then(() => sleep(20))),
    await NOISES.large(culprit),
  ];
  const isSlowed = async () => (await far.interference()).pairs[0]?.seconds > 0.3 && loads[1].turns() > 10;
  await until("the far gateway knows of the near one's waits", isSlowed);
  const rows = Object.fromEntries((await far.activity()).tenants.map((row) => [row.tenant, row]));
  await Promise.all(loads.map(({ stop }) => stop()));

  expect(rows.busy.appendRecordsPerSecond).toBeGreaterThan(rows.culprit.appendRecordsPerSecond);
  const { pairs } = await far.interference();
  expect(pairs[0]).toMatchObject({ victim: "victim", culprit: "culprit", resource: "window" });
  expect(pairs.filter((pair) => pair.resource === "window" && Object.values(pair).includes("busy"))).toEqual([]);
  expect(await near.interference()).toEqual({ pairs });

  await near.logs.add("second");
  const apart = await newBook(near, "apart", {}, { log: "second" });
  await until("a tenant of another log shows", async () => {
    await apart.append({ data: 1 });
    return (await far.activity()).tenants.some(({ tenant }) => tenant === "apart");
  });
});
