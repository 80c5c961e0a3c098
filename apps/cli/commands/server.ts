import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import type { Client, ServerStatus } from "../../../packages/sdk/index.ts";
import { clientCommand, connected } from "../options/client-command.ts";
import type { CommandOutput } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";
import { serverTable } from "../terminal/status-tables.ts";

const POLL_MS = 250;

const HELP = `
Examples:
  weftlog server list
  weftlog server drain storage-3 --wait
  weftlog server remove gateway-2`;

export function addServer(program: Command): void {
  const server = program.command("server").description("manage a cluster's servers").addHelpText("after", HELP);
  clientCommand(server, "drain <name>", "move all data off a storage server, named or by id, for good")
    .option("--wait", "return only when it holds nothing")
    .action(connected(drain));
  clientCommand(server, "remove <name>", "take a server that is down, named or by id, off the list").action(
    connected(remove),
  );
  clientCommand(server, "list", "list gateways, storage servers and orderers").action(connected(list));
}

async function drain(client: Client, name: string, options: { wait?: boolean }): Promise<CommandOutput> {
  const begun = await client.servers.drain(name);
  const server = options.wait ? await untilDrained(client, begun) : begun;
  const advice = server.state === "drained" ? "It may be stopped for good." : "Its data is moved in the background.";
  return { value: server, text: `Server ${quoted(server.name)} is ${server.state}. ${advice}` };
}

async function untilDrained(client: Client, begun: ServerStatus): Promise<ServerStatus> {
  for (; ; await sleep(POLL_MS)) {
    const { logs, servers } = await client.status();
    // While a log has no leader, the status leaves out what the server holds for that log.
    if (logs.some(({ leader }) => leader === undefined)) continue;
    // A draining server that is down leaves the list once nothing depends on it.
    const server = servers.find(({ id }) => id === begun.id) ?? { ...begun, state: "drained" };
    if (server.state === "drained") return server;
  }
}

async function remove(client: Client, name: string): Promise<CommandOutput> {
  await client.servers.remove(name);
  return { value: {}, text: `Removed server ${quoted(name)}.` };
}

async function list(client: Client): Promise<CommandOutput> {
  const { servers } = await client.status();
  return { value: { servers }, text: serverTable(servers) };
}
