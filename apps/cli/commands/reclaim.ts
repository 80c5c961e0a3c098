import type { Command } from "commander";
import { clientCommand, type ClientOptions, withClient } from "../options/client-command.ts";
import { confirming } from "../terminal/confirmation.ts";
import { Failure } from "../terminal/failure.ts";
import { printResult } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";

const RECLAIM_HELP = `
Space is freed in the background anyway. This is for erasure: when it ends, nothing that was
trimmed or deleted before it began is left in any file of a server that is up.

Example:
  weftlog tenant delete acme && weftlog reclaim`;

const CLOCK_HELP = `
When a log's time steps forward by over a month, retention by age pauses, in case the clock is wrong.`;

export function addReclaim(program: Command): void {
  clientCommand(program, "reclaim", "erase what was trimmed or deleted, now")
    .addHelpText("after", RECLAIM_HELP)
    .action(reclaim);
  const clock = program
    .command("clock")
    .description("resume retention after a leap of the clock")
    .addHelpText("after", CLOCK_HELP);
  confirming(
    clientCommand(clock, "confirm", "that time really passed: old records go"),
    () => "Let retention remove every record that is too old by the new time?",
  ).action((options: ClientOptions) => resumeRetention(options, false));
  clientCommand(clock, "ignore", "the clock was wrong: the leap ages no record").action((options: ClientOptions) =>
    resumeRetention(options, true),
  );
}

function reclaim(options: ClientOptions): Promise<void> {
  return withClient(options, async (client) => {
    const report = await client.reclaim();
    await printResult(options, report, "Reclaimed on every server that is up.");
    if (report.absent.length === 0) return;
    throw new Failure(
      `these servers are down, and erase their share when they return: ${report.absent.map(quoted).join(", ")}`,
    );
  });
}

function resumeRetention(options: ClientOptions, ignore: boolean): Promise<void> {
  return withClient(options, async (client) => {
    await client.confirmClock({ ignore });
    await printResult(options, { ignored: ignore }, "Retention by age is not paused now.");
  });
}
