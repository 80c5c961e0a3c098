import { type Command, Option } from "commander";
import type { Client, ServiceTokenInfo, ServiceTokens, Tokens } from "../../../packages/sdk/index.ts";
import { type Scope, SCOPES } from "../../../packages/wire/calls.ts";
import { someOf, time } from "../options/arguments.ts";
import { clientCommand, type ClientFlags, connected } from "../options/client-command.ts";
import { UsageError } from "../terminal/failure.ts";
import { printList } from "../terminal/listing.ts";
import { type CommandOutput, note } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";

interface Options extends ClientFlags {
  tenant?: string;
  service?: boolean;
  name?: string;
  tenantPrefix?: string;
  scope?: Scope[];
  bookPrefix?: string;
  expires?: Date;
}

const HELP = `
Examples:
  export WEFTLOG_TOKEN=$(weftlog token create --tenant acme)
  weftlog token create --tenant acme --scope read --book-prefix public/ --expires 30d
  weftlog token list --tenant acme
  weftlog token create --service --name billing --scope consume --tenant-prefix eu-`;

export function addToken(program: Command): void {
  const token = program
    .command("token")
    .description("manage a tenant's tokens, or service tokens")
    .addHelpText("after", HELP);
  const add = (usage: string, description: string): Command =>
    clientCommand(token, usage, description)
      .option("--tenant <name>", "the tenant")
      .addOption(serviceOption("--service", "in place of --tenant: service tokens, which reach many tenants"));
  add("create", "make a token, and print its secret this once")
    .addOption(new Option("--scope <scopes>", `any of ${SCOPES.join(", ")} (default: all)`).argParser(someOf(SCOPES)))
    .option("--book-prefix <text>", "reach only books whose names start with this")
    .option("--expires <time>", "a time, or a duration from now such as 30d", time("ahead"))
    .addOption(serviceOption("--name <text>", "a label for a service token"))
    .addOption(serviceOption("--tenant-prefix <text>", "a service token reaches only tenants that start with this"))
    .action(connected(create));
  add("list", "list tokens, without their secrets").action(connected(list));
  add("show <id>", "show what a token may do").action(connected(show));
  add("delete <id>", "revoke a token, and end its subscriptions").alias("revoke").action(connected(remove));
}

function serviceOption(flags: string, description: string): Option {
  return new Option(flags, description).conflicts("tenant");
}

/** `--service` must be said, so that a forgotten `--tenant` does not make a token for every tenant. */
function tokensOf(client: Client, { tenant, service }: Options): Tokens | ServiceTokens {
  if (tenant !== undefined) return client.tenant(tenant).tokens;
  if (service) return client.tokens;
  throw new UsageError("name a tenant with --tenant, or pass --service for service tokens.");
}

async function create(client: Client, options: Options): Promise<CommandOutput> {
  const { service, name, tenantPrefix, scope, bookPrefix, expires, json } = options;
  const settings = { scopes: scope && [...new Set(scope)], bookPrefix, expiresAt: expires?.toISOString() };
  const info = await tokensOf(client, options).create({ ...settings, ...(service && { name, tenantPrefix }) });
  if (!json) note(`Created token ${info.id}. Its secret cannot be shown again.`);
  return { value: info, text: info.token };
}

function list(client: Client, options: Options): Promise<void> {
  return printList<ServiceTokenInfo>(options, "tokens", tokensOf(client, options).list(), {
    ID: (token) => token.id,
    ...(options.service && { NAME: (token) => token.name, TENANTS: (token) => `${token.tenantPrefix ?? ""}*` }),
    SCOPES: (token) => token.scopes.join(","),
    PREFIX: (token) => token.bookPrefix,
    EXPIRES: (token) => token.expiresAt,
    CREATED: (token) => token.createdAt,
  });
}

async function show(client: Client, id: string, options: Options): Promise<CommandOutput> {
  return { value: await tokensOf(client, options).get(id) };
}

async function remove(client: Client, id: string, options: Options): Promise<CommandOutput> {
  await tokensOf(client, options).delete(id);
  return { value: { id, deleted: true }, text: `Revoked token ${quoted(id)}.` };
}
