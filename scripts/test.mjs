/*
 * Every check runs even if an earlier one failed. A failed check counts as one failure in the last line.
 *
 * Tests of real processes spend much of their time waiting. What only computes runs beside them at low priority, and
 * so fills those gaps without starving them.
 */
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { install, start } from "./steps.mjs";

const CHECKS = {
  lint: ["oxlint", "--type-aware", "--deny-warnings"],
  format: ["oxfmt", "--check"],
  types: ["npm", "run", "--silent", "typecheck"],
  "unused code": ["knip"],
};

const LOW_PRIORITY = ["nice", "-n", "10"];

const tally = { passed: 0, failed: 0, broken: [] };

function fail(name, failures = 1) {
  tally.failed += failures;
  tally.broken.push(name);
}

async function step(name, command, { isLive = false } = {}) {
  if (isLive) console.log(`\n== ${name}`);
  const { succeeded, output } = await start(command, { isLive });
  if (!isLive) process.stdout.write(`\n== ${name}\n${output}`);
  return succeeded;
}

async function check(name, command) {
  if (!(await step(name, command))) fail(name);
}

async function test(name, vitest, options) {
  const folder = mkdtempSync(join(tmpdir(), "weftlog-report-"));
  const path = join(folder, "report.json");
  const reporters = ["--reporter=default", "--reporter=json", `--outputFile.json=${path}`];
  // The user's filter may match in only one of the two runs.
  const succeeded = await step(name, [...vitest, ...reporters, "--passWithNoTests", ...process.argv.slice(2)], options);
  const report = existsSync(path) ? JSON.parse(readFileSync(path, "utf8")) : undefined;
  rmSync(folder, { recursive: true });
  tally.passed += report?.numPassedTests ?? 0;
  // A file that does not load, or an unhandled error, fails the run but no test.
  if (!succeeded) fail(name, report?.numFailedTests || 1);
}

async function runForeground(programs) {
  await programs;
  await test("tests", ["vitest", "run", "--project=!background"], { isLive: true });
}

async function runBackground(programs) {
  for (const [name, command] of Object.entries(CHECKS)) await check(name, [...LOW_PRIORITY, ...command]);
  await programs;
  await test("background tests", [...LOW_PRIORITY, "vitest", "run", "--project=background"]);
}

async function runAll() {
  if (!install()) return fail("install");
  const programs = check("programs", ["tsx", "scripts/programs.ts"]);
  await check("build", [process.execPath, "scripts/build.mjs"]);
  await Promise.all([runForeground(programs), runBackground(programs)]);
  if (tally.passed + tally.failed === 0) fail("no test was run");
}

await runAll();
if (tally.broken.length > 0) console.log(`Failed: ${tally.broken.join(", ")}`);
console.log(`${tally.passed} passed, ${tally.failed} failed`);
process.exitCode = tally.failed === 0 ? 0 : 1;
