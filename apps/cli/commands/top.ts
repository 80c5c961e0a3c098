import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import type { Client } from "../../../packages/sdk/index.ts";
import { clientCommand, type ClientFlags, connected } from "../options/client-command.ts";
import { ignoring } from "../terminal/failure.ts";
import { interruptSignal, orAborted } from "../terminal/interrupt.ts";
import { print, printResult } from "../terminal/output.ts";
import { describeTop, type TopView } from "../terminal/top-screen.ts";

const REFRESH_MS = 1000;
const HOME_AND_CLEAR = "\u001b[H\u001b[J";

const HELP = `
A tenant's token shows that tenant alone. Without a terminal, or with --json, each
second's view is printed after the last.

Examples:
  weftlog top
  weftlog top --once --json`;

export function addTop(program: Command): void {
  clientCommand(program, "top", "show each tenant's load and latency, and who is slowing whom")
    .option("--once", "print one view and end")
    .addHelpText("after", HELP)
    .action(connected(top));
}

async function top(client: Client, options: ClientFlags & { once?: boolean }): Promise<void> {
  const signal = interruptSignal();
  while (!signal.aborted) {
    const view = await orAborted(fetchView(client), signal);
    if (view === undefined) return;
    if (options.once) return printResult(options, view, describeTop(view));
    if (process.stdout.isTTY && !options.json) await redraw(view);
    else await printResult(options, view, `${describeTop(view)}\n`);
    await orAborted(sleep(REFRESH_MS, undefined, { signal }), signal);
  }
}

async function fetchView(client: Client): Promise<TopView> {
  const parts = await Promise.all([client.activity(), client.interference().catch(ignoring("forbidden"))]);
  return { ...parts[0], ...parts[1] };
}

function redraw(view: TopView): Promise<void> {
  process.stdout.write(HOME_AND_CLEAR);
  return print(describeTop(view, process.stdout.rows || undefined));
}
