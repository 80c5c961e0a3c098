import { expect, test } from "vitest";
import { ROOT } from "../../../testbed/checkout.ts";
import { run } from "../../../testbed/child.ts";
import { simulate } from "./simulate.ts";

// Through the command, whose bundle runs faster than the test runner's modules.
test("300 seeds pass every checker", async () => {
  const { code, stdout } = await run("npm", ["run", "--silent", "simulate", "--", "--runs", "300"], {
    cwd: ROOT,
    group: true,
    // The run's settings for V8 suit short processes, and would slow this one.
    env: { NODE_OPTIONS: "" },
  });
  expect(stdout).toContain("runs 300, failures 0");
  expect(code).toBe(0);
});

test("a seed replays exactly, traced or not and whatever ran before, and other seeds differ", async () => {
  const seeds = [1, 2, 3, 4, 5, 6, 7, 8];
  const runEach = async (order: number[], isTraced: boolean) => {
    const results: { hash: number; text: string }[] = [];
    for (const seed of order) {
      const lines: string[] = [];
      const { hash } = await simulate(seed, { print: isTraced ? (line) => lines.push(line) : undefined });
      results.push({ hash, text: lines.join("\n") });
    }
    return results;
  };
  const runs = await runEach(seeds, true);
  expect((await runEach(seeds.toReversed(), true)).toReversed()).toEqual(runs);
  expect((await runEach(seeds, false)).map(({ hash }) => hash)).toEqual(runs.map(({ hash }) => hash));
  expect(new Set(runs.map(({ hash }) => hash)).size).toBe(seeds.length);
});
