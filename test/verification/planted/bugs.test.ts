import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { type Bug, BUGS } from "./bugs.ts";
import { plant } from "./plant.ts";
import type { Search } from "./search.ts";

/** Far more than any bug needs, since every change to the protocol or the simulator deals the seeds anew. */
const SEEDS = 1000;
const SEEDS_WITH_ONE_TENANT = 12;

test.for(Object.entries(BUGS))("random seeds catch %s", async ([name, bug], { signal }) => {
  const { checker, says, patches, seed, needsTenants }: Bug = bug;
  const program = await plant("test/verification/planted/search.ts", patches);
  const pattern = new RegExp(`^${checker}: .*${says.source}`);
  const search = async (...args: (string | number)[]) => {
    const { stdout } = await promisify(execFile)(process.execPath, [program, ...args.map(String)], { signal });
    return JSON.parse(stdout) as Search;
  };
  const { found, others } = await search(SEEDS, pattern.source, seed);
  expect(found, `"${checker}" never caught it alone. Other failures:\n${others.join("\n")}`).toBeDefined();
  expect(found!.failure).toMatch(pattern);
  if (found!.seed !== seed) console.log(`To save the search, give "${name}" the seed ${found!.seed} in bugs.ts.`);
  if (needsTenants) expect(await search(SEEDS_WITH_ONE_TENANT, "", found!.seed, "one-tenant")).toEqual({ others: [] });
});

test.each([
  ["matches nothing", "packages/log/state.ts", "no such text", "0 times, and not once"],
  ["matches twice", "packages/log/state.ts", "import ", "times, and not once"],
  ["is of a file that the simulator does not run", "apps/cli/serve/logger.ts", 'from "pino"', "does not import"],
])("a patch that %s is refused", async (_, file, from, message) => {
  await expect(plant("test/verification/planted/search.ts", [{ file, from, to: from }])).rejects.toThrow(message);
});
