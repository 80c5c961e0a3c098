import { expect, test } from "vitest";
import { ORDERERS } from "../../../packages/log/ports.ts";
import { TIMING } from "./plan.ts";
import { Scenario } from "./scenario.ts";

const { detectMs, absenceMs } = TIMING;

test("a finalized shard stays readable, and its placements follow the line of successors", async () => {
  const scenario = await Scenario.start({ storages: 6 }, { shards: 3 });
  const records = () => ["s1", "s2", "s3"].map((name) => scenario.state.shards.get(name)!.records);
  const seqs: unknown[] = [];
  const growth = async () => {
    await scenario.clock.runFor(50);
    const before = records();
    for (let count = 0; count < 4; count++) seqs.push(await scenario.append());
    return records().map((count, index) => count - before[index]!);
  };
  expect(await growth()).toEqual([4, 0, 0]);
  await scenario.admin.complete("shard.finalize", { shard: "s1", successor: "s3" });
  expect(await growth()).toEqual([0, 0, 4]);
  await scenario.admin.complete("shard.add", {});
  await scenario.admin.complete("shard.finalize", { shard: "s3", successor: "s2", graceSeconds: 0 });
  expect(await growth()).toEqual([0, 4, 0]);
  expect(await scenario.read()).toEqual(seqs);
  await scenario.verify();
});

test("a read of a pinned book asks only the servers of its shard", async () => {
  const scenario = await Scenario.start({ storages: 6 }, { shards: 3 });
  const seqs: unknown[] = [];
  for (let count = 0; count < 6; count++) {
    await scenario.append({ records: [{ book: "anywhere" }] });
    seqs.push(await scenario.append());
  }
  await scenario.clock.runFor(50);
  const fetches = scenario.capture("fetch");
  expect(await scenario.read()).toEqual(seqs);
  expect(fetches).not.toEqual([]);
  expect(scenario.state.shards.get("s1")!.servers).toEqual(expect.arrayContaining(fetches.map(({ to }) => to)));
  await scenario.read({ book: "anywhere" });
  expect(new Set(fetches.map(({ segment }) => scenario.state.segments.get(segment)!.shard)).size).toBeGreaterThan(1);
});

test("a silent gateway's segments are sealed, and no other's", async () => {
  const scenario = await Scenario.start();
  const [kept, lost] = scenario.all("gateway");
  const writers = () => [...scenario.state.open.values()].map(({ writer }) => writer);
  const seq = await scenario.append({}, scenario.clients[1]);
  expect(writers()).toEqual([kept!.runId, lost!.runId]);
  lost!.crash();
  await scenario.clock.runFor(2 * detectMs);
  expect(writers()).toEqual([kept!.runId]);
  lost!.start();
  await scenario.clock.runFor(detectMs);
  expect(await scenario.read()).toEqual([seq]);
  await scenario.verify();
});

test.each(["open", "sealed"])("a holder that missed batches pulls them, with the segment %s", async (kind) => {
  const scenario = await Scenario.start({}, { policy: "mask" });
  const lagging = scenario.serversOf("s1")[0]!;
  scenario.network.block(({ type }, _, to) => type === "store" && to === lagging);
  const lift = scenario.network.block(({ type }, from) => type === "fetch" && from === lagging);
  await scenario.append();
  if (kind === "sealed") await scenario.askLeader({ type: "seal", segment: 1 });
  expect(scenario.monitor.lacks(lagging.diskId, 1)).toBe(1);
  lift();
  await scenario.until("it has pulled the batch", () => scenario.monitor.lacks(lagging.diskId, 1) === 0);
  expect(scenario.state.open.has(1)).toBe(kind === "open");
  await scenario.verify();
});

test("a server that holds only a finalized shard's segments is watched, and its copies are made again", async () => {
  const scenario = await Scenario.start({ storages: 4 }, { shards: 2 });
  const seq = await scenario.append();
  await scenario.admin.complete("shard.finalize", { shard: "s1", graceSeconds: 0 });
  for (const holder of scenario.serversOf("s1")) {
    holder.replaceDisk();
    await scenario.settle(() => scenario.missingCopy());
  }
  expect(await scenario.read()).toEqual([seq]);
  await scenario.verify();
});

/** Drains a holder of segment 1, and holds its recruit back from getting any batch. */
async function startStalledRepair() {
  const scenario = await Scenario.start();
  await scenario.append();
  const leaver = scenario.serversOf("s1")[0]!;
  const liftFetches = scenario.network.block(({ type }) => type === "fetched");
  const segment = scenario.state.segments.get(1)!;
  const heartbeats = scenario.capture("storage-heartbeat");
  await scenario.clock.runFor(detectMs);
  await scenario.admin.complete("server.drain", { server: leaver.name });
  await scenario.until("a server is recruited", () => segment.recruit);
  return { scenario, leaver, segment, liftFetches, heartbeats };
}

