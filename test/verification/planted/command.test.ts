import { spawnSync } from "node:child_process";
import { expect, test } from "vitest";
import { BUGS } from "./bugs.ts";
import { type Patch, plant } from "./plant.ts";

async function simulator(patches: Patch[]) {
  const program = await plant("test/verification/simulation/main.ts", patches);
  return (args: string) => {
    const options = { encoding: "utf8", maxBuffer: 2 ** 28, timeout: 600_000 } as const;
    const { status, stdout } = spawnSync(process.execPath, [program, ...args.split(" ")], options);
    return { status, stdout, last: stdout.trimEnd().split("\n").at(-1) };
  };
}

test("with no bug the command succeeds, and its hash depends on the seeds and not on the threads", async () => {
  const simulate = await simulator([]);
  const run = simulate("--seed 1 --runs 4");
  expect(run).toMatchObject({ status: 0, last: expect.stringMatching(/^runs 4, failures 0, hash [0-9a-f]{16}$/) });
  expect(simulate("--seed 1 --runs 4 --jobs 2")).toEqual(run);
  expect(simulate("--seed 2 --runs 4").last).not.toBe(run.last);
});

test("with a bug it fails and names a seed, which replays alone with a trace", async () => {
  const simulate = await simulator(BUGS["a report before fsync"].patches);
  const run = simulate("--seed 1 --runs 10");
  expect(run).toMatchObject({ status: 1, last: expect.stringMatching(/^runs 10, failures [1-9]\d*, hash /) });
  const [failure, seed] = [...run.stdout.matchAll(/^seed (\d+): .*$/gm)].at(-1)!;
  const replay = simulate(`--seed ${seed} --trace`);
  expect(replay.status).toBe(1);
  expect(replay.stdout).toContain(failure);
  expect(replay.stdout).toMatch(/^ +[\d.]+ storage\d +-> \S+ report /m);
  expect(simulate(`--seed ${seed} --trace`)).toEqual(replay);
});

test("a run that is long enough fails for a rare path that it never reaches", async () => {
  const file = "test/verification/simulation/rare-paths.ts";
  const simulate = await simulator([
    { file, from: "SEEDS_FOR_ALL_PATHS = 1000", to: "SEEDS_FOR_ALL_PATHS = 3" },
    { file, from: "RARE_PATHS = [", to: 'RARE_PATHS = ["the impossible",' },
  ]);
  expect(simulate("--runs 2").status).toBe(0);
  expect(simulate("--runs 3")).toMatchObject({
    status: 1,
    stdout: expect.stringContaining('no run reached "the impossible"'),
  });
});
