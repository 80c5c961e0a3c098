import { expect, test } from "vitest";
import { LogState } from "../../../packages/log/state.ts";
import { timingAlone, timingFor } from "../../../packages/log/timing.ts";
import { ManualHost } from "../../../testbed/manual-host.ts";
import { FailureDetector } from "./failure-detector.ts";
import { MAX_CHANGES } from "./leader-view.ts";
import { joins } from "./membership.ts";
import { DEFAULT_SETTINGS } from "./settings.ts";

function listening(timing = timingFor()) {
  const host = new ManualHost();
  const detector = new FailureDetector(host, timing);
  const calm = {
    position: 0,
    progress: [],
    shardsOf: 0,
    lacking: [],
    copied: [],
    roomBytes: 1,
    refused: [],
    erased: 0,
  };
  const hear = (from: string, name: string) => detector.hear({ type: "storage-heartbeat", from, name, ...calm });
  return { host, timing, detector, hear };
}

test("a new server supersedes only those last heard under its name, until they report again", () => {
  const { host, timing, detector, hear } = listening();
  const live = () => ["old", "renamed", "new"].filter((id) => detector.isLive(id));
  hear("renamed", "a");
  hear("renamed", "b");
  hear("old", "a");
  hear("new", "a");
  expect([live(), detector.namesakes("a")]).toEqual([
    ["renamed", "new"],
    ["old", "new"],
  ]);
  hear("old", "a");
  expect(live()).toEqual(["old", "renamed", "new"]);
  host.monotonic = 3 * timing.absenceMs;
  detector.tick();
  expect([live(), detector.namesakes("a"), detector.namesakes("b")]).toEqual([[], [], []]);
});

test("in a single process a stall is not a role's silence, but a role that has ended still falls silent", () => {
  const { host, timing, detector, hear } = listening(timingAlone());
  const live = () => detector.live("storage-heartbeat").map(({ from }) => from);
  hear("running", "a");
  hear("ended", "b");
  host.monotonic += 60_000;
  expect(live()).toEqual(["running", "ended"]);
  detector.tick();
  expect(live()).toEqual(["running", "ended"]);
  for (let beats = 0; beats < 11; beats++) {
    hear("running", "a");
    host.monotonic += timing.heartbeatMs;
    detector.tick();
  }
  expect(live()).toEqual(["running"]);
});

test("more servers than one entry takes join over several", () => {
  const { hear, ...parts } = listening();
  const view = { ...parts, state: new LogState(), settings: DEFAULT_SETTINGS, logTime: () => 0 };
  for (let nth = 0; nth <= MAX_CHANGES; nth++) hear(`id-${nth}`, `storage-${nth}`);
  const counts = [1, 2, 3].map((number) => {
    const changes = joins(view);
    view.state.apply({ number, previous: "", time: 0, author: "", cut: [], changes }, "");
    return changes.length;
  });
  expect(counts).toEqual([MAX_CHANGES, 1, 0]);
});
