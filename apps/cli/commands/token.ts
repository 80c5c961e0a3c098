import { type Command, Option } from "commander";
import type { Client } from "../../../packages/sdk/index.ts";
import { type Scope, SCOPES } from "../../../packages/wire/calls.ts";
import { someOf, time } from "../options/arguments.ts";
import { clientCommand, type ClientFlags, connected } from "../options/client-command.ts";
import { printList } from "../terminal/listing.ts";
import { type CommandOutput, note } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";

interface Options extends ClientFlags {
  tenant: string;
  scope?: Scope[];
  bookPrefix?: string;
  expires?: Date;
}

const HELP = `
Examples:
  export WEFTLOG_TOKEN=$(weftlog token create --tenant acme)
  weftlog token create --tenant acme --scope read --book-prefix public/ --expires 30d
  weftlog token list --tenant acme`;

export function addToken(program: Command): void {
  const token = program.command("token").description("manage a tenant's tokens").addHelpText("after", HELP);
  const add = (usage: string, description: string): Command =>
    clientCommand(token, usage, description).requiredOption("--tenant <name>", "the tenant");
  add("create", "make a token, and print its secret this once")
    .addOption(new Option("--scope <scopes>", `any of ${SCOPES.join(", ")} (default: all)`).argParser(someOf(SCOPES)))
    .option("--book-prefix <text>", "reach only books whose names start with this")
    .option("--expires <time>", "a time, or a duration from now such as 30d", time("ahead"))
    .action(connected(create));
  add("list", "list tokens, without their secrets").action(connected(list));
  add("show <id>", "show what a token may do").action(connected(show));
  add("delete <id>", "revoke a token, and end its subscriptions").alias("revoke").action(connected(remove));
}

async function create(client: Client, { tenant, scope, bookPrefix, expires, json }: Options): Promise<CommandOutput> {
  const settings = { scopes: scope && [...new Set(scope)], bookPrefix, expiresAt: expires?.toISOString() };
  const info = await client.tenant(tenant).tokens.create(settings);
  if (!json) note(`Created token ${info.id}. Its secret cannot be shown again.`);
  return { value: info, text: info.token };
}

function list(client: Client, options: Options): Promise<void> {
  return printList(options, "tokens", client.tenant(options.tenant).tokens.list(), {
    ID: (token) => token.id,
    SCOPES: (token) => token.scopes.join(","),
    PREFIX: (token) => token.bookPrefix,
    EXPIRES: (token) => token.expiresAt,
    CREATED: (token) => token.createdAt,
  });
}

async function show(client: Client, id: string, { tenant }: Options): Promise<CommandOutput> {
  return { value: await client.tenant(tenant).tokens.get(id) };
}

async function remove(client: Client, id: string, { tenant }: Options): Promise<CommandOutput> {
  await client.tenant(tenant).tokens.delete(id);
  return { value: { id, deleted: true }, text: `Revoked token ${quoted(id)}.` };
}
