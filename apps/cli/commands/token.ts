import { type Command, Option } from "commander";
import { type Scope, SCOPES } from "../../../packages/wire/calls.ts";
import { someOf, time } from "../options/arguments.ts";
import { clientCommand, type ClientOptions, withClient } from "../options/client-command.ts";
import { printList } from "../terminal/listing.ts";
import { fieldTable, note, printResult } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";

interface Options extends ClientOptions {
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
    .action(create);
  add("list", "list tokens, without their secrets").action(list);
  add("show <id>", "show what a token may do").action(show);
  add("delete <id>", "revoke a token, and end its subscriptions").alias("revoke").action(remove);
}

function create(options: Options): Promise<void> {
  const { tenant, scope, bookPrefix, expires } = options;
  return withClient(options, async (client) => {
    const settings = { scopes: scope && [...new Set(scope)], bookPrefix, expiresAt: expires?.toISOString() };
    const info = await client.tenant(tenant).tokens.create(settings);
    if (!options.json) note(`Created token ${info.id}. Its secret cannot be shown again.`);
    await printResult(options, info, info.token);
  });
}

function list(options: Options): Promise<void> {
  return withClient(options, (client) =>
    printList(options, "tokens", client.tenant(options.tenant).tokens.list(), {
      ID: (token) => token.id,
      SCOPES: (token) => token.scopes.join(","),
      PREFIX: (token) => token.bookPrefix,
      EXPIRES: (token) => token.expiresAt,
      CREATED: (token) => token.createdAt,
    }),
  );
}

function show(id: string, options: Options): Promise<void> {
  return withClient(options, async (client) => {
    const info = await client.tenant(options.tenant).tokens.get(id);
    await printResult(options, info, fieldTable(info));
  });
}

function remove(id: string, options: Options): Promise<void> {
  return withClient(options, async (client) => {
    await client.tenant(options.tenant).tokens.delete(id);
    await printResult(options, { id, deleted: true }, `Revoked token ${quoted(id)}.`);
  });
}
