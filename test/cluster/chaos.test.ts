import { beforeAll, expect, test } from "vitest";
import { keepEvidence } from "../verification/chaos/evidence.ts";
import { runChaos } from "../verification/chaos/run.ts";
import { type Run, violationsOf } from "../verification/chaos/verdict.ts";
import { emptyHistory } from "../verification/checkers/history.ts";

const lines: string[] = [];
let run: Run;

beforeAll(async () => {
  run = await runChaos({
    seed: 1,
    seconds: 30,
    idleTenants: 100,
    hasServices: false,
    print: (line) => lines.push(line),
  });
}, 400_000);

test("real processes lose nothing under every kind of fault", () => {
  const violations = violationsOf(run);
  const folder = violations.length > 0 ? keepEvidence(run, [...lines, ...violations]) : "";
  expect(violations.slice(0, 20), `history and logs are in ${folder}`).toEqual([]);
});

const historyOf = ({ histories }, tenant = "shop") => histories.find(({ name }) => name === tenant);
const acknowledged = (copy) => historyOf(copy).appends.find(({ outcome }) => typeof outcome === "number");
const linearizable = (copy) => historyOf(copy).reads.findLast(({ page, position }) => page && position === undefined);
const DISAGREEMENT = '{"level":50,"msg":"indexes disagree"}\n';

function loseRecord(copy) {
  const log = copy.logs.get("shop");
  log.splice(
    log.findIndex(({ seq }) => seq === acknowledged(copy).outcome),
    1,
  );
}

function repeatRecord({ logs }, from: string, to: string) {
  logs.get(to).push({ ...logs.get(from)[0], seq: 2 ** 40 });
}

function emptyHistories(copy) {
  copy.histories = copy.histories.map(({ name }) => emptyHistory(name));
  for (const log of copy.logs.values()) log.length = 0;
}

test.each([
  ["a lost record", /^outcomes: .* was acknowledged/, loseRecord],
  ["a record written twice", /^exactly once/, (copy) => repeatRecord(copy, "shop", "shop")],
  ["a refused append in the log", /^outcomes: .* was refused/, (copy) => (acknowledged(copy).outcome = "unavailable")],
  ["a stale read", /^linearizable reads/, (copy) => (linearizable(copy).page.position = 1)],
  ["a gap in server-sent events", /^subscriptions/, (copy) => historyOf(copy).subscriptions[0].records.splice(1, 1)],
  ["a record in an idle tenant", /^isolation: idle-7 has bank-/, (copy) => repeatRecord(copy, "bank", "idle-7")],
  [
    "a byte too many in a usage",
    /^usage: storedBytes/,
    (copy) => historyOf(copy, "bank").usages.at(-1).usage.storedBytes++,
  ],
  ["a book past the quota", /^quotas: \d books/, (copy) => (historyOf(copy, "limited").quota.books = 2)],
  [
    "a rate that is passed",
    /^quotas: .* past a rate/,
    (copy) => (historyOf(copy, "heavy").quota.appendBytesPerSecond = 100),
  ],
  ["an order that the group skips", /^groups/, ({ libraries }) => (libraries[0].group.handled = [])],
  ["a lost output", /^processors/, ({ libraries }) => libraries[1].processor.outputs.pop()],
  ["lost jobs", /^queue/, ({ libraries }) => (libraries[0].queue.handled = [])],
  ["money from nowhere", /^store/, ({ libraries }) => libraries[1].store.snapshots[0][0]++],
  ["a repeated transaction of a function", /^functions/, ({ libraries }) => libraries[0].functions.count++],
  ["an error in a role's log", /indexes disagree/, ({ outputs }) => outputs.set("gateway-1", DISAGREEMENT)],
  ["idle clients", /^too little progress: 0 appends/, emptyHistories],
  ["idle libraries", /^too little progress: 0 jobs/, (copy) => (copy.libraries = [])],
  ["kills alone", /^too few faults/, (copy) => (copy.faults = new Map([["kill", 50]]))],
])("the same run fails with %s", (_, violation, tamper) => {
  const copy = structuredClone(run);
  tamper(copy);
  expect(violationsOf(copy)).toContainEqual(expect.stringMatching(violation));
});
