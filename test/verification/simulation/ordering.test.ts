import { expect, test } from "vitest";
import { ENTRY_SERIES } from "../../../packages/log/ports.ts";
import { timingFor } from "../../../packages/log/timing.ts";
import { TIMING } from "./plan.ts";
import { Scenario } from "./scenario.ts";

const { detectMs } = TIMING;

test("log time runs on when the leader's clock is set back, and under a new leader whose clock is behind", async () => {
  const scenario = await Scenario.start();
  const times = [scenario.state.time];
  const step = async () => {
    await scenario.clock.runFor(100);
    await scenario.append();
    times.push(scenario.state.time);
  };
  const leader = scenario.leader!;
  for (const orderer of scenario.all("orderer")) orderer.wallOffsetMs = orderer === leader ? -60_000 : -3_600_000;
  await step();
  leader.crash();
  await step();
  await step();
  expect(scenario.leader).not.toBe(leader);
  expect(times).toEqual(times.toSorted((a, b) => a - b));
  expect(times[1]).toBeGreaterThan(times[0]!);
  expect(times[3]).toBeGreaterThan(times[2]!);
  await scenario.verify();
});

test("requests that are all repeated, some much later, take effect once", async () => {
  const scenario = await Scenario.start({ storages: 4 });
  scenario.network.faultRates = { loss: 0, repeat: 1, delay: 0, maxDelayMs: 150 };
  const lift = scenario.network.block(({ type }) => type === "leader-reply");
  scenario.clock.after(3 * TIMING.retryMs, lift);
  await scenario.admin.complete("shard.add", {});
  await scenario.admin.complete("shard.finalize", { shard: "s1", graceSeconds: 0 });
  const seqs = [await scenario.append(), await scenario.append({ isIdempotent: true })];
  await scenario.clock.runFor(300);
  expect([...scenario.state.shards.keys()]).toEqual(["s1", "s2"]);
  expect(scenario.changes("finalized")).toHaveLength(1);
  expect(scenario.changes("open").filter(({ shard }) => shard === "s2")).toHaveLength(1);
  expect(await scenario.read()).toEqual(seqs);
  await scenario.verify();
});

test("readers share a barrier round only if they were waiting when it began", async () => {
  const scenario = await Scenario.start();
  const [reader, gateway] = [scenario.clients[1]!, scenario.all("gateway")[1]!];
  const [replies, requests] = [scenario.capture("leader-reply"), scenario.capture("leader-request")];
  const liftReplies = scenario.network.block(({ type }, _, to) => type === "leader-reply" && to === gateway);
  const early = reader.read({ book: "pinned", after: 0 });
  await scenario.until("the leader replies", () => replies.length > 0);
  await scenario.clock.runFor(5);

  const liftEntries = scenario.withholdEntries(gateway);
  const seq = await scenario.append();
  const late = [1, 2, 3].map(() => reader.read({ book: "pinned", after: 0 }));
  await scenario.clock.runFor(5);
  gateway.process!.receive(gateway.runId, replies[0]!);
  await scenario.clock.runFor(5);
  expect(early.page?.records).toEqual([]);
  expect(late.filter(({ page }) => page)).toEqual([]);

  liftReplies();
  liftEntries();
  await scenario.until("the late readers are answered", () => reader.unanswered === 0);
  expect(late.map(({ page }) => page?.records[0]?.seq)).toEqual([seq, seq, seq]);
  expect(new Set(requests.filter(({ from }) => from === gateway.runId).map(({ id }) => id)).size).toBe(2);
  await scenario.verify();
});

test("storage gets its cuts in a few messages, and a lone gateway sends no heads", async () => {
  const scenario = await Scenario.start({ gateways: 1, timing: timingFor() });
  const [cuts, heads] = [scenario.capture("entries"), scenario.capture("head")];
  const first = scenario.state.position + 1;
  for (let count = 0; count < 40; count++) await scenario.append();
  await scenario.clock.runFor(2 * timingFor().heartbeatMs);
  const positions = cuts.flatMap(({ entries }) => entries.map(([position]) => position));
  expect(positions).toEqual(Array.from({ length: 40 }, (_, nth) => first + nth));
  expect(cuts.length).toBeLessThan(10);
  expect(heads).toEqual([]);
  await scenario.verify();
});

