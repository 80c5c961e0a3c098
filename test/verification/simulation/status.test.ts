/** What the leader and storage report, and what they keep quiet about. */
import { expect, test } from "vitest";
import { MAX_DOWN_MEMBERS } from "../../../apps/orderer/core/membership.ts";
import { ORDERERS } from "../../../packages/log/ports.ts";
import { timingFor } from "../../../packages/log/timing.ts";
import { range } from "../../client/records.ts";
import { TIMING } from "./plan.ts";
import { Stage } from "./stage.ts";

const { detectMs, absenceMs } = TIMING;

const downIn = (stage) =>
  stage.leader.orderer
    .report()
    .servers.filter(({ state }) => state === "down")
    .map(({ name }) => name)
    .sort();

function rulingOn(stage, petition) {
  const rulings = [];
  stage.all("gateway")[0].gateway.leaderClient.ask(petition, (ruling) => rulings.push(ruling));
  stage.until("the leader rules", () => rulings[0]);
  return rulings[0];
}

test("dead processes are listed as down, by a new leader too, until they return or are removed", () => {
  const stage = new Stage({ orderers: 3 });
  const { leader } = stage;
  const [heir, standby] = stage.all("orderer").filter((each) => each !== leader);
  const dead = [stage.all("gateway")[1], standby, stage.serversOf("s1")[0]];
  const names = (machines) => machines.map(({ name }) => name).sort();
  for (const machine of dead) machine.crash();
  stage.clock.runFor(4 * absenceMs);
  expect(stage.changes("forget")).toHaveLength(1);
  expect(downIn(stage)).toEqual(names(dead));

  // The next leader has never heard any of them.
  for (const machine of [leader, heir]) machine.crash();
  heir.start();
  stage.until("another leads", () => heir.orderer.leads);
  expect(downIn(stage)).toEqual(names([...dead, leader]));

  for (const machine of dead) machine.start();
  stage.clock.runFor(2 * detectMs);
  expect(downIn(stage)).toEqual([leader.name]);

  for (const machine of dead) machine.crash();
  stage.clock.runFor(2 * detectMs);
  for (const { name } of dead) stage.ask({ type: "remove", server: name });
  stage.clock.runFor(4 * absenceMs);
  expect(downIn(stage)).toEqual([leader.name]);
});

test("a dead server that still has copies cannot be removed", () => {
  const stage = new Stage({ storages: 2 });
  const [lost] = stage.serversOf("s1");
  lost.crash();
  stage.clock.runFor(2 * absenceMs);
  expect(rulingOn(stage, { type: "remove", server: lost.name }).problem.message).toContain("wait for the repair");
  expect(downIn(stage)).toEqual([lost.name]);
});

test("a server that was drained, or came back with an empty disk, and an orderer that retired are not missed", () => {
  const stage = new Stage({ storages: 4 });
  const [drained, wiped] = stage.serversOf("s1");
  const standby = stage.all("orderer").find((each) => each !== stage.leader);
  stage.ask({ type: "drain", server: drained.name });
  standby.orderer.retire();
  for (const machine of [drained, standby]) machine.crash();
  stage.until("the first is forgotten", () => stage.changes("forget").length === 1);
  wiped.replaceDisk();
  wiped.start();
  stage.until("both are forgotten", () => stage.changes("forget").length === 2);
  stage.clock.runFor(detectMs);
  expect(downIn(stage)).toEqual([]);
});

test("of processes that die under ever new names, only the latest are listed", () => {
  const stage = new Stage();
  const names = range(MAX_DOWN_MEMBERS + 10).map((nth) => `pod-${1000 + nth}`);
  for (const name of names) {
    stage.network.send(stage.leader, ORDERERS, { type: "gateway-heartbeat", from: name, name, position: -1 });
    stage.clock.runFor(2);
  }
  stage.clock.runFor(3 * detectMs);
  expect(downIn(stage)).toEqual(names.slice(10));
});

test("a copy with a gap is reported as short by its next heartbeat, since nothing after the gap is durable", () => {
  const timing = timingFor();
  const stage = new Stage({ timing }, { policy: "mask" });
  const [server] = stage.serversOf("s1");
  const shard = () => stage.leader.orderer.report().shards[0];
  stage.append();
  stage.clock.runFor(timing.detectMs);
  expect(shard()).toMatchObject({ liveCopies: 3, repairing: 0 });

  const liftFetches = stage.network.block(({ type }, from) => type === "fetch" && from === server);
  const liftStores = stage.network.block(({ type }, _from, to) => type === "store" && to === server);
  stage.append();
  liftStores();
  stage.append();
  stage.clock.runFor(1.5 * timing.heartbeatMs);
  expect(shard()).toMatchObject({ liveCopies: 2, repairing: 1 });

  liftFetches();
  stage.until("the gap is filled", () => shard().liveCopies === 3);
});

test("an unknown petition is refused, and makes no entry", () => {
  const stage = new Stage();
  const { position } = stage.state;
  expect(rulingOn(stage, { type: "unheardOf" })).toEqual({
    position,
    problem: { code: "invalid", message: 'the leader knows no petition "unheardOf"' },
  });
});

test("the scrub of a single process does not take a batch that awaits its commit for a damaged one", () => {
  const timing = { ...TIMING, detectMs: Infinity, absenceMs: Infinity, outOfTouchMs: Infinity };
  const stage = new Stage({ isAlone: true, syncMs: 100, timing }, { copies: 1 });
  // A pass starts every 300 heartbeats.
  while (stage.clock.nowMs < 700 * TIMING.heartbeatMs) stage.append();
  expect(stage.trace.count("damaged batch found")).toBe(0);
});

test("a gateway that loses touch wakes its waiting readers, and one in touch leaves them be", () => {
  const stage = new Stage();
  const [machine] = stage.all("gateway");
  let wakes = 0;
  machine.gateway.watchers.watch(1, "a stream that never changes", () => wakes++);
  stage.clock.runFor(2 * TIMING.outOfTouchMs);
  expect(wakes).toBe(0);
  stage.network.block((_message, _from, to) => to === machine);
  stage.until("the reader is woken", () => wakes);
  expect(machine.gateway.whyNotServing()).toContain("out of touch");
});

test("a gateway whose batches storage does not take is not ready until it does", () => {
  const stage = new Stage();
  const { gateway } = stage.all("gateway")[0];
  stage.append();
  const lift = stage.network.block(({ type }) => type === "store");
  stage.clients[0].append({ records: [{ book: "pinned" }] });
  stage.until("it is not ready", () => gateway.whyNotReady());
  expect(gateway.whyNotReady()).toContain("storage has not taken");
  lift();
  stage.until("it is ready", () => gateway.whyNotReady() === undefined);
});
