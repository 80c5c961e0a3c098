import type { Command } from "commander";
import { clientCommand, type ClientOptions, withClient } from "../options/client-command.ts";
import { printResult } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";
import { logTable } from "../terminal/status-tables.ts";

const HELP = `
Examples:
  weftlog log add eu
  weftlog tenant create acme --log eu`;

export function addLog(program: Command): void {
  const log = program.command("log").description("manage a cluster's physical logs").addHelpText("after", HELP);
  clientCommand(log, "add <name>", "add a log, unless it exists").action(add);
  clientCommand(log, "list", "list logs").action(list);
}

function add(name: string, options: ClientOptions): Promise<void> {
  return withClient(options, async (client) => {
    const info = await client.logs.add(name);
    await printResult(options, info, info.created ? `Added log ${quoted(name)}.` : `Log ${quoted(name)} exists.`);
  });
}

function list(options: ClientOptions): Promise<void> {
  return withClient(options, async (client) => {
    const logs = await client.logs.list();
    await printResult(options, { logs }, logTable(logs));
  });
}
