import { type Command, Option } from "commander";
import type { Book, Tenant } from "../../../packages/sdk/index.ts";
import type { GroupDescription } from "../../../packages/sdk/libraries/streams/index.ts";
import type { GROUP_KINDS, Noun } from "../../../packages/sdk/libraries/streams/kinds.ts";
import { clientCommand, type ClientFlags, withClient } from "../options/client-command.ts";
import { type RewindFlags, withRewindOptions } from "../options/rewind-options.ts";
import { confirming } from "../terminal/confirmation.ts";
import { healthLine } from "../terminal/health.ts";
import { printList } from "../terminal/listing.ts";
import { type CommandOutput, fieldTable, table } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";

interface Options extends ClientFlags {
  tenant: string;
  book?: string;
  bookPrefix?: string;
}

const HELP = `
Examples:
  weftlog group list --tenant acme
  weftlog group show billing --tenant acme --book orders
  weftlog group rewind billing --tenant acme --book orders --since 2h`;

export function addGroup(program: Command): void {
  const group = program.command("group").description("watch and rewind consumer groups").addHelpText("after", HELP);
  addShared(group, "group");
  withRewindOptions(named(group, "rewind", "move a group's cursors, back or forward")).action(rewind);
  addShared(program.command("processor").description("watch and delete processors"), "processor");
}

function addShared(parent: Command, noun: Noun): void {
  subcommand(parent, "list", `list a book's ${noun}s, or all of a tenant's`).action(list.bind(null, noun));
  named(parent, "show", `show a ${noun}'s health, lag, members and partitions`).action(show.bind(null, noun));
  confirming<Options>(
    named(parent, "delete", `delete a ${noun}, and stop its members`),
    (name, { tenant }) =>
      `Delete ${noun} ${quoted(name)} of tenant ${quoted(tenant)} with its ${noun === "group" ? "cursors" : "state"}?`,
  ).action(remove.bind(null, noun));
}

function subcommand(parent: Command, usage: string, description: string): Command {
  return clientCommand(parent, usage, description)
    .requiredOption("--tenant <name>", "the tenant")
    .option("--book <name>", "the book that it reads; without it, the whole tenant");
}

function named(parent: Command, verb: string, description: string): Command {
  const prefix = new Option("--book-prefix <text>", "how its books start, if it reads a part of the tenant");
  return subcommand(parent, `${verb} <name>`, description).addOption(prefix.conflicts("book"));
}

async function withSource(
  options: Options,
  work: (source: Book | Tenant, kinds: typeof GROUP_KINDS) => Promise<CommandOutput | void>,
): Promise<void> {
  const kinds = (await import("../../../packages/sdk/libraries/streams/kinds.ts")).GROUP_KINDS;
  await withClient(options, (client) => {
    const tenant = client.tenant(options.tenant);
    return work(options.book === undefined ? tenant : tenant.book(options.book), kinds);
  });
}

function list(noun: Noun, options: Options): Promise<void> {
  return withSource(options, (source, kinds) =>
    printList(options, `${noun}s`, kinds[noun].list(source), {
      NAME: (each) => each.name,
      BOOK: (each) => each.book ?? `${each.bookPrefix ?? ""}*`,
      TAGS: (each) => each.tags?.join(","),
      PARTITIONS: (each) => each.partitions,
      CREATED: (each) => each.createdAt,
    }),
  );
}

function show(noun: Noun, name: string, options: Options): Promise<void> {
  return withSource(options, async (source, kinds) => {
    const description = await kinds[noun].handle(source, name, { bookPrefix: options.bookPrefix }).describe();
    return { value: description, text: tablesOf(description) };
  });
}

function tablesOf({ members, partitions, health, since, lag, lagCapped, ...settings }: GroupDescription): string {
  const memberRows = members.map((each) => [each.id, each.name, each.partitions.length, each.seenAt]);
  const partitionRows = partitions.map((each) => [
    each.partition,
    each.cursor,
    each.lag,
    each.owner ?? undefined,
    each.since,
  ]);
  return [
    fieldTable({ ...settings, health: healthLine({ health, since }), lag: lagCapped ? `at least ${lag}` : lag }),
    members.length === 0 ? "No members." : table([["MEMBER", "NAME", "PARTITIONS", "SEEN"], ...memberRows]),
    table([["PARTITION", "CURSOR", "LAG", "OWNER", "SINCE"], ...partitionRows]),
  ].join("\n\n");
}

async function rewind(name: string, options: Options & RewindFlags): Promise<void> {
  const { after, since, bookPrefix } = options;
  await withSource(options, async (source, kinds) => {
    const result = await kinds.group.handle(source, name, { bookPrefix }).rewind({ after, since });
    return { value: result, text: `Group ${quoted(name)} goes on after seq ${result.cursor}.` };
  });
}

function remove(noun: Noun, name: string, options: Options): Promise<void> {
  return withSource(options, async (source, kinds) => {
    await kinds[noun].handle(source, name, { bookPrefix: options.bookPrefix }).delete();
    return { value: { name, deleted: true }, text: `Deleted ${noun} ${quoted(name)}.` };
  });
}
