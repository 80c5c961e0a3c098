import { beforeAll, expect, test } from "vitest";
import { keepEvidence } from "../chaos/evidence.ts";
import { runChaos } from "../chaos/run.ts";
import { type Run, violationsOf } from "../chaos/verdict.ts";
import { emptyHistory } from "../checkers/history.ts";

const lines: string[] = [];
let run: Run;

beforeAll(async () => {
  run = await runChaos({ seed: 1, seconds: 30, print: (line) => lines.push(line) });
}, 400_000);

test("real processes lose nothing under every kind of fault", () => {
  const violations = violationsOf(run);
  const folder = violations.length > 0 ? keepEvidence(run, [...lines, ...violations]) : "";
  expect(violations.slice(0, 20), `history and logs are in ${folder}`).toEqual([]);
});

const acknowledged = ({ history }) => history.appends.find(({ outcome }) => typeof outcome === "number");
const linearizable = ({ history }) => history.reads.findLast(({ page, position }) => page && position === undefined);
const DISAGREEMENT = '{"level":50,"msg":"indexes disagree"}\n';

test.each([
  [
    "a lost record",
    /^outcomes: .* was acknowledged/,
    (copy) => (copy.log = copy.log.filter(({ seq }) => seq !== acknowledged(copy).outcome)),
  ],
  ["a record written twice", /^exactly once/, ({ log }) => log.push({ ...log[0], seq: log.at(-1).seq + 1 })],
  ["a refused append in the log", /^outcomes: .* was refused/, (copy) => (acknowledged(copy).outcome = "unavailable")],
  ["a stale read", /^linearizable reads/, (copy) => (linearizable(copy).page.position = 1)],
  ["a gap in a subscription", /^subscriptions/, ({ history }) => history.subscriptions[0].records.splice(1, 1)],
  ["an error in a role's log", /indexes disagree/, ({ outputs }) => outputs.set("gateway-1", DISAGREEMENT)],
  ["idle clients", /^too little progress/, (copy) => Object.assign(copy, { history: emptyHistory("idle"), log: [] })],
  ["kills alone", /^too few faults/, (copy) => (copy.faults = new Map([["kill", 50]]))],
])("the same run fails with %s", (_, violation, tamper) => {
  const copy = structuredClone(run);
  tamper(copy);
  expect(violationsOf(copy)).toContainEqual(expect.stringMatching(violation));
});
