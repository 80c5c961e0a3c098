import { expect, test } from "vitest";
import { checkLibraries, type Fates, type LibraryHistory } from "./libraries.ts";

/** Of each kind, two calls that took effect, one that was refused, and one whose fate its caller never learnt. */
function soundHistory(): LibraryHistory {
  const fates = (): Fates =>
    new Map([
      [1, "done"],
      [2, "done"],
      [3, "refused"],
      [4, "unknown"],
    ]);
  return {
    name: "apps",
    orders: { fates: fates(), log: [1, 2].map((id) => ({ id, key: "k", amount: 5 })) },
    group: { handled: [1, 2, 1, 2] },
    processor: { outputs: [1, 2].map((id) => ({ id, total: 5 * id })), states: { k: 10 } },
    queue: { fates: fates(), handled: [1, 2, 2, 4].map((id) => ({ id, message: 10 * id })), left: 0 },
    store: {
      fates: fates(),
      opening: [10, 10],
      log: [1, 2].map((id) => ({ id, from: 0, to: 1, amount: 4 })),
      snapshots: [
        [6, 14],
        [2, 18],
      ],
    },
    functions: {
      fates: new Map([
        [1, "done"],
        [2, "done"],
      ]),
      appended: [2, 1],
      results: [2, 1],
      count: 2,
    },
  };
}

test("a sound history passes, with the repeats that a group and a queue may make", () => {
  expect(checkLibraries(soundHistory())).toEqual([]);
});

test.each<[string, (history: LibraryHistory) => unknown]>([
  ["groups: order 2 is lost", ({ orders }) => orders.log.pop()],
  ["groups: order 2 was never handled", ({ group }) => (group.handled = [1])],
  ["groups: order 2 was handled before", ({ group }) => group.handled.shift()],
  ["groups: order 3 was handled, and is not", ({ group }) => group.handled.push(3)],
  ["processors: output 2 is lost", ({ processor }) => processor.outputs.pop()],
  ["processors: output 2 took effect twice", ({ processor }) => processor.outputs.push({ id: 2, total: 10 })],
  ["processors: output 2 has the total 15", ({ processor }) => (processor.outputs[1]!.total = 15)],
  ["processors: the state of k is 15", ({ processor }) => (processor.states.k = 15)],
  ["queue: job 1 is lost", ({ queue }) => queue.handled.shift()],
  ["queue: job 1 took effect twice", ({ queue }) => queue.handled.push({ id: 1, message: 50 })],
  ["queue: job 3 took effect, though", ({ queue }) => queue.handled.push({ id: 3, message: 50 })],
  ["queue: 1 messages are left", ({ queue }) => queue.left++],
  ["store: transfer 2 is lost", ({ store }) => store.log.pop()],
  ["store: transfer 4 overdrew", ({ store }) => store.log.push({ id: 4, from: 0, to: 1, amount: 4 })],
  ["store: a snapshot holds 16", ({ store }) => store.snapshots.unshift([6, 10])],
  ["store: the balances never were", ({ store }) => store.snapshots.unshift([7, 13])],
  ["store: the balances end as 6,14", ({ store }) => store.snapshots.pop()],
  ["functions: invocation 1 took effect twice", ({ functions }) => functions.appended.push(1)],
  ["functions: 2 invocations counted themselves 3", ({ functions }) => functions.count++],
  ["functions: the results are not", ({ functions }) => (functions.results = [1, 1])],
])("it reports %s", (violation, spoil) => {
  const history = soundHistory();
  spoil(history);
  expect(checkLibraries(history)).toContainEqual(expect.stringContaining(violation));
});
