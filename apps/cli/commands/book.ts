import { type Command, Option } from "commander";
import type { Book, BookSettings } from "../../../packages/sdk/index.ts";
import { commaList, integer, jsonObject, repeated, someOf } from "../options/arguments.ts";
import { clientCommand, type ClientOptions, withClient } from "../options/client-command.ts";
import { addRetentionOptions, retentionOf } from "../options/retention-options.ts";
import { confirming } from "../terminal/confirmation.ts";
import { EXIT, Failure } from "../terminal/failure.ts";
import { printList } from "../terminal/listing.ts";
import { fieldTable, printResult, table } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";

const SETTINGS = ["retention", "placement", "metadata"] as const;

interface Options extends ClientOptions {
  tenant: string;
}

interface SettingsOptions extends Options {
  /** In seconds. */
  retention?: number;
  retentionBytes?: number;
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
  withSettings(add("create <name>", "make a book, unless it exists")).action(create);
  add("list", "list books by name")
    .option("--prefix <text>", "only names that start with this")
    .option("--after <name>", "only names after this one")
    .option("--limit <count>", "at most this many", integer(1))
    .option("--hidden", "also the libraries' bookkeeping")
    .action(list);
  add("show <name>", "show a book's settings, floor and last seq").action(show);
  withSettings(add("update <name>", "replace settings of a book, each as a whole"))
    .option("--unset <setting>", `remove ${SETTINGS.join(", ")}`, someOf(SETTINGS))
    .action(update);
  confirming<Options>(
    add("delete <name>", "delete a book with its records"),
    (name, { tenant }) => `Delete book ${quoted(name)} of tenant ${quoted(tenant)} with its records?`,
  ).action(remove);
  add("tail <name>", "show the last seq of a book and of tags")
    .option("--tag <tag>", "also this tag's; may be repeated", repeated)
    .action(tail);
  confirming(add("trim <name>", "remove a book's oldest records"), askToTrim)
    .requiredOption("--through <seq>", "the last seq to remove", integer(0))
    .option("--tag <tag>", "trim only this tag")
    .action(trim);
}

function withSettings(command: Command): Command {
  return addRetentionOptions(command)
    .option("--shards <names>", "the shards that take its records, with commas", commaList)
    .addOption(new Option("--place-by <label>", "keep a key's or tag's records on one shard").choices(["key", "tag"]))
    .option("--metadata <json>", "a JSON object of your own", jsonObject);
}

function settingsOf({ shards, placeBy, metadata, ...flags }: SettingsOptions): BookSettings {
  return {
    ...retentionOf(flags),
    ...((shards ?? placeBy) ? { placement: { shards, by: placeBy } } : {}),
    ...(metadata ? { metadata } : {}),
  };
}

function withBook(name: string, options: Options, work: (book: Book) => Promise<void>): Promise<void> {
  return withClient(options, (client) => work(client.tenant(options.tenant).book(name)));
}

function create(name: string, options: SettingsOptions): Promise<void> {
  return withBook(name, options, async (book) => {
    const info = await book.create(settingsOf(options));
    const text = info.created ? `Created book ${quoted(name)}.` : `Book ${quoted(name)} exists, and is unchanged.`;
    await printResult(options, info, text);
  });
}

function list(options: Options & { prefix?: string; after?: string; limit?: number; hidden?: boolean }): Promise<void> {
  const { tenant, prefix, after, limit, hidden } = options;
  return withClient(options, (client) =>
    printList(options, "books", client.tenant(tenant).books({ prefix, after, limit, hidden }), {
      NAME: (book) => book.name,
      LAST: (book) => book.last,
      FLOOR: (book) => book.floor,
      CREATED: (book) => book.createdAt,
    }),
  );
}

function show(name: string, options: Options): Promise<void> {
  return withBook(name, options, async (book) => {
    const info = await book.get();
    await printResult(options, info, fieldTable(info));
  });
}

function update(name: string, options: SettingsOptions): Promise<void> {
  const settings = settingsOf(options);
  const both = options.unset?.find((setting) => setting in settings);
  if (both) throw new Failure(`${both} cannot be both set and unset.`, EXIT.usage);
  const changes = { ...settings, ...Object.fromEntries((options.unset ?? []).map((setting) => [setting, null])) };
  if (Object.keys(changes).length === 0) throw new Failure("give a setting to change. --help lists them.", EXIT.usage);
  return withBook(name, options, async (book) => {
    const info = await book.update(changes);
    await printResult(options, info, fieldTable(info));
  });
}

function remove(name: string, options: Options): Promise<void> {
  return withBook(name, options, async (book) => {
    await book.delete();
    await printResult(options, { name, deleted: true }, `Deleted book ${quoted(name)}.`);
  });
}

function tail(name: string, options: Options & { tag?: string[] }): Promise<void> {
  return withBook(name, options, async (book) => {
    const result = await book.tail({ tag: options.tag });
    const tags = result.tags.map(({ tag, last }) => [`tag ${tag}`, last]);
    await printResult(options, result, table([["position", result.position], ["last", result.last], ...tags]));
  });
}

function askToTrim(name: string, { tenant, through, tag }: TrimOptions): string {
  const ofTag = tag === undefined ? "" : `tag ${quoted(tag)} in `;
  return `Trim ${ofTag}book ${quoted(name)} of tenant ${quoted(tenant)} through seq ${through}?`;
}

function trim(name: string, options: TrimOptions): Promise<void> {
  return withBook(name, options, async (book) => {
    const result = await book.trim({ through: options.through, tag: options.tag });
    await printResult(options, result, `Trimmed. The floor is ${result.floor}.`);
  });
}
