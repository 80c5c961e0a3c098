import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../../testbed/checkout.ts";
import { run } from "../../../testbed/child.ts";
import { scratchDir } from "../../../testbed/scratch.ts";
import { nameOf, type Search, SMALL_SEARCHES } from "./searches.ts";
import { SPEC, verify } from "./spin.ts";

const ORDERING = SMALL_SEARCHES.find(({ part, policy }) => part === "ordering" && policy === "replace")!;
const REPAIR = SMALL_SEARCHES.find(({ part, policy }) => part === "repair" && policy === "replace")!;

/** A copy of the model in which one passage is replaced. */
function patched(file: string, from: string, to: string): string {
  const spec = scratchDir();
  cpSync(SPEC, spec, { recursive: true });
  const pieces = readFileSync(join(spec, file), "utf8").split(from);
  expect(pieces, `${file} must have "${from}" once`).toHaveLength(2);
  writeFileSync(join(spec, file), pieces.join(to));
  return spec;
}

test.for(SMALL_SEARCHES.map((search) => [nameOf(search), search] as const))("%s holds", async ([, search]) => {
  const { problems, reached, trace } = await verify(search);
  expect(problems, trace.join("\n")).toEqual([]);
  expect(reached.length).toBeGreaterThanOrEqual(8);
});

const BUGS: { bug: string; search: Search; from: string; to: string; breaks: RegExp }[] = [
  {
    bug: "a cut on one report",
    search: ORDERING,
    from: "entry.batches + 1)) >= QUORUM",
    to: "entry.batches + 1)) >= 1",
    breaks: /durable on a quorum/,
  },
  {
    bug: "a cut without compare-and-set",
    search: ORDERING,
    from: ":: behind[me] == 0 ->",
    to: ":: behind[me] == 0 || entry.change == 0 ->",
    breaks: /durable on a quorum|once, and in order|one order/,
  },
  {
    bug: "a cut that lost, taken for a win",
    search: ORDERING,
    from: `sometimes("a deposed leader's cut loses",`,
    to: `if :: entry.change == 0 -> advance(me) :: else fi; sometimes("a deposed leader's cut loses",`,
    breaks: /all readers agree on one order/,
  },
  {
    bug: "an ordered batch sent again after a seal",
    search: ORDERING,
    from: ":: i > state[GATEWAY].ordered[last(GATEWAY)] ->",
    to: ":: i > 0 ->",
    breaks: /once, and in order/,
  },
  {
    bug: "a holder that drops its copy before the handover",
    search: REPAIR,
    from: "!keeps(position, me) && durable[me] > 0",
    to: "(!keeps(position, me) || truth.from == me) && durable[me] > 0",
    breaks: /never lost|takes a copy from the quorum/,
  },
  {
    bug: "a handover on a report from an earlier recruitment",
    search: REPAIR,
    from: "copiedAt[view.to] >= view.changedAt",
    to: "copiedAt[view.to] > 0",
    breaks: /never lost|takes a copy from the quorum/,
  },
  {
    bug: "a copy reported before the state is saved",
    search: REPAIR,
    from: " && saved >= view.changedAt",
    to: "",
    breaks: /never lost|takes a copy from the quorum/,
  },
];

test.for(BUGS)("the model catches $bug", async ({ search, from, to, breaks }) => {
  const { problems, trace } = await verify(search, { spec: patched(`${search.part}.pml`, from, to), isBrief: true });
  expect(problems).toEqual([expect.stringMatching(/^violated: /)]);
  expect(problems[0]).toMatch(breaks);
  expect(trace).not.toEqual([]);
});

test("a search that a limit cuts short fails", async () => {
  expect((await verify(REPAIR, { maxDepth: 10, isBrief: true })).problems).toEqual([
    "the depth limit cut the search short",
  ]);
  expect((await verify(ORDERING, { maxMegabytes: 45, isBrief: true })).problems).toEqual([
    "the memory limit cut the search short",
  ]);
});

test("a size too small to reach a situation fails", async () => {
  const { problems } = await verify({ ...REPAIR, sizes: { BATCHES: 1, ENTRIES: 2 } }, { isBrief: true });
  expect(problems).toContain("never reached: a former holder gets the segment back");
});

test("the command prints a violation with its steps, and exits with 1", async () => {
  const spec = patched("policy.pml", "#define QUORUM (F + 1)", "#define QUORUM 1");
  const args = ["scripts/model.ts", "--spec", spec, "--only", "ordering under replace"];
  const { code, stdout } = await run(join(ROOT, "node_modules/.bin/tsx"), args, { cwd: ROOT });
  expect(stdout).toMatch(/orderer \d, 0 behind, tries: cut.*\n +violated: what is ordered was durable on a quorum/);
  expect(stdout).toContain("1 searched, 1 failed");
  expect(code).toBe(1);
});
