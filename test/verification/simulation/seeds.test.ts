import { expect, test } from "vitest";
import { ROOT } from "../../../testbed/checkout.ts";
import { run } from "../../../testbed/child.ts";
import { simulate } from "./simulate.ts";

// Through the command, whose bundle runs faster than the test runner's modules.
test("300 seeds pass every checker", async () => {
  const { code, stdout } = await run("npm", ["run", "--silent", "simulate", "--", "--runs", "300"], {
    cwd: ROOT,
    group: true,
  });
  expect(stdout).toContain("runs 300, failures 0");
  expect(code).toBe(0);
});

test("a seed replays exactly, traced or not and whatever ran before, and other seeds differ", () => {
  const seeds = [1, 2, 3, 4, 5, 6, 7, 8];
  const traced = (seed: number) => {
    const lines: string[] = [];
    return { hash: simulate(seed, { print: (line) => lines.push(line) }).hash, text: lines.join("\n") };
  };
  const runs = seeds.map(traced);
  expect(seeds.toReversed().map(traced).toReversed()).toEqual(runs);
  expect(seeds.map((seed) => simulate(seed).hash)).toEqual(runs.map(({ hash }) => hash));
  expect(new Set(runs.map(({ hash }) => hash)).size).toBe(seeds.length);
});
