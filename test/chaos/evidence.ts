import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Run } from "./verdict.ts";

const FAILURES = join(import.meta.dirname, ".failures");

/** Writes a failed run's history, final log and outputs to a new folder, and returns its path. */
export function keepEvidence(run: Run, lines: string[]): string {
  mkdirSync(FAILURES, { recursive: true });
  const folder = mkdtempSync(join(FAILURES, `seed-${run.seed}-`));
  writeFileSync(join(folder, "report.txt"), `${lines.join("\n")}\n`);
  writeFileSync(join(folder, "history.json"), JSON.stringify({ history: run.history, log: run.log }));
  for (const [name, text] of run.outputs) writeFileSync(join(folder, `${name}.log`), text);
  return folder;
}
