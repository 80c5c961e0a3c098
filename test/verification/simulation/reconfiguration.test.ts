import { expect, test } from "vitest";
import { ORDERERS } from "../../../packages/log/ports.ts";
import * as front from "./front.ts";
import { TIMING } from "./plan.ts";
import { Stage } from "./stage.ts";

const { detectMs, absenceMs } = TIMING;

test("a finalized shard stays readable, and its placements follow the line of successors", () => {
  const stage = new Stage({ storages: 6 }, { shards: 3 });
  const records = () => ["s1", "s2", "s3"].map((name) => stage.state.shards.get(name)!.records);
  const seqs: unknown[] = [];
  const growth = () => {
    stage.clock.runFor(50);
    const before = records();
    for (let count = 0; count < 4; count++) seqs.push(stage.append());
    return records().map((count, index) => count - before[index]!);
  };
  expect(growth()).toEqual([4, 0, 0]);
  stage.ask({ type: "finalizeShard", shard: "s1", successor: "s3" });
  expect(growth()).toEqual([0, 0, 4]);
  stage.ask({ type: "addShard" });
  stage.ask({ type: "finalizeShard", shard: "s3", successor: "s2", graceMs: 0 });
  expect(growth()).toEqual([0, 4, 0]);
  expect(stage.read()).toEqual(seqs);
  stage.verify();
});

test("a read of a pinned book asks only the servers of its shard", () => {
  const stage = new Stage({ storages: 6 }, { shards: 3 });
  const seqs = Array.from({ length: 6 }, () => {
    stage.append({ records: [{ book: "anywhere" }] });
    return stage.append();
  });
  stage.clock.runFor(50);
  const fetches = stage.overhear("fetch");
  expect(stage.read()).toEqual(seqs);
  expect(fetches).not.toEqual([]);
  expect(stage.state.shards.get("s1")!.servers).toEqual(expect.arrayContaining(fetches.map(({ to }) => to)));
  stage.read({ book: "anywhere" });
  expect(new Set(fetches.map(({ segment }) => stage.state.segments.get(segment)!.shard)).size).toBeGreaterThan(1);
});

test("a silent gateway's segments are sealed, and no other's", () => {
  const stage = new Stage();
  const [kept, lost] = stage.all("gateway");
  const writers = () => [...stage.state.open.values()].map(({ writer }) => writer);
  const seq = stage.append({}, stage.clients[1]);
  expect(writers()).toEqual([kept!.runId, lost!.runId]);
  lost!.crash();
  stage.clock.runFor(2 * detectMs);
  expect(writers()).toEqual([kept!.runId]);
  lost!.start();
  stage.clock.runFor(detectMs);
  expect(stage.read()).toEqual([seq]);
  stage.verify();
});

test.each(["open", "sealed"])("a holder that missed batches pulls them, with the segment %s", (kind) => {
  const stage = new Stage({}, { policy: "mask" });
  const laggard = stage.serversOf("s1")[0]!;
  stage.network.block(({ type }, _, to) => type === "store" && to === laggard);
  const lift = stage.network.block(({ type }, from) => type === "fetch" && from === laggard);
  stage.append();
  if (kind === "sealed") stage.ask({ type: "seal", segment: 1 });
  expect(stage.ledger.lacks(laggard.diskId, 1)).toBe(1);
  lift();
  stage.until("it has pulled the batch", () => stage.ledger.lacks(laggard.diskId, 1) === 0);
  expect(stage.state.open.has(1)).toBe(kind === "open");
  stage.verify();
});

test("a server that holds only a finalized shard's segments is watched, and its copies are made again", () => {
  const stage = new Stage({ storages: 4 }, { shards: 2 });
  const seq = stage.append();
  stage.ask({ type: "finalizeShard", shard: "s1", graceMs: 0 });
  for (const holder of stage.serversOf("s1")) {
    holder.replaceDisk();
    stage.settle(() => stage.missingCopy());
  }
  expect(stage.read()).toEqual([seq]);
  stage.verify();
});

/** Drains a holder of segment 1, and holds its recruit back from getting any batch. */
function recruitInVain() {
  const stage = new Stage();
  stage.append();
  const leaver = stage.serversOf("s1")[0]!;
  const liftFetches = stage.network.block(({ type }) => type === "fetched");
  const segment = stage.state.segments.get(1)!;
  const heartbeats = stage.overhear("storage-heartbeat");
  stage.clock.runFor(detectMs);
  stage.ask({ type: "drain", server: leaver.name });
  stage.until("a server is recruited", () => segment.recruit);
  return { stage, leaver, segment, liftFetches, heartbeats };
}

