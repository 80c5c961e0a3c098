import { type Command, Option } from "commander";
import type { Client, ServiceTokenInfo, ServiceTokens, Tokens } from "../../../packages/sdk/index.ts";
import { type Scope, SCOPES } from "../../../packages/wire/calls.ts";
import { repeated, someOf, time } from "../options/arguments.ts";
import { clientCommand, type ClientFlags, connected } from "../options/client-command.ts";
import { UsageError } from "../terminal/failure.ts";
import { printList } from "../terminal/listing.ts";
import { type CommandOutput, note } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";

interface Options extends ClientFlags {
  tenant?: string;
  service?: boolean;
  admin?: boolean;
  cascade?: boolean;
  book?: string[];
  tag?: string[];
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
  weftlog token create --tenant acme --name ann --scope read,append --book inbox --tag user:ann
  weftlog token list --tenant acme
  weftlog token create --admin --name deploys --expires 90d
  weftlog token create --service --name billing --scope consume --tenant-prefix eu-`;

export function addToken(program: Command): void {
  const token = program
    .command("token")
    .description("manage a tenant's tokens, service tokens, or admin tokens")
    .addHelpText("after", HELP);
  const add = (usage: string, description: string): Command =>
    clientCommand(token, usage, description)
      .option("--tenant <name>", "the tenant")
      .addOption(serviceOption("--service", "in place of --tenant: service tokens, which reach many tenants"))
      .addOption(serviceOption("--admin", "in place of --tenant: named admin tokens").conflicts("service"));
  add("create", "make a token, and print its secret this once")
    .addOption(new Option("--scope <scopes>", `any of ${SCOPES.join(", ")} (default: all)`).argParser(someOf(SCOPES)))
    .option("--book-prefix <text>", "reach only books whose names start with this")
    .option("--book <name>", "reach only this book; repeat it for several", repeated)
    .option("--tag <tag>", "see and write only records with this tag; repeat it for several", repeated)
    .option("--expires <time>", "a time, or a duration from now such as 30d", time("ahead"))
    .option("--name <text>", "a label, which the audit trail shows")
    .addOption(serviceOption("--tenant-prefix <text>", "a service token reaches only tenants that start with this"))
    .action(connected(create));
  add("list", "list tokens, without their secrets").action(connected(list));
  add("show <id>", "show what a token may do").action(connected(show));
  add("delete <id>", "revoke a token, and end its subscriptions")
    .alias("revoke")
    .option("--cascade", "also revoke the tokens that it made, and those that they made")
    .action(connected(remove));
  clientCommand(token, "resume", "let the tokens that a restore has suspended work again").action(connected(resume));
}

function serviceOption(flags: string, description: string): Option {
  return new Option(flags, description).conflicts("tenant");
}

/** `--service` must be said, so that a forgotten `--tenant` does not make a token for every tenant. */
function tokensOf(client: Client, { tenant, service, admin }: Options): Tokens | ServiceTokens {
  if (tenant !== undefined) return client.tenant(tenant).tokens;
  if (service || admin) return client.tokens;
  throw new UsageError("name a tenant with --tenant, or pass --service or --admin for those tokens.");
}

async function create(client: Client, options: Options): Promise<CommandOutput> {
  const { admin, name, tenantPrefix, scope, bookPrefix, book: books, tag: tags, expires, json } = options;
  if (admin && name === undefined) throw new UsageError("give an admin token a --name, which the audit trail shows.");
  const settings = {
    name,
    scopes: scope && [...new Set(scope)],
    bookPrefix,
    books,
    tags,
    expiresAt: expires?.toISOString(),
  };
  const info = await tokensOf(client, options).create({
    ...settings,
    ...(options.tenant === undefined && { admin, tenantPrefix }),
  });
  if (!json) note(`Created token ${info.id}. Its secret cannot be shown again.`);
  return { value: info, text: info.token };
}

function list(client: Client, options: Options): Promise<void> {
  const tokens: AsyncIterable<ServiceTokenInfo> = tokensOf(client, options).list();
  async function* ofKind(): AsyncGenerator<ServiceTokenInfo> {
    for await (const token of tokens) if (token.admin === options.admin) yield token;
  }
  const limits: Record<string, (token: ServiceTokenInfo) => string | undefined> = {
    ...(options.service && { TENANTS: (token) => `${token.tenantPrefix ?? ""}*` }),
    SCOPES: (token) => token.scopes.join(","),
    PREFIX: (token) => token.bookPrefix,
    BOOKS: (token) => token.books?.join(","),
    TAGS: (token) => token.tags?.join(","),
  };
  return printList(options, "tokens", ofKind(), {
    ID: (token) => token.id,
    NAME: (token) => token.name,
    ...(!options.admin && limits),
    STATE: (token) => (token.suspended ? "suspended" : undefined),
    EXPIRES: (token) => token.expiresAt,
    CREATED: (token) => token.createdAt,
    BY: (token) => token.createdBy?.name,
  });
}

async function show(client: Client, id: string, options: Options): Promise<CommandOutput> {
  return { value: await tokensOf(client, options).get(id) };
}

async function remove(client: Client, id: string, options: Options): Promise<CommandOutput> {
  await tokensOf(client, options).delete(id, { cascade: options.cascade });
  return {
    value: { id, deleted: true },
    text: `Revoked token ${quoted(id)}${options.cascade ? ", and the tokens that it made" : ""}.`,
  };
}

async function resume(client: Client): Promise<CommandOutput> {
  await client.tokens.resume();
  return { value: { resumed: true }, text: "Resumed. The tokens that came from the backup work now." };
}
