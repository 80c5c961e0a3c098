import type { Command } from "commander";
import type { ClusterStatus } from "../../../packages/wire/status.ts";
import { clientCommand, type ClientOptions, withClient } from "../client-command.ts";
import { fields, printResult, table } from "../output.ts";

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
  const logRows = logs.map(({ name, leader, position, entries }) => [name, leader, position, entries]);
  const shardRows = shards.map((shard) => {
    const { name, log, state, policy, records } = shard;
    return [name, log, state, policy, `${shard.liveCopies}/${shard.copies}`, records, shard.servers.join(",")];
  });
  const serverRows = servers.map(({ name, role, state, zone, lag }) => [name, role, state, zone, lag]);
  return [
    fields({ cluster, mode }),
    table([["LOG", "LEADER", "POSITION", "ENTRIES"], ...logRows]),
    table([["SHARD", "LOG", "STATE", "POLICY", "COPIES", "RECORDS", "SERVERS"], ...shardRows]),
    table([["SERVER", "ROLE", "STATE", "ZONE", "LAG"], ...serverRows]),
  ].join("\n\n");
}
