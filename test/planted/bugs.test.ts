import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { BUGS } from "./bugs.ts";
import { plant } from "./plant.ts";
import type { Search } from "./search.ts";

/** Far more than any bug needs, since every change to the protocol or the simulator deals the seeds anew. */
const SEEDS = 1000;

test.for(Object.entries(BUGS))("random seeds catch %s", async ([, { checker, says, patches }], { signal }) => {
  const program = await plant("test/planted/search.ts", patches);
  const pattern = new RegExp(`^${checker}: .*${says.source}`);
  const { stdout } = await promisify(execFile)(process.execPath, [program, `${SEEDS}`, pattern.source], { signal });
  const { found, others } = JSON.parse(stdout) as Search;
  expect(found, `"${checker}" never caught it alone. Other failures:\n${others.join("\n")}`).toBeDefined();
  expect(found!.failure).toMatch(pattern);
});

test.each([
  ["matches nothing", "packages/log/state.ts", "no such text", "0 times, and not once"],
  ["matches twice", "packages/log/state.ts", "import ", "times, and not once"],
  ["is of a file that the simulator does not run", "apps/cli/logger.ts", 'from "pino"', "does not import"],
])("a patch that %s is refused", async (_, file, from, message) => {
  await expect(plant("test/planted/search.ts", [{ file, from, to: from }])).rejects.toThrow(message);
});
