import type { Command } from "commander";
import type { ClusterStatus } from "../../../packages/wire/status.ts";
import { clientCommand, type ClientOptions, withClient } from "../options/client-command.ts";
import { fieldTable, printResult } from "../terminal/output.ts";
import { printable } from "../terminal/printable.ts";
import { logTable, serverTable, shardTable } from "../terminal/status-tables.ts";

const PAUSED = "The clock leapt, so retention by age is paused. See `weftlog clock --help`.";

export function addStatus(program: Command): void {
  clientCommand(program, "status", "show the logs, shards and servers; needs the admin token")
    .addHelpText("after", "\nExample:\n  weftlog status --json")
    .action(status);
}

function status(options: ClientOptions): Promise<void> {
  return withClient(options, async (client) => {
    const result = await client.status();
    await printResult(options, result, describeStatus(result));
  });
}

function describeStatus({ cluster, mode, logs, shards, servers }: ClusterStatus): string {
  const pause = logs.some(({ retentionPaused }) => retentionPaused) ? [PAUSED] : [];
  const troubles = logs.flatMap(({ name, trouble }) =>
    trouble ? [printable(`Log ${name} takes no appends: ${trouble}`)] : [],
  );
  return [
    fieldTable({ cluster, mode }),
    logTable(logs),
    shardTable(shards),
    serverTable(servers),
    ...troubles,
    ...pause,
  ].join("\n\n");
}