test("a holder leaves only for a durable replacement, and drops its copy only on applying that entry", () => {
  const { stage, leaver, segment, liftFetches } = recruitInVain();
  stage.clock.runFor(2 * absenceMs);
  expect(segment.holders).toContain(leaver.diskId);

  const liftEntries = stage.withholdEntries(leaver);
  liftFetches();
  stage.until("the segment is handed over", () => !segment.holders.includes(leaver.diskId));
  stage.clock.runFor(absenceMs);
  expect(stage.ledger.lacks(leaver.diskId, 1)).toBe(0);

  liftEntries();
  stage.until("the copy is dropped", () => stage.ledger.lacks(leaver.diskId, 1) === segment.batches);
  stage.verify();
});

test('"copied" does not count from before the last change of holders', () => {
  const { stage, segment, heartbeats } = recruitInVain();
  const recruit = stage.server(segment.recruit!.to);
  const stale = { ...heartbeats.find(({ from }) => from === recruit.diskId)!, copied: [segment.id] };
  stage.network.block(({ type }, from) => type === "storage-heartbeat" && from === recruit);
  for (let left = 10; left > 0; left--) {
    stage.leader!.process!.receive(ORDERERS, stale);
    stage.clock.runFor(TIMING.heartbeatMs);
  }
  expect(segment.recruit?.to).toBe(recruit.diskId);
  expect(stage.changes("handover")).toEqual([]);
  stage.verify();
});

test.each([
  ["replace", 2 * detectMs],
  ["replace", 4 * absenceMs],
  ["finalize", 2 * detectMs],
] as const)("under %s, a server removed by %d ms of false suspicion comes back as a spare", (policy, silentMs) => {
  const stage = new Stage({}, { policy });
  const seated = () => stage.serversOf(stage.state.heirOf("s1")!.name);
  const [suspect, other] = seated();
  const seqs = [stage.append()];
  const lift = stage.network.block(({ type }, from) => type === "storage-heartbeat" && from === suspect);
  stage.clock.runFor(silentMs);
  lift();
  stage.clock.runFor(2 * detectMs);
  expect(seated()).not.toContain(suspect);

  other!.crash();
  seqs.push(stage.append());
  expect(seated()).toContain(suspect);
  expect(stage.read()).toEqual(seqs);
  stage.verify();
});

test("repair keeps to its pace while the log takes appends, and not while it is idle", () => {
  const bytesPerSecond = 500;
  const repair = (isBusy: boolean) => {
    const gateway = { cacheBytes: 1, segmentLimits: { bytes: 1e6, batches: 4 } };
    const stage = new Stage({ repairBytesPerSecond: bytesPerSecond, gateway });
    for (let count = 0; count < 100; count++) stage.append();
    stage.clock.runFor(detectMs);
    const fetched = stage.overhear("fetched");
    const startedMs = stage.clock.nowMs;
    const work = () => {
      stage.clients[0]!.append({ records: [{ book: "pinned" }] });
      if (stage.clock.nowMs < startedMs + 2000) stage.clock.after(20, work);
    };
    if (isBusy) work();
    stage.ask({ type: "drain", server: stage.serversOf("s1")[0]!.name });
    stage.clock.runFor(2000);
    return { stage, bytes: fetched.flatMap(({ items }) => items).reduce((sum, item) => sum + item.length, 0) };
  };
  const [busy, idle] = [repair(true), repair(false)];
  expect(idle.stage.missingCopy()).toBeUndefined();
  expect(idle.bytes).toBeGreaterThan(8 * bytesPerSecond);
  // Two seconds' worth, and the pulls that were under way when the pace was reached.
  expect(busy.bytes).toBeGreaterThan(0);
  expect(busy.bytes).toBeLessThan(5 * bytesPerSecond);
  busy.stage.verify();
});

test("a log whose spares have mostly left for good still replaces a failed server", () => {
  const stage = new Stage({ storages: 7 });
  const spares = stage.all("storage").filter((each) => !stage.serversOf("s1").includes(each));
  for (const spare of spares.slice(1)) spare.crash();
  stage.clock.runFor(3 * absenceMs);
  stage.serversOf("s1")[0]!.crash();
  expect(stage.append()).toBeTypeOf("number");
  stage.verify();
});

test("disks that were replaced do not count as servers that the leader fails to hear", () => {
  const stage = new Stage({ timing: { ...TIMING, absenceMs: 600_000 } });
  const seqs = [stage.append()];
  for (let round = 0; round < 5; round++) {
    const machine = stage.serversOf("s1")[0]!;
    machine.replaceDisk();
    machine.start();
    stage.settle(() => stage.missingCopy());
    seqs.push(stage.append());
  }
  expect(stage.read()).toEqual(seqs);
  stage.verify();
});

test("a machine that is back with an empty disk does not fill two seats of a new shard", () => {
  const stage = new Stage({ storages: 2 });
  const machine = stage.all("storage")[0]!;
  machine.replaceDisk();
  machine.start();
  stage.until("it joins", () => stage.state.servers.has(machine.diskId));
  let answer: object | undefined;
  stage.clients[0]!.link.call(front.petition({ type: "addShard", policy: "mask" }), (given) => (answer = given));
  stage.until("the leader rules", () => answer);
  expect(answer).toMatchObject({ code: "unavailable" });
  stage.verify();
});
