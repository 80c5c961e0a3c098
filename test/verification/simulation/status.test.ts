/** What the leader and storage report, and what they keep quiet about. */
import { expect, test } from "vitest";
import { MAX_DOWN_MEMBERS } from "../../../apps/orderer/core/membership.ts";
import { ORDERERS } from "../../../packages/log/ports.ts";
import { timingFor } from "../../../packages/log/timing.ts";
import { range } from "../../client/records.ts";
import { TIMING } from "./plan.ts";
import { Scenario } from "./scenario.ts";

const { detectMs, absenceMs } = TIMING;

const downIn = (scenario) =>
  scenario.leader.orderer
    .report()
    .servers.filter(({ state }) => state === "down")
    .map(({ name }) => name)
    .sort();

test("dead processes are listed as down, by a new leader too, until they return or are removed", async () => {
  const scenario = await Scenario.start({ orderers: 3 });
  const { leader } = scenario;
  const [heir, standby] = scenario.all("orderer").filter((each) => each !== leader);
  const dead = [scenario.all("gateway")[1], standby, scenario.serversOf("s1")[0]];
  const names = (machines) => machines.map(({ name }) => name).sort();
  for (const machine of dead) machine.crash();
  await scenario.clock.runFor(4 * absenceMs);
  expect(scenario.changes("forget")).toHaveLength(1);
  expect(downIn(scenario)).toEqual(names(dead));

  // The next leader has never heard any of them.
  for (const machine of [leader, heir]) machine.crash();
  heir.start();
  await scenario.until("another leads", () => heir.orderer.leads);
  expect(downIn(scenario)).toEqual(names([...dead, leader]));

  for (const machine of dead) machine.start();
  await scenario.clock.runFor(2 * detectMs);
  expect(downIn(scenario)).toEqual([leader.name]);

  for (const machine of dead) machine.crash();
  await scenario.clock.runFor(2 * detectMs);
  for (const { name } of dead) await scenario.admin.complete("server.remove", { server: name });
  await scenario.clock.runFor(4 * absenceMs);
  expect(downIn(scenario)).toEqual([leader.name]);
});

test("a dead server that still has copies cannot be removed", async () => {
  const scenario = await Scenario.start({ storages: 2 });
  const [lost] = scenario.serversOf("s1");
  lost.crash();
  await scenario.clock.runFor(2 * absenceMs);
  expect((await scenario.askLeader({ type: "remove", server: lost.name })).problem.message).toContain(
    "wait for the repair",
  );
  expect(downIn(scenario)).toEqual([lost.name]);
});

test("a server that was drained, or came back with an empty disk, and an orderer that retired are not missed", async () => {
  const scenario = await Scenario.start({ storages: 4 });
  const [drained, wiped] = scenario.serversOf("s1");
  const standby = scenario.all("orderer").find((each) => each !== scenario.leader);
  await scenario.admin.complete("server.drain", { server: drained.name });
  standby.orderer.retire();
  for (const machine of [drained, standby]) machine.crash();
  await scenario.until("the first is forgotten", () => scenario.changes("forget").length === 1);
  wiped.replaceDisk();
  wiped.start();
  await scenario.until("both are forgotten", () => scenario.changes("forget").length === 2);
  await scenario.clock.runFor(detectMs);
  expect(downIn(scenario)).toEqual([]);
});

test("of processes that die under ever new names, only the latest are listed", async () => {
  const scenario = await Scenario.start();
  const names = range(MAX_DOWN_MEMBERS + 10).map((nth) => `pod-${1000 + nth}`);
  for (const name of names) {
    scenario.network.send(scenario.leader, ORDERERS, { type: "gateway-heartbeat", from: name, name, position: -1 });
    await scenario.clock.runFor(2);
  }
  await scenario.clock.runFor(3 * detectMs);
  expect(downIn(scenario)).toEqual(names.slice(10));
});

test("a copy with a gap is reported as short by its next heartbeat, since nothing after the gap is durable", async () => {
  const timing = timingFor();
  const scenario = await Scenario.start({ timing }, { policy: "mask" });
  const [server] = scenario.serversOf("s1");
  const shard = () => scenario.leader.orderer.report().shards[0];
  await scenario.append();
  await scenario.clock.runFor(timing.detectMs);
  expect(shard()).toMatchObject({ liveCopies: 3, repairing: 0 });

  const liftFetches = scenario.network.block(({ type }, from) => type === "fetch" && from === server);
  const liftStores = scenario.network.block(({ type }, _from, to) => type === "store" && to === server);
  await scenario.append();
  liftStores();
  await scenario.append();
  await scenario.clock.runFor(1.5 * timing.heartbeatMs);
  expect(shard()).toMatchObject({ liveCopies: 2, repairing: 1 });

  liftFetches();
  await scenario.until("the gap is filled", () => shard().liveCopies === 3);
});

test("an unknown petition is refused, and makes no entry", async () => {
  const scenario = await Scenario.start();
  const { position } = scenario.state;
  expect(await scenario.askLeader({ type: "unheardOf" })).toEqual({
    position,
    problem: { code: "invalid", message: 'the leader knows no petition "unheardOf"' },
  });
});

test("the scrub of a single process does not take a batch that awaits its commit for a damaged one", async () => {
  const timing = { ...TIMING, detectMs: Infinity, absenceMs: Infinity, outOfTouchMs: Infinity };
  const scenario = await Scenario.start({ isAlone: true, syncMs: 100, timing }, { copies: 1 });
  // A pass starts every 300 heartbeats.
  while (scenario.clock.nowMs < 700 * TIMING.heartbeatMs) await scenario.append();
  expect(scenario.trace.count("damaged batch found")).toBe(0);
});

test("a gateway that loses touch wakes its waiting readers, and one in touch leaves them be", async () => {
  const scenario = await Scenario.start();
  const [machine] = scenario.all("gateway");
  let wakes = 0;
  machine.gateway.role.watchers.watch(1, "a stream that never changes", () => wakes++);
  await scenario.clock.runFor(2 * TIMING.outOfTouchMs);
  expect(wakes).toBe(0);
  scenario.network.block((_message, _from, to) => to === machine);
  await scenario.until("the reader is woken", () => wakes);
  expect(machine.gateway.role.whyNotServing()).toContain("out of touch");
});

test("a gateway whose batches storage does not take is not ready until it does", async () => {
  const scenario = await Scenario.start();
  const gateway = scenario.all("gateway")[0].gateway.role;
  await scenario.append();
  const lift = scenario.network.block(({ type }) => type === "store");
  scenario.clients[0].append({ records: [{ book: "pinned" }] });
  await scenario.until("it is not ready", () => gateway.whyNotReady());
  expect(gateway.whyNotReady()).toContain("storage has not taken");
  lift();
  await scenario.until("it is ready", () => gateway.whyNotReady() === undefined);
});
