import { expect, test } from "vitest";
import { simulate } from "./simulate.ts";

test.each([1, 51, 101, 151, 201, 251])("50 seeds from %d pass every checker", (first) => {
  for (let seed = first; seed < first + 50; seed++) {
    expect(simulate(seed).failure, `npm run simulate -- --seed ${seed} --trace`).toBeUndefined();
  }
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
