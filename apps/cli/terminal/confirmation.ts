import { createInterface } from "node:readline";
import type { Command, OptionValues } from "commander";
import { CommandFailure } from "./failure.ts";

/** Makes a destructive command ask for confirmation at a terminal. Scripts, and users of --yes, are not asked. */
export function confirming<Options extends OptionValues>(
  command: Command,
  question: (name: string, options: Options) => string,
): Command {
  return command.option("-y, --yes", "do not ask first").hook("preAction", async () => {
    const options = command.opts<Options & { yes?: boolean; json?: boolean }>();
    const isAttended = process.stdin.isTTY && process.stdout.isTTY && process.stderr.isTTY && !options.json;
    if (!isAttended || options.yes) return;
    process.stderr.write(`${question(command.args[0] ?? "", options)} This cannot be undone. [y/N] `);
    if (!/^y(es)?$/i.test((await readLine()).trim())) throw new CommandFailure("nothing was changed.");
  });
}

/** Returns "" at the end of the input. */
async function readLine(): Promise<string> {
  for await (const line of createInterface({ input: process.stdin })) return line;
  return "";
}
