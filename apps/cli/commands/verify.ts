import type { Command } from "commander";
import { dataOption } from "../options/arguments.ts";
import { CommandFailure } from "../terminal/failure.ts";
import { printResult } from "../terminal/output.ts";
import { printable } from "../terminal/printable.ts";

const HELP = `
It changes nothing, and exits with 1 if it finds damage. Stop the server first.

Example:
  weftlog verify --data /var/lib/weftlog`;

export function addVerify(program: Command): void {
  program
    .command("verify")
    .description("check a data directory, and name what is wrong")
    .addOption(dataOption("the directory"))
    .option("--json", "print JSON, for scripts")
    .addHelpText("after", HELP)
    .action(verify);
}

async function verify(options: { data: string; json?: boolean }): Promise<void> {
  const { verifyDirectory } = await import("../backup/verify.ts");
  const result = verifyDirectory(options.data);
  const lines = result.findings.map(({ path, fault }) => printable(`${path}: ${fault}`));
  const summary = `Checked ${result.values} batches and entries in ${result.files} files.`;
  await printResult(options, result, [...lines, summary].join("\n"));
  if (lines.length > 0) throw new CommandFailure(`${printable(options.data)} is damaged.`);
}
