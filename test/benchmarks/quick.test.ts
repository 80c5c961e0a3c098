import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../testbed/checkout.ts";
import { run, succeed } from "../../testbed/child.ts";
import { scratchDir } from "../../testbed/scratch.ts";

const BENCH = ["--import", "tsx", "benchmarks/main.ts"];

// A scenario fails by itself if what it reads back is not what it wrote. Its speed is not judged here.
test.each([
  "tenants",
  "append",
  "latency",
  "http",
  "replicated",
  "roles",
  "ordering",
  "reads",
  "books",
  "idle",
  "stalls",
  "services",
])("a quick run of %s gives figures", async (name) => {
  const args = [...BENCH, name, "--quick", "--disk", scratchDir()];
  const output = await succeed(process.execPath, args, { cwd: ROOT, group: true });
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
