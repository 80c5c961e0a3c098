import type { Command } from "commander";
import type { Client } from "../../../packages/sdk/index.ts";
import { clientCommand, type ClientFlags, connected } from "../options/client-command.ts";
import { confirming } from "../terminal/confirmation.ts";
import { CommandFailure } from "../terminal/failure.ts";
import { printResult } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";

const RECLAIM_HELP = `
Servers do this by themselves, by the deadline of --erase-within. This does it now: when it ends,
nothing that was erased, deleted or trimmed before it began is in any file of a server that is up.

Example:
  weftlog tenant delete acme && weftlog reclaim`;

const CLOCK_HELP = `
When a log's time steps forward by over a month, retention by age pauses, in case the clock is wrong.`;

export function addReclaim(program: Command): void {
  clientCommand(program, "reclaim", "erase what was trimmed or deleted, now")
    .addHelpText("after", RECLAIM_HELP)
    .action(connected(reclaim));
  const clock = program
    .command("clock")
    .description("resume retention after a leap of the clock")
    .addHelpText("after", CLOCK_HELP);
  const question = "Let retention remove every record that is too old by the new time?";
  const confirm = clientCommand(clock, "confirm", "that time really passed: old records go");
  confirming(confirm, () => question).action(resumeRetention(false));
  clientCommand(clock, "ignore", "the clock was wrong: the leap ages no record").action(resumeRetention(true));
}

async function reclaim(client: Client, options: ClientFlags): Promise<void> {
  const report = await client.reclaim();
  await printResult(options, report, "Reclaimed on every server that is up.");
  const absent = report.absent.map(quoted).join(", ");
  if (absent) throw new CommandFailure(`these servers are down, and erase their share when they return: ${absent}`);
}

function resumeRetention(ignore: boolean): () => Promise<void> {
  return connected(async (client) => {
    await client.confirmClock({ ignore });
    return { value: { ignored: ignore }, text: "Retention by age is not paused now." };
  });
}
