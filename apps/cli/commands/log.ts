import type { Command } from "commander";
import type { Client } from "../../../packages/sdk/index.ts";
import { clientCommand, connected } from "../options/client-command.ts";
import type { CommandOutput } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";
import { logTable } from "../terminal/status-tables.ts";

const HELP = `
Examples:
  weftlog log add eu
  weftlog tenant create acme --log eu`;

export function addLog(program: Command): void {
  const log = program.command("log").description("manage a cluster's physical logs").addHelpText("after", HELP);
  clientCommand(log, "add <name>", "add a log, unless it exists").action(connected(add));
  clientCommand(log, "list", "list logs").action(connected(list));
}

async function add(client: Client, name: string): Promise<CommandOutput> {
  const info = await client.logs.add(name);
  return { value: info, text: info.created ? `Added log ${quoted(name)}.` : `Log ${quoted(name)} exists.` };
}

async function list(client: Client): Promise<CommandOutput> {
  const logs = await client.logs.list();
  return { value: { logs }, text: logTable(logs) };
}
