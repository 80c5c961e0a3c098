import { expect, test } from "vitest";
import { checkHistory } from "./check-history.ts";
import type { History, LogRecord } from "./history.ts";

/** Three appends, one after another, then a read and a subscription that see them all. */
function soundRun() {
  const log: LogRecord[] = [1, 2, 3].map((seq) => ({ seq, book: "b", tags: [], value: `v${seq}` }));
  const span = { startedMs: 100, endedMs: 101 };
  const stream = { book: "b", after: 0 };
  const history: History = {
    appends: log.map(({ seq, ...record }) => {
      return { startedMs: 10 * seq, endedMs: 10 * seq + 1, orders: ["b"], records: [record], unless: [], outcome: seq };
    }),
    reads: [{ ...span, ...stream, page: { records: [...log], cursor: 3, position: 3, more: false } }],
    subscriptions: [{ ...span, ...stream, records: [...log], cursor: 3 }],
    trims: [],
  };
  return { history, log, ...history };
}

type Run = ReturnType<typeof soundRun>;

const refusal = { startedMs: 50, endedMs: 51, orders: [], records: [{ book: "b", tags: [], value: "refused" }] };

test("a sound history passes, also where a trim explains a missing start", () => {
  const { history, log, trims, reads } = soundRun();
  expect(checkHistory(history, log)).toEqual([]);
  trims.push({ book: "b", through: 1, floor: 1, startedMs: 50, endedMs: 51 });
  reads[0]!.page!.records.shift();
  expect(checkHistory(history, log)).toEqual([]);
});

test.each<[string, string, (run: Run) => unknown]>([
  ["a repeated record", "exactly once", ({ log }) => log.push({ ...log[0]!, seq: 4 })],
  ["a record from nowhere", "exactly once", ({ log }) => log.push({ ...log[0]!, seq: 4, value: "other" })],
  ["a lost record", "outcomes", ({ log }) => log.pop()],
  ["a refused record that is kept", "outcomes", ({ appends }) => (appends[0]!.outcome = "unavailable")],
  ["appends that overtake", "producer order", ({ appends }) => appends.reverse()],
  ["a condition passed over", "conditions", ({ appends }) => appends[2]!.unless.push({ book: "b", after: 1 })],
  [
    "a condition that fails for nothing",
    "conditions",
    ({ appends }) => appends.push({ ...refusal, unless: [{ book: "b", after: 3 }], outcome: "condition_failed" }),
  ],
  ["a page with a gap", "pages", ({ reads }) => reads[0]!.page!.records.splice(1, 1)],
  ["a page behind its position", "pages", ({ reads }) => (reads[0]!.position = 4)],
  [
    "a stale read",
    "linearizable reads",
    ({ reads, log }) => (reads[0]!.page = { records: log.slice(0, 2), cursor: 2, position: 2, more: false }),
  ],
  ["a subscriber's gap", "subscriptions", ({ subscriptions }) => subscriptions[0]!.records.shift()],
  ["a subscriber's repeat", "subscriptions", ({ subscriptions, log }) => subscriptions[0]!.records.push(log[2]!)],
])("%s is caught by the checker of %s", (_, checker, spoil) => {
  const run = soundRun();
  spoil(run);
  expect(checkHistory(run.history, run.log).map((violation) => violation.split(":")[0])).toContain(checker);
});
