import { expect, test } from "vitest";
import { Tasks } from "../../packages/log/task.ts";
import { timingFor } from "../../packages/log/timing.ts";
import { commandPart, importPart } from "../../packages/vlog/index/frame-header.ts";
import { FLUSH_LIMITS } from "../../packages/vlog/index/log-index.ts";
import { CHECKPOINT_LIMITS } from "../../packages/vlog/janitor/context.ts";
import { Janitor } from "../../packages/vlog/janitor/janitor.ts";
import { findLiveSlots } from "../../packages/vlog/janitor/live-slots.ts";
import { RetentionSweeper } from "../../packages/vlog/janitor/retention.ts";
import { range } from "../client/records.ts";
import { partOf } from "../index/pair.ts";
import { Rig } from "../index/rig.ts";

const HOUR_MS = 3_600_000;

/** A real index of one tenant, with the janitor's clock and turns in the test's hands. */
function stage() {
  const rig = new Rig(FLUSH_LIMITS);
  const [turns, barriers] = [[], []];
  let nowMs = 0;
  const host = {
    monotonicMs: () => nowMs,
    wallMs: () => rig.time,
    soon: (task) => task(),
    later: (task) => turns.push(task),
  };
  const tasks = new Tasks(host);
  const leaderClient = { ask: (_petition, done) => barriers.push(done) };
  const submit = (frame, answer) => answer(rig.write([frame])[0]);
  const scene = { host, tasks, timing: timingFor(), index: rig.index, bodies: rig.bodies, leaderClient, submit };
  const command = (each) => rig.write([commandPart(1, each)]);
  const pass = (ms) => {
    nowMs += ms;
    rig.wait(ms);
    tasks.tick();
  };
  const startSweeps = (retention) => {
    command({ type: "createBook", book: "book", settings: { retention } });
    tasks.run(new RetentionSweeper(scene, () => true).run());
    pass(1000);
  };
  command({ type: "openTenant", name: "acme", settings: {} });
  const floor = () => rig.index.catalog.book(1, "book")!.floor;
  return { rig, scene, turns, barriers, command, pass, startSweeps, floor };
}

function records(count) {
  return partOf({ tenant: 1, appends: [{ records: range(count).map(() => ({ book: "book", data: "1" })) }] });
}

test("a long wait for the leader does not age records twice", () => {
  const { rig, barriers, pass, startSweeps, floor } = stage();
  startSweeps({ seconds: 3600 });
  pass(2 * HOUR_MS);
  rig.write([records(1)]);
  barriers.pop()();
  expect(floor()).toBe(0);
  pass(2 * HOUR_MS);
  expect(floor()).toBeGreaterThan(0);
});

test("retention that is lifted while a large book is being measured removes nothing", () => {
  const { rig, turns, barriers, command, startSweeps, floor } = stage();
  startSweeps({ bytes: 10 });
  for (const _ of range(20)) rig.write([records(1000)]);
  barriers.pop()();
  command({ type: "updateBook", book: "book", changes: { retention: null } });
  while (turns.length > 0) turns.pop()();
  expect(floor()).toBe(0);
});

test("a batch of refused records has no survivor, though an import later brings records with its seqs", () => {
  const { rig, scene, command } = stage();
  rig.write([records(2)]);
  const through = rig.index.position;
  command({ type: "beginImport", through });
  command({ type: "createBook", book: "book", settings: {} });
  rig.write([importPart(records(2), { seqs: [through - 1, through], times: [1, 1] })]);
  const slotsOf = (number) => findLiveSlots(scene, 1, number).next().value.slots;
  expect([slotsOf(1), slotsOf(4)]).toEqual([[], "all"]);
});

test("one busy tenant's entries set off a copy of a large index less often than of a small one", () => {
  const { rig, scene } = stage();
  const janitor = new Janitor({ ...scene, limits: CHECKPOINT_LIMITS });
  const isDue = (bytes, entries) => {
    const { state } = rig.index;
    state.checkpoints = [{ bytes, namedAt: state.position - entries, namedSeq: state.seq }];
    return janitor.isCheckpointDue();
  };
  expect([isDue(2e7, 0), isDue(2e7, 60_000), isDue(1e9, 60_000), isDue(1e9, 1_100_000)]).toEqual([
    false,
    true,
    false,
    true,
  ]);
});
