import type { Command } from "commander";
import type { Quota } from "../../../packages/sdk/index.ts";
import { integer, jsonObject, positiveNumber, someOf } from "../arguments.ts";
import { clientCommand, type ClientOptions, withClient } from "../client-command.ts";
import { EXIT, Failure } from "../failure.ts";
import { printList } from "../listing.ts";
import { fields, printResult } from "../output.ts";
import { quoted } from "../printable.ts";

interface Options extends ClientOptions {
  log?: string;
  weight?: number;
  quota?: Quota;
  unset?: ("weight" | "quota")[];
  prefix?: string;
  after?: string;
  limit?: number;
}

const HELP = `
Examples:
  weftlog tenant create acme
  weftlog tenant update acme --quota '{"appendBytesPerSecond":1000000}'
  weftlog tenant list --json`;

export function addTenant(program: Command): void {
  const tenant = program.command("tenant").description("manage tenants").addHelpText("after", HELP);
  withSettings(clientCommand(tenant, "create <name>", "make a tenant, unless it exists"))
    .option("--log <name>", "the log that it lives on")
    .action(create);
  clientCommand(tenant, "list", "list tenants by name")
    .option("--prefix <text>", "only names that start with this")
    .option("--after <name>", "only names after this one")
    .option("--limit <count>", "at most this many", integer(1))
    .action(list);
  clientCommand(tenant, "show <name>", "show a tenant's settings").action(show);
  withSettings(clientCommand(tenant, "update <name>", "replace settings of a tenant"))
    .option("--unset <setting>", "remove weight or quota", someOf(["weight", "quota"]))
    .action(update);
  clientCommand(tenant, "delete <name>", "delete a tenant with all its books and tokens").action(remove);
}

function withSettings(command: Command): Command {
  return command
    .option("--weight <number>", "its share when tenants compete", positiveNumber)
    .option("--quota <json>", "its limits, as a JSON object", jsonObject);
}

function create(name: string, options: Options): Promise<void> {
  const { log, weight, quota } = options;
  return withClient(options, async (client) => {
    const info = await client.tenant(name).create({ log, weight, quota });
    const text = info.created ? `Created tenant ${quoted(name)}.` : `Tenant ${quoted(name)} exists, and is unchanged.`;
    await printResult(options, info, text);
  });
}

function list(options: Options): Promise<void> {
  const { prefix, after, limit } = options;
  return withClient(options, (client) =>
    printList(options, "tenants", client.tenants({ prefix, after, limit }), {
      NAME: (tenant) => tenant.name,
      LOG: (tenant) => tenant.log,
      CREATED: (tenant) => tenant.createdAt,
    }),
  );
}

function show(name: string, options: Options): Promise<void> {
  return withClient(options, async (client) => {
    const info = await client.tenant(name).get();
    await printResult(options, info, fields(info));
  });
}

function update(name: string, options: Options): Promise<void> {
  const { weight, quota, unset = [] } = options;
  if (!weight && !quota && unset.length === 0) throw new Failure("give --weight, --quota or --unset.", EXIT.usage);
  const both = unset.find((setting) => options[setting] !== undefined);
  if (both) throw new Failure(`${both} cannot be both set and unset.`, EXIT.usage);
  const removed = Object.fromEntries(unset.map((setting) => [setting, null]));
  return withClient(options, async (client) => {
    const info = await client.tenant(name).update({ weight, quota, ...removed });
    await printResult(options, info, fields(info));
  });
}

function remove(name: string, options: Options): Promise<void> {
  return withClient(options, async (client) => {
    await client.tenant(name).delete();
    await printResult(options, { name, deleted: true }, `Deleted tenant ${quoted(name)}.`);
  });
}
