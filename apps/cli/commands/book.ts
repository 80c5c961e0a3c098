import { type Command, Option } from "commander";
import type { BookSettings, Client, ListOptions } from "../../../packages/sdk/index.ts";
import { commaList, integer, jsonObject, repeated, someOf } from "../options/arguments.ts";
import { clientCommand, type ClientFlags, connected, withClient } from "../options/client-command.ts";
import {
  addRetentionOptions,
  type RetentionFlags,
  retentionFromFlags,
  withUnset,
} from "../options/settings-options.ts";
import { confirming } from "../terminal/confirmation.ts";
import { UsageError } from "../terminal/failure.ts";
import { printList } from "../terminal/listing.ts";
import { type CommandOutput, table } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";

const SETTINGS = ["retention", "placement", "metadata"] as const;

interface Options extends ClientFlags {
  tenant: string;
}

interface SettingsOptions extends Options, RetentionFlags {
  shards?: string[];
  placeBy?: "key" | "tag";
  metadata?: Record<string, unknown>;
  unset?: (typeof SETTINGS)[number][];
}

interface TrimOptions extends Options {
  through: number;
  tag?: string;
}

const HELP = `
Examples:
  weftlog book create orders --tenant acme --metadata '{"owner":"billing"}'
  weftlog book tail orders --tenant acme --tag order:7
  weftlog book trim orders --tenant acme --through 5000`;

export function addBook(program: Command): void {
  const book = program.command("book").description("manage a tenant's books").addHelpText("after", HELP);
  const add = (usage: string, description: string): Command =>
    clientCommand(book, usage, description).requiredOption("--tenant <name>", "the tenant");
  withSettings(add("create <name>", "make a book, unless it exists")).action(connected(create));
  add("list", "list books by name")
    .option("--prefix <text>", "only names that start with this")
    .option("--after <name>", "only names after this one")
    .option("--limit <count>", "at most this many", integer(1))
    .option("--hidden", "also the libraries' bookkeeping")
    .action(connected(list));
  add("show <name>", "show a book's settings, floor and last seq").action(connected(show));
  withSettings(add("update <name>", "replace settings of a book, each as a whole"))
    .option("--unset <setting>", `remove ${SETTINGS.join(", ")}`, someOf(SETTINGS))
    .action(update);
  confirming<Options>(
    add("delete <name>", "delete a book with its records"),
    (name, { tenant }) => `Delete book ${quoted(name)} of tenant ${quoted(tenant)} with its records?`,
  ).action(connected(remove));
  add("tail <name>", "show the last seq of a book and of tags")
    .option("--tag <tag>", "also this tag's; may be repeated", repeated)
    .action(connected(tail));
  confirming(add("trim <name>", "remove a book's oldest records"), askToTrim)
    .requiredOption("--through <seq>", "the last seq to remove", integer(0))
    .option("--tag <tag>", "trim only this tag")
    .action(connected(trim));
}

function withSettings(command: Command): Command {
  return addRetentionOptions(command)
    .option("--shards <names>", "the shards that take its records, with commas", commaList)
    .addOption(new Option("--place-by <label>", "keep a key's or tag's records on one shard").choices(["key", "tag"]))
    .option("--metadata <json>", "a JSON object of your own", jsonObject);
}

function settingsOf({ shards, placeBy, metadata, ...flags }: SettingsOptions): BookSettings {
  return {
    ...retentionFromFlags(flags),
    ...((shards ?? placeBy) ? { placement: { shards, by: placeBy } } : {}),
    ...(metadata ? { metadata } : {}),
  };
}

async function create(client: Client, name: string, options: SettingsOptions): Promise<CommandOutput> {
  const info = await client.tenant(options.tenant).book(name).create(settingsOf(options));
  const text = info.created ? `Created book ${quoted(name)}.` : `Book ${quoted(name)} exists, and is unchanged.`;
  return { value: info, text };
}

function list(client: Client, options: Options & ListOptions & { hidden?: boolean }): Promise<void> {
  const { tenant, prefix, after, limit, hidden } = options;
  return printList(options, "books", client.tenant(tenant).books({ prefix, after, limit, hidden }), {
    NAME: (book) => book.name,
    LAST: (book) => book.last,
    FLOOR: (book) => book.floor,
    CREATED: (book) => book.createdAt,
  });
}

async function show(client: Client, name: string, { tenant }: Options): Promise<CommandOutput> {
  return { value: await client.tenant(tenant).book(name).get() };
}

function update(name: string, options: SettingsOptions): Promise<void> {
  const changes = withUnset(settingsOf(options), options.unset);
  if (Object.keys(changes).length === 0) throw new UsageError("give a setting to change. --help lists them.");
  return withClient(options, async (client) => ({
    value: await client.tenant(options.tenant).book(name).update(changes),
  }));
}

async function remove(client: Client, name: string, { tenant }: Options): Promise<CommandOutput> {
  await client.tenant(tenant).book(name).delete();
  return { value: { name, deleted: true }, text: `Deleted book ${quoted(name)}.` };
}

async function tail(client: Client, name: string, options: Options & { tag?: string[] }): Promise<CommandOutput> {
  const result = await client.tenant(options.tenant).book(name).tail({ tag: options.tag });
  const tags = result.tags.map((each) => [`tag ${each.tag}`, each.last]);
  return { value: result, text: table([["position", result.position], ["last", result.last], ...tags]) };
}

function askToTrim(name: string, { tenant, through, tag }: TrimOptions): string {
  const ofTag = tag === undefined ? "" : `tag ${quoted(tag)} in `;
  return `Trim ${ofTag}book ${quoted(name)} of tenant ${quoted(tenant)} through seq ${through}?`;
}

async function trim(client: Client, name: string, { tenant, through, tag }: TrimOptions): Promise<CommandOutput> {
  const result = await client.tenant(tenant).book(name).trim({ through, tag });
  return { value: result, text: `Trimmed. The floor is ${result.floor}.` };
}
