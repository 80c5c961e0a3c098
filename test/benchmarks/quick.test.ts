import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { ROOT } from "../../testbed/checkout.ts";
import { type Outcome, run } from "../../testbed/child.ts";
import { scratchDir } from "../../testbed/scratch.ts";

const BENCH = ["--import", "tsx", "benchmarks/main.ts"];

const SCENARIOS = [
  "tenants",
  "append",
  "latency",
  "http",
  "jwts",
  "replicated",
  "roles",
  "ordering",
  "reads",
  "books",
  "idle",
  "stalls",
  "services",
];

let outcome: Outcome;

// In one process, as `npm run bench` runs them, since loading the harness costs as much as a short scenario.
beforeAll(async () => {
  const args = [...BENCH, ...SCENARIOS, "--quick", "--disk", scratchDir()];
  outcome = await run(process.execPath, args, { cwd: ROOT, group: true });
}, 600_000);

// A scenario fails by itself if what it reads back is not what it wrote. Its speed is not judged here.
test("a quick run succeeds", () => {
  expect(outcome.code, outcome.stdout.slice(-2000) + outcome.stderr).toBe(0);
});

test.each(SCENARIOS)("a quick run of %s gives figures", (name) => {
  const output = outcome.stdout.split(/^## /m).find((section) => section.startsWith(`${name}: `)) ?? "";
  expect(output).toContain("Saved in ");
  const path = join(ROOT, /^Saved in (.+)$/m.exec(output)![1]!);
  const saved = JSON.parse(readFileSync(path, "utf8"));
  rmSync(path);

  expect(saved).toMatchObject({ scenario: name, quick: true });
  expect(output).toMatch(/^\|.* \d[\d,.]* \|/m);
  expect(output).not.toMatch(/NaN|∞|undefined/);
});

test("the figures of a quick run cannot be published", async () => {
  const { code, stderr } = await run(process.execPath, [...BENCH, "http", "--quick", "--publish"], { cwd: ROOT });
  expect(code).toBe(1);
  expect(stderr).toContain("cannot be used with");
});
