import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Run } from "./verdict.ts";

const FAILURES = join(import.meta.dirname, ".failures");

/** Writes a failed run's histories, final logs and outputs to a new folder, and returns its path. */
export function keepEvidence(run: Run, lines: string[]): string {
  mkdirSync(FAILURES, { recursive: true });
  const folder = mkdtempSync(join(FAILURES, `seed-${run.seed}-`));
  writeFileSync(join(folder, "report.txt"), `${lines.join("\n")}\n`);
  const { histories, libraries, services, logs } = run;
  writeFileSync(join(folder, "history.json"), JSON.stringify({ histories, libraries, services, logs }, spread));
  for (const [name, text] of run.outputs) writeFileSync(join(folder, `${name}.log`), text);
  return folder;
}

function spread(_key: string, value: unknown) {
  return value instanceof Map ? Object.fromEntries(value) : value;
}
