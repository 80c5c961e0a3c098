import { expect, test } from "vitest";
import { until } from "../../testbed/until.ts";
import { Load, loadedCluster, watchedCluster } from "./load.ts";

const SMALLEST = { policy: "replace", copies: 1 } as const;

function leaderOtherThan(cluster, { name }) {
  return cluster.until("another leader", ({ logs }) => logs[0].leader !== undefined && logs[0].leader !== name);
}

test("a standby takes over from a leader that is killed, frozen or cut off", async () => {
  const { cluster, load } = await loadedCluster({ orderers: 2, gateways: 2, detectMs: 600, proxied: true });
  for (const [fault, cure] of [
    ["kill", "restart"],
    ["freeze", "thaw"],
    ["isolate", "rejoin"],
  ]) {
    const leader = await cluster.leader();
    await leader[fault]();
    await load.progress();
    await leaderOtherThan(cluster, leader);
    await leader[cure]();
    await cluster.ready();
    await load.progress();
  }
  await load.finishAndVerify();
});

test("a leader that is told to stop hands over before it goes", async () => {
  const { cluster, load } = await loadedCluster({ ...SMALLEST, orderers: 2, detectMs: 3000 });
  const leader = await cluster.leader();
  const standby = cluster.all("orderer").find((orderer) => orderer !== leader);
  expect(await leader.stop()).toMatchObject({ code: 0 });
  await leaderOtherThan(cluster, leader);
  expect(standby.events("orderer bids for the lead: the leader steps down")).not.toEqual([]);
  await load.finishAndVerify();
});

test("clients leave a gateway that is killed, and it rebuilds its index from an empty disk", async () => {
  const { cluster, load } = await loadedCluster({ policy: "replace", shards: 2, gateways: 2 });
  const [first, second] = cluster.all("gateway");
  await first.wipe();
  await load.progress();
  await first.restart();
  await first.ready();
  expect(first.events("index ready").at(-1)).toMatchObject({ restoredPosition: 0 });

  await second.kill();
  await load.progress();
  await second.restart();
  await load.finishAndVerify();
  expect(cluster.output()).not.toContain("indexes disagree");
});

test("the cluster goes on when the JetStream leader of three is killed", async () => {
  const { cluster, load } = await loadedCluster({ natsServers: 3, orderers: 2, gateways: 2 });
  const leader = await cluster.nats.leaderOf(0);
  await cluster.nats.kill(leader);
  await load.progress();
  await cluster.nats.restart(leader);
  await load.finishAndVerify();
});

test("the cluster goes on when every process, and NATS, is killed at once", async () => {
  const { cluster, load } = await loadedCluster({ policy: "replace", shards: 2, orderers: 2, gateways: 2 });
  await Promise.all([cluster.nats.kill(0), ...cluster.members.map((member) => member.kill())]);
  await Promise.all([cluster.nats.restart(0), ...cluster.members.map((member) => member.restart())]);
  await cluster.ready();
  await load.finishAndVerify();
  await cluster.repaired();
});

test.each([
  ["gateway", "storage", "orderer", "nats"],
  ["nats", "gateway", "orderer", "storage"],
  ["nats", "storage", "gateway", "orderer"],
  ["orderer", "nats", "storage", "gateway"],
])("the roles may start as %s, %s, %s, %s", async (...order) => {
  const cluster = await watchedCluster({ ...SMALLEST, gateways: 0, orderers: 0, storage: 0 });
  if (order[0] !== "nats") await cluster.nats.kill(0);
  for (const role of order) {
    if (role !== "nats") await (await cluster.add(role)).child.printed(/\n/);
    else if (order[0] !== "nats") await cluster.nats.restart(0);
  }
  await cluster.ready();
  await (await Load.start(cluster)).finishAndVerify();
});

test("each role refuses a data directory of another cluster", async () => {
  const old = await loadedCluster(SMALLEST);
  await old.load.finishAndVerify();
  const [{ entries }] = (await old.cluster.status()).logs;
  for (const member of old.cluster.members.toReversed()) await member.stop();

  const { cluster, load } = await loadedCluster(SMALLEST);
  await cluster.until("a longer metalog", ({ logs }) => logs[0].entries > entries);
  const strangers = [];
  for (const { role, data } of old.cluster.members) strangers.push(await cluster.add(role, { data }));
  for (const stranger of strangers) {
    await until(`${stranger.name} to end`, () => !stranger.child.running);
    expect((await stranger.child.exited).code).toBeGreaterThan(0);
    expect(stranger.output()).toContain("another cluster");
  }
  await load.finishAndVerify();
});