test("a holder leaves only for a durable replacement, and drops its copy only on applying that entry", async () => {
  const { scenario, leaver, segment, liftFetches } = await startStalledRepair();
  await scenario.clock.runFor(2 * absenceMs);
  expect(segment.holders).toContain(leaver.diskId);

  const liftEntries = scenario.withholdEntries(leaver);
  liftFetches();
  await scenario.until("the segment is handed over", () => !segment.holders.includes(leaver.diskId));
  await scenario.clock.runFor(absenceMs);
  expect(scenario.monitor.lacks(leaver.diskId, 1)).toBe(0);

  liftEntries();
  await scenario.until("the copy is dropped", () => scenario.monitor.lacks(leaver.diskId, 1) === segment.batches);
  await scenario.verify();
});

test('"copied" does not count from before the last change of holders', async () => {
  const { scenario, segment, heartbeats } = await startStalledRepair();
  const recruit = scenario.server(segment.recruit!.to);
  const stale = { ...heartbeats.find(({ from }) => from === recruit.diskId)!, copied: [segment.id] };
  scenario.network.block(({ type }, from) => type === "storage-heartbeat" && from === recruit);
  for (let left = 10; left > 0; left--) {
    scenario.leader!.process!.receive(ORDERERS, stale);
    await scenario.clock.runFor(TIMING.heartbeatMs);
  }
  expect(segment.recruit?.to).toBe(recruit.diskId);
  expect(scenario.changes("handover")).toEqual([]);
  await scenario.verify();
});

test.each([
  ["replace", 2 * detectMs],
  ["replace", 4 * absenceMs],
  ["finalize", 2 * detectMs],
] as const)(
  "under %s, a server removed by %d ms of false suspicion comes back as a spare",
  async (policy, silentMs) => {
    const scenario = await Scenario.start({}, { policy });
    const seated = () => scenario.serversOf(scenario.state.successorOf("s1")!.name);
    const [suspect, other] = seated();
    const seqs = [await scenario.append()];
    const lift = scenario.network.block(({ type }, from) => type === "storage-heartbeat" && from === suspect);
    await scenario.clock.runFor(silentMs);
    lift();
    await scenario.clock.runFor(2 * detectMs);
    expect(seated()).not.toContain(suspect);

    other!.crash();
    seqs.push(await scenario.append());
    expect(seated()).toContain(suspect);
    expect(await scenario.read()).toEqual(seqs);
    await scenario.verify();
  },
);

test("repair keeps to its pace while the log takes appends, and not while it is idle", async () => {
  const bytesPerSecond = 500;
  const repair = async (isBusy: boolean) => {
    const gateway = { cacheBytes: 1, segmentLimits: { bytes: 1e6, batches: 4 } };
    const scenario = await Scenario.start({ repairBytesPerSecond: bytesPerSecond, gateway });
    for (let count = 0; count < 100; count++) await scenario.append();
    await scenario.clock.runFor(detectMs);
    const fetched = scenario.capture("fetched");
    const startedMs = scenario.clock.nowMs;
    const work = () => {
      scenario.clients[0]!.append({ records: [{ book: "pinned" }] });
      if (scenario.clock.nowMs < startedMs + 2000) scenario.clock.after(20, work);
    };
    if (isBusy) work();
    await scenario.admin.complete("server.drain", { server: scenario.serversOf("s1")[0]!.name });
    await scenario.clock.runFor(2000);
    return { scenario, bytes: fetched.flatMap(({ items }) => items).reduce((sum, item) => sum + item.length, 0) };
  };
  const [busy, idle] = [await repair(true), await repair(false)];
  expect(idle.scenario.missingCopy()).toBeUndefined();
  expect(idle.bytes).toBeGreaterThan(8 * bytesPerSecond);
  // Two seconds' worth, and the pulls that were under way when the pace was reached.
  expect(busy.bytes).toBeGreaterThan(0);
  expect(busy.bytes).toBeLessThan(5 * bytesPerSecond);
  await busy.scenario.verify();
});

test("a log whose spares have mostly left for good still replaces a failed server", async () => {
  const scenario = await Scenario.start({ storages: 7 });
  const spares = scenario.all("storage").filter((each) => !scenario.serversOf("s1").includes(each));
  for (const spare of spares.slice(1)) spare.crash();
  await scenario.clock.runFor(3 * absenceMs);
  scenario.serversOf("s1")[0]!.crash();
  expect(await scenario.append()).toBeTypeOf("number");
  await scenario.verify();
});

test("disks that were replaced do not count as servers that the leader fails to hear", async () => {
  const scenario = await Scenario.start({ timing: { ...TIMING, absenceMs: 600_000 } });
  const seqs = [await scenario.append()];
  for (let round = 0; round < 5; round++) {
    const machine = scenario.serversOf("s1")[0]!;
    machine.replaceDisk();
    machine.start();
    await scenario.settle(() => scenario.missingCopy());
    seqs.push(await scenario.append());
  }
  expect(await scenario.read()).toEqual(seqs);
  await scenario.verify();
});

test("a machine that is back with an empty disk does not fill two seats of a new shard", async () => {
  const scenario = await Scenario.start({ storages: 2 });
  const machine = scenario.all("storage")[0]!;
  machine.replaceDisk();
  machine.start();
  await scenario.until("it joins", () => scenario.state.servers.has(machine.diskId));
  let answer: object | undefined;
  scenario.admin.call("shard.add", { policy: "mask" }, (given) => (answer = given));
  await scenario.until("the leader replies", () => answer);
  expect(answer).toMatchObject({ code: "unavailable" });
  await scenario.verify();
});
