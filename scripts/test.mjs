// Every check runs even if an earlier one failed. A failed check counts as one failure in the last line.
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { build, install, run } from "./steps.mjs";

const CHECKS = {
  build,
  lint: () => run("oxlint", ["--type-aware", "--deny-warnings"]),
  format: () => run("oxfmt", ["--check"]),
  types: () => run("npm", ["run", "--silent", "typecheck"]),
  "unused code": () => run("knip", []),
  programs: () => run("tsx", ["scripts/programs.ts"]),
};

function check(name, step) {
  console.log(`\n== ${name}`);
  return step();
}

function runVitest(args) {
  const folder = mkdtempSync(join(tmpdir(), "weftlog-report-"));
  const path = join(folder, "report.json");
  const reporters = ["--reporter=default", "--reporter=json", `--outputFile.json=${path}`];
  const succeeded = check("tests", () => run("vitest", ["run", ...reporters, ...args]));
  const report = existsSync(path) ? JSON.parse(readFileSync(path, "utf8")) : undefined;
  rmSync(folder, { recursive: true });
  // A file that does not load, or an unhandled error, fails the run but no test.
  return { passed: report?.numPassedTests ?? 0, failed: Math.max(report?.numFailedTests ?? 0, succeeded ? 0 : 1) };
}

function runAll() {
  if (!install()) return { passed: 0, failed: 1 };
  const broken = Object.keys(CHECKS).filter((name) => !check(name, CHECKS[name]));
  const { passed, failed } = runVitest(process.argv.slice(2));
  if (broken.length > 0) console.log(`Failed checks: ${broken.join(", ")}`);
  return { passed, failed: failed + broken.length };
}

const { passed, failed } = runAll();
console.log(`${passed} passed, ${failed} failed`);
process.exitCode = failed === 0 ? 0 : 1;
