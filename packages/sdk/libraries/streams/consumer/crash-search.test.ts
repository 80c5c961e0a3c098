import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { CrashSearch } from "./crash-search.ts";

beforeEach(() => void vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] }));
afterEach(() => void vi.useRealTimers());

/** `events` gets each commit's named step, each step that starts, and each warning. */
function searchAfter(count, rules, { events = [], blamed = [] } = {}) {
  const crashed = new Map([[0, { crashes: { count, at: 100 }, blamed }]]);
  const assignment = { crashed, leaving: new AbortController().signal, ready: async () => {} };
  const control = { title: 'group "g"', tenant: { warn: ({ message }) => events.push(message) } };
  const commit = async () => events.push(`commit ${assignment.trial?.step ?? "no step"}`);
  const crashSearch = CrashSearch.afterCrash(assignment, {
    control,
    hasDeadLetter: true,
    attempts: 3,
    inFlight: 1,
    oldest: () => 1,
    commit,
    ...rules,
  });
  const run = (step, work) => crashSearch.run(0, step, () => (events.push(`run ${step}`), work));
  return { crashSearch, run, events };
}

test("a delivery that waits in a buffer is cleared in the log before the others run, so it is not blamed for them", async () => {
  const { run, events } = searchAfter(1, { mayInterlock: true });
  for (const step of ["1", "2", "3"]) void run(step, new Promise(() => {}));
  await vi.advanceTimersByTimeAsync(5000);
  expect(events).toEqual(["commit 1", "run 1", "commit no step", "run 2", "run 3"]);
});

test("a last try excludes the suspects of a group with no dead letters, which names its own", async () => {
  const events = [];
  let finish;
  const last = searchAfter(2, {}, { events, blamed: ["healthy"] }).run(
    "healthy",
    new Promise((done) => (finish = done)),
  );
  const other = searchAfter(2, { hasDeadLetter: false }, { events, blamed: ["seq 7"] }).run("seq 7");
  await vi.advanceTimersByTimeAsync(1000);
  expect(events).toEqual([expect.stringMatching(/died at seq 7; set deadLetter/), "commit healthy", "run healthy"]);
  finish();
  await Promise.all([last, other]);
  expect(events.slice(3)).toEqual(["commit seq 7", "run seq 7"]);
  expect(searchAfter(1, { hasDeadLetter: false }).crashSearch).toBeUndefined();
});
