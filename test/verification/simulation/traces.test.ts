/**
 * Runs each file in `traces/` on a simulated cluster. A line of such a file is a comment (`#`), a command, or, if it is
 * indented, what followed the command above it. `vitest -u` rewrites the indented lines and keeps the rest, so the
 * `assert` commands hold a trace to its point. At the end of each file, every checker runs.
 */
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import type { AppendCall } from "../checkers/history.ts";
import { Scenario } from "./scenario.ts";
import { Transcript } from "./transcript.ts";

const FOLDER = join(import.meta.dirname, "traces");
const BOOK = "pinned";
/** Long enough for the messages under way to arrive, so that they are shown under the command that caused them. */
const QUIET_MS = 10;

/** A pattern for a line, and what to do with the pattern's groups. */
type Rule<Result> = [RegExp, (...groups: string[]) => Result];

test.each(readdirSync(FOLDER))("%s", async (name) => {
  const path = join(FOLDER, name);
  const scenario = await Scenario.start();
  const transcript = new Transcript(scenario);
  const commands = commandsOf(scenario, transcript);
  const lines: string[] = [];
  for (const line of readFileSync(path, "utf8").split("\n")) {
    if (line.startsWith(" ")) continue;
    lines.push(line);
    if (line === "" || line.startsWith("#")) continue;
    await apply(commands, line);
    lines.push(...transcript.take().map((text) => `  ${text}`));
  }
  expect(lines.some((line) => line.startsWith("assert "))).toBe(true);
  await scenario.verify();
  await expect(lines.join("\n")).toMatchFileSnapshot(path);
});

function apply<Result>(rules: Rule<Result>[], line: string) {
  for (const [pattern, action] of rules) {
    const match = pattern.exec(line);
    if (match !== null) return action(...match.slice(1));
  }
  return assert.fail(`a trace cannot say "${line}"`);
}

/** Each append has one record, and a name by which later lines refer to it. */
function commandsOf(scenario: Scenario, transcript: Transcript): Rule<unknown>[] {
  const { state, monitor, clock } = scenario;
  const appends = new Map<string, AppendCall>();
  let namesRead: string | undefined;
  const machine = (name: string) => scenario.machines.find((each) => each.name === name)!;
  const clientAt = (gateway: string) => scenario.clients[scenario.all("gateway").indexOf(machine(gateway))]!;
  const outcomeOf = (name: string) => appends.get(name)!.outcome;
  const segment = (id: string) => state.segments.get(Number(id))!;

  const append = (name: string, gateway: string, last?: string) => {
    const unless = last === undefined ? [] : [{ book: BOOK, after: outcomeOf(last) as number }];
    const call = clientAt(gateway).append({ records: [{ book: BOOK }], unless }, () => {
      const outcome = typeof call.outcome === "number" ? `has seq ${call.outcome}` : `fails with ${call.outcome}`;
      transcript.add(gateway, `append ${name} ${outcome}`, "client");
    });
    appends.set(name, call);
  };

  const read = async (gateway: string) => {
    const call = clientAt(gateway).read({ book: BOOK, after: 0 });
    await scenario.until("the read is answered", () => call.endedMs);
    const nameOf = (value: string) => [...appends].find(([, { records }]) => records[0]!.value === value)![0];
    namesRead = call.page?.records.map(({ value }) => nameOf(value)).join(", ");
    transcript.add(gateway, `page with ${namesRead}`, "client");
  };

  const conditions: Rule<boolean>[] = [
    [/^(\w+) is answered$/, (name) => outcomeOf(name) !== undefined],
    [/^(\w+) is unanswered$/, (name) => outcomeOf(name) === undefined],
    [/^(\w+) is acknowledged$/, (name) => typeof outcomeOf(name) === "number"],
    [/^(\w+) failed with (\w+)$/, (name, code) => outcomeOf(name) === code],
    [/^the page has (.+)$/, (names) => namesRead === names],
    [/^(\w+) leads$/, (name) => scenario.leader === machine(name)],
    [/^segment (\d+) is (open|sealed)$/, (id, word) => state.open.has(segment(id).id) === (word === "open")],
    [/^segment (\d+) has (\d+) batches$/, (id, count) => segment(id).batches === Number(count)],
    [
      /^segment (\d+) is whole on (\w+) and (\w+)$/,
      (id, ...names) =>
        names
          .map((name) => machine(name).diskId)
          .every((disk) => segment(id).holders.includes(disk) && monitor.lacks(disk, Number(id)) === 0),
    ],
  ];

  const runUntil = async (condition: string) => {
    await scenario.until(condition, () => apply(conditions, condition));
    await clock.runFor(QUIET_MS);
  };

  return [
    [/^append (\w+) at (\w+)(?: if (\w+) is last)?$/, append],
    [/^read at (\w+)$/, read],
    [/^crash (\w+)$/, (name) => machine(name).crash()],
    [/^start (\w+)$/, (name) => machine(name).start()],
    [/^run for (\d+) ms$/, (ms) => clock.runFor(Number(ms))],
    [/^run until (.+)$/, runUntil],
    [/^assert (.+)$/, (condition) => assert(apply(conditions, condition), `it is not true that ${condition}`)],
  ];
}
