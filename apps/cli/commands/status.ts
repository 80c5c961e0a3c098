import type { Command } from "commander";
import type { Client } from "../../../packages/sdk/index.ts";
import { clientCommand, connected } from "../options/client-command.ts";
import { type CommandOutput, fieldTable } from "../terminal/output.ts";
import { printable } from "../terminal/printable.ts";
import { backupLines, logTable, serverTable, shardTable } from "../terminal/status-tables.ts";

const PAUSED = "The clock leapt, so retention by age is paused. See `weftlog clock --help`.";

export function addStatus(program: Command): void {
  clientCommand(program, "status", "show the logs, shards and servers; needs the admin token")
    .addHelpText("after", "\nExample:\n  weftlog status --json")
    .action(connected(status));
}

async function status(client: Client): Promise<CommandOutput> {
  const value = await client.status();
  const { cluster, mode, logs, shards, servers } = value;
  const pause = logs.some(({ retentionPaused }) => retentionPaused) ? [PAUSED] : [];
  const troubles = logs.flatMap(({ name, trouble }) =>
    trouble ? [printable(`Log ${name} takes no appends: ${trouble}`)] : [],
  );
  const { backup } = value;
  const tables = [fieldTable({ cluster, mode }), logTable(logs), shardTable(shards), serverTable(servers)];
  if (backup !== undefined) tables.push(backupLines(backup));
  return { value, text: [...tables, ...troubles, ...pause].join("\n\n") };
}
