import { type Command, Option } from "commander";
import type { Client } from "../../../packages/sdk/index.ts";
import { MAX_COPIES } from "../../../packages/wire/limits.ts";
import { POLICIES, type Policy } from "../../../packages/wire/status.ts";
import { commaList, durationSeconds, integer } from "../options/arguments.ts";
import { clientCommand, type ClientFlags, connected } from "../options/client-command.ts";
import type { CommandOutput } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";
import { shardTable } from "../terminal/status-tables.ts";

interface Options extends ClientFlags {
  log?: string;
  policy?: Policy;
  copies?: number;
  servers?: string[];
  successor?: string;
  /** In seconds. */
  grace?: number;
  now?: boolean;
}

const HELP = `
Examples:
  weftlog shard add
  weftlog shard add fast --policy replace --servers ssd-1,ssd-2
  weftlog shard finalize s1 --successor fast --grace 30s`;

export function addShard(program: Command): void {
  const shard = program.command("shard").description("manage a cluster's shards").addHelpText("after", HELP);
  clientCommand(shard, "add [name]", "add a shard; with a name, unless it exists")
    .option("--log <name>", "its log (default: the first)")
    .addOption(new Option("--policy <policy>", "what it does when a server fails").choices(POLICIES))
    .option("--copies <count>", "how many servers hold each record", integer(1, MAX_COPIES))
    .option("--servers <names>", "its storage servers, with commas (default: spares first)", commaList)
    .action(connected(add));
  clientCommand(shard, "finalize <name>", "move writers off a shard, which stays readable")
    .option("--log <name>", "its log (default: the first)")
    .option("--successor <shard>", "the shard that inherits its placements")
    .option("--grace <duration>", "how long writers have to move (default: 10s)", graceSeconds)
    .addOption(new Option("--now", "seal it at once").conflicts("grace"))
    .action(connected(finalize));
  clientCommand(shard, "list", "list shards").option("--log <name>", "only this log's").action(connected(list));
}

function graceSeconds(text: string): number {
  return /^0s?$/.test(text) ? 0 : durationSeconds(text);
}

async function add(client: Client, shard: string | undefined, options: Options): Promise<CommandOutput> {
  const { log, policy, copies, servers } = options;
  const info = await client.shards.add({ shard, log, policy, copies, servers });
  const name = quoted(info.name);
  const on = info.servers.map(quoted).join(", ");
  const text = info.created ? `Added shard ${name} on ${on}.` : `Shard ${name} exists, and is unchanged.`;
  return { value: info, text };
}

async function finalize(client: Client, shard: string, options: Options): Promise<CommandOutput> {
  const { log, successor, now, grace } = options;
  const info = await client.shards.finalize(shard, { log, successor, graceSeconds: now ? 0 : grace });
  const text = `Shard ${quoted(shard)} is ${info.state}. Its successor is ${quoted(info.successor ?? "")}.`;
  return { value: info, text };
}

async function list(client: Client, { log }: Options): Promise<CommandOutput> {
  const shards = await client.shards.list({ log });
  return { value: { shards }, text: shardTable(shards) };
}
