import { expect, test } from "vitest";
import * as front from "./front.ts";
import { TIMING } from "./plan.ts";
import { Stage } from "./stage.ts";

const { detectMs } = TIMING;

test("log time runs on when the leader's clock is set back, and under a new leader whose clock is behind", () => {
  const stage = new Stage();
  const times = [stage.state.time];
  const step = () => {
    stage.clock.runFor(100);
    stage.append();
    times.push(stage.state.time);
  };
  const leader = stage.leader!;
  for (const orderer of stage.all("orderer")) orderer.wallOffsetMs = orderer === leader ? -60_000 : -3_600_000;
  step();
  leader.crash();
  step();
  step();
  expect(stage.leader).not.toBe(leader);
  expect(times).toEqual(times.toSorted((a, b) => a - b));
  expect(times[1]).toBeGreaterThan(times[0]!);
  expect(times[3]).toBeGreaterThan(times[2]!);
  stage.verify();
});

test("requests that are all repeated, some much later, take effect once", () => {
  const stage = new Stage({ storages: 4 });
  stage.network.weather = { loss: 0, repeat: 1, delay: 0, maxDelayMs: 150 };
  const lift = stage.network.block(({ type }) => type === "leader-reply");
  stage.clock.after(3 * TIMING.retryMs, lift);
  stage.ask({ type: "addShard" });
  stage.ask({ type: "finalizeShard", shard: "s1", graceMs: 0 });
  const seqs = [stage.append(), stage.append({ isIdempotent: true })];
  stage.clock.runFor(300);
  expect([...stage.state.shards.keys()]).toEqual(["s1", "s2"]);
  expect(stage.changes("finalized")).toHaveLength(1);
  expect(stage.changes("open").filter(({ shard }) => shard === "s2")).toHaveLength(1);
  expect(stage.read()).toEqual(seqs);
  stage.verify();
});

test("readers share a barrier round only if they were waiting when it began", () => {
  const stage = new Stage();
  const [reader, gateway] = [stage.clients[1]!, stage.all("gateway")[1]!];
  const [rulings, petitions] = [stage.overhear("leader-reply"), stage.overhear("leader-request")];
  const liftRulings = stage.network.block(({ type }, _, to) => type === "leader-reply" && to === gateway);
  const early = reader.read({ book: "pinned", after: 0 });
  stage.until("the leader rules", () => rulings.length > 0);
  stage.clock.runFor(5);

  const liftEntries = stage.withholdEntries(gateway);
  const seq = stage.append();
  const late = [1, 2, 3].map(() => reader.read({ book: "pinned", after: 0 }));
  stage.clock.runFor(5);
  gateway.process!.receive(gateway.runId, rulings[0]!);
  stage.clock.runFor(5);
  expect(early.page?.records).toEqual([]);
  expect(late.filter(({ page }) => page)).toEqual([]);

  liftRulings();
  liftEntries();
  stage.until("the late readers are answered", () => reader.unanswered === 0);
  expect(late.map(({ page }) => page?.records[0]?.seq)).toEqual([seq, seq, seq]);
  expect(new Set(petitions.filter(({ from }) => from === gateway.runId).map(({ id }) => id)).size).toBe(2);
  stage.verify();
});

test("a standby takes over when the leader's heartbeats stop, though the log is idle", () => {
  const stage = new Stage();
  const leader = stage.leader!;
  leader.crash();
  stage.clock.runFor(2 * detectMs);
  expect(stage.leader).not.toBe(leader);
  stage.verify();
});

test("a standby takes over from a leader that sends heartbeats but leaves batches unordered", () => {
  const stage = new Stage();
  const leader = stage.leader!;
  stage.metalog.outages.add((machine) => machine === leader);
  expect(stage.append()).toBeTypeOf("number");
  expect(stage.trace.count("orderer bids for the lead: batches are left unordered")).toBe(1);
  expect(stage.leader).not.toBe(leader);
  stage.verify();
});

test("a leader that hears fewer than half the servers moves nothing, and steps down", () => {
  const stage = new Stage({ storages: 5 });
  const leader = stage.leader!;
  const unheard = new Set([
    ...stage.serversOf("s1"),
    stage.all("storage").find((each) => !stage.serversOf("s1").includes(each)),
  ]);
  stage.network.block((_, from, to) => to === leader && unheard.has(from));
  stage.clock.runFor(5 * detectMs);
  expect(stage.trace.count("orderer bids for the lead: the leader steps down")).toBe(1);
  expect(stage.leader).not.toBe(leader);
  expect(stage.changes("seat")).toEqual([]);
  expect(stage.append()).toBeTypeOf("number");
  stage.verify();
});

test("a leader that has stalled suspects nobody for the silence", () => {
  const stage = new Stage({ orderers: 1 });
  const leader = stage.leader!;
  const lift = stage.network.block((_, __, to) => to === leader);
  leader.process!.pause();
  stage.clock.runFor(5 * detectMs);
  leader.process!.resume();
  stage.clock.after(detectMs / 4, lift);
  stage.clock.runFor(3 * detectMs);
  expect([...stage.changes("seal"), ...stage.changes("seat")]).toEqual([]);
  stage.verify();
});

test("a condition below a book's floor is refused as trimmed, and `after: 0` means none kept", () => {
  const stage = new Stage();
  const [first, second] = [stage.append(), stage.append()] as [number, number];
  const unless = (after: number) => ({ unless: [{ book: "pinned", after }] });
  expect(stage.append(unless(0))).toBe("condition_failed");
  stage.clients[0]!.trim("pinned", second);
  stage.until("the trim is answered", () => stage.clients[0]!.unanswered === 0);
  expect(stage.append(unless(first))).toBe("trimmed");
  expect(stage.append(unless(0))).toBeTypeOf("number");
  stage.verify();
});

test("a trimmed tag still counts for conditions, and a trim reaches no further than its own seq", () => {
  const stage = new Stage();
  const records = [{ book: "pinned", tags: ["red"] }];
  const first = stage.append({ records });
  const trim = front.command({ type: "trim", book: "pinned", tag: "red", through: 1_000_000 });
  expect(stage.clients[0]!.insist("the tag is trimmed", trim).floor).toBe(first);
  expect(stage.append({ records, unless: [{ book: "pinned", tag: "red", after: 0 }] })).toBe("condition_failed");
  const second = stage.append({ records });
  expect(stage.read({ tag: "red" })).toEqual([second]);
});