test("an orderer copies each entry of the metalog at once, and not at its next tick", async () => {
  const scenario = await Scenario.start({ orderers: 1 });
  const { orderer, disk } = scenario.leader!;
  orderer!.tick = () => {};
  await scenario.append();
  const copied = () => disk.values().filter(({ series }) => series === ENTRY_SERIES).length;
  await scenario.until("the copy has the last cut", () => copied() === scenario.state.position);
  await scenario.append();
  await scenario.clock.runFor(10);
  expect(copied()).toBe(scenario.state.position);
});

test("a standby takes over when the leader's heartbeats stop, though the log is idle", async () => {
  const scenario = await Scenario.start();
  const leader = scenario.leader!;
  leader.crash();
  await scenario.clock.runFor(2 * detectMs);
  expect(scenario.leader).not.toBe(leader);
  await scenario.verify();
});

test("a standby takes over from a leader that sends heartbeats but leaves batches unordered", async () => {
  const scenario = await Scenario.start();
  const leader = scenario.leader!;
  scenario.metalog.outages.add((machine) => machine === leader);
  expect(await scenario.append()).toBeTypeOf("number");
  expect(scenario.trace.count("orderer bids for the lead: batches are left unordered")).toBe(1);
  expect(scenario.leader).not.toBe(leader);
  await scenario.verify();
});

test("a leader that hears fewer than half the servers moves nothing, and steps down", async () => {
  const scenario = await Scenario.start({ storages: 5 });
  const leader = scenario.leader!;
  const unheard = new Set([
    ...scenario.serversOf("s1"),
    scenario.all("storage").find((each) => !scenario.serversOf("s1").includes(each)),
  ]);
  scenario.network.block((_, from, to) => to === leader && unheard.has(from));
  await scenario.clock.runFor(5 * detectMs);
  expect(scenario.trace.count("orderer bids for the lead: the leader steps down")).toBe(1);
  expect(scenario.leader).not.toBe(leader);
  expect(scenario.changes("seat")).toEqual([]);
  expect(await scenario.append()).toBeTypeOf("number");
  await scenario.verify();
});

test("a leader that has stalled suspects nobody for the silence", async () => {
  const scenario = await Scenario.start({ orderers: 1 });
  const leader = scenario.leader!;
  const lift = scenario.network.block((_, __, to) => to === leader);
  leader.process!.pause();
  await scenario.clock.runFor(5 * detectMs);
  leader.process!.resume();
  scenario.clock.after(detectMs / 4, lift);
  await scenario.clock.runFor(3 * detectMs);
  expect([...scenario.changes("seal"), ...scenario.changes("seat")]).toEqual([]);
  await scenario.verify();
});

test("a condition below a book's floor is refused as trimmed, and `after: 0` means none kept", async () => {
  const scenario = await Scenario.start();
  const [first, second] = [await scenario.append(), await scenario.append()] as [number, number];
  const unless = (after: number) => ({ unless: [{ book: "pinned", after }] });
  expect(await scenario.append(unless(0))).toBe("condition_failed");
  scenario.clients[0]!.trim("pinned", second);
  await scenario.until("the trim is answered", () => scenario.clients[0]!.unanswered === 0);
  expect(await scenario.append(unless(first))).toBe("trimmed");
  expect(await scenario.append(unless(0))).toBeTypeOf("number");
  await scenario.verify();
});

test("a trimmed tag still counts for conditions, and a trim reaches no further than its own seq", async () => {
  const scenario = await Scenario.start();
  const records = [{ book: "pinned", tags: ["red"] }];
  const first = await scenario.append({ records });
  const trim = { tenant: "tenant1", book: "pinned", tag: "red", through: 1_000_000 };
  expect((await scenario.admin.complete("book.trim", trim)).floor).toBe(first);
  expect(await scenario.append({ records, unless: [{ book: "pinned", tag: "red", after: 0 }] })).toBe(
    "condition_failed",
  );
  const second = await scenario.append({ records });
  expect(await scenario.read({ tag: "red" })).toEqual([second]);
});
