/*
 * `npm test`, and with `--quick`, `npm run test:quick`. Other arguments go to Vitest.
 *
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
  "folder cycles": ["tsx", "scripts/cycles.ts"],
};

const LOW_PRIORITY = ["nice", "-n", "10"];

const isQuick = process.argv.includes("--quick");
const vitestArgs = process.argv.slice(2).filter((arg) => arg !== "--quick");

const results = { passed: 0, failed: 0, broken: [] };

function fail(name, failures = 1) {
  results.failed += failures;
  results.broken.push(name);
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
  const succeeded = await step(name, [...vitest, ...reporters, "--passWithNoTests", ...vitestArgs], options);
  const report = existsSync(path) ? JSON.parse(readFileSync(path, "utf8")) : undefined;
  rmSync(folder, { recursive: true });
  results.passed += report?.numPassedTests ?? 0;
  // A file that does not load, or an unhandled error, fails the run but no test.
  if (!succeeded) fail(name, report?.numFailedTests || 1);
}

const build = () => check("build", [process.execPath, "scripts/build.mjs"]);

async function runChecks() {
  for (const [name, command] of Object.entries(CHECKS)) await check(name, [...LOW_PRIORITY, ...command]);
}

async function runForeground(programs) {
  await programs;
  await test("tests", ["vitest", "run", "--mode=full", "--project=!background"], { isLive: true });
}

async function runBackground(programs) {
  await runChecks();
  await programs;
  await test("background tests", [...LOW_PRIORITY, "vitest", "run", "--mode=full", "--project=background"]);
}

async function runAll() {
  const programs = check("programs", ["tsx", "scripts/programs.ts"]);
  await build();
  await Promise.all([runForeground(programs), runBackground(programs)]);
}

/** vitest.config.ts lists the files of the quick tier. */
async function runQuick() {
  await build();
  await Promise.all([test("tests", ["vitest", "run", "--mode=quick"], { isLive: true }), runChecks()]);
}

if (install()) await (isQuick ? runQuick() : runAll());
else fail("install");
if (results.passed + results.failed === 0) fail("no test was run");
if (results.broken.length > 0) console.log(`Failed: ${results.broken.join(", ")}`);
console.log(`${results.passed} passed, ${results.failed} failed`);
process.exitCode = results.failed === 0 ? 0 : 1;
