import { Argument, type Command, Option } from "commander";
import type { Client } from "../../../packages/sdk/index.ts";
import type { ServiceAddress } from "../../../packages/sdk/libraries/any-service.ts";
import type { ServiceDescription } from "../../../packages/sdk/libraries/streams/index.ts";
import { MAX_DESCRIBED_TENANTS, SERVICE_KINDS } from "../../../packages/wire/shared-books.ts";
import { integer } from "../options/arguments.ts";
import { clientCommand, type ClientFlags, connected } from "../options/client-command.ts";
import { type RewindFlags, withRewindOptions } from "../options/rewind-options.ts";
import { confirming } from "../terminal/confirmation.ts";
import { healthLine, healthWords } from "../terminal/health.ts";
import { printList } from "../terminal/listing.ts";
import { type CommandOutput, fieldTable, table, type TableCell } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";

type Options = ClientFlags & Omit<ServiceAddress, "kind" | "name"> & { limit?: number };

const HELP = `
Examples:
  weftlog service list
  weftlog service show group billing --book usage
  weftlog service show queue mail --tenant-prefix eu-
  weftlog service rewind billing --book usage --since 2h`;

export function addService(program: Command): void {
  const service = program
    .command("service")
    .description("watch groups, processors, queues and functions that run across tenants")
    .addHelpText("after", HELP);
  clientCommand(service, "list", "list the services")
    .option("--tenant-prefix <text>", "only the services whose tenants all start with this")
    .action(connected(list));
  addressed(clientCommand(service, "show", "show the health, the workers, and the tenants behind or set aside"))
    .addArgument(new Argument("<kind>", "what it is").choices(SERVICE_KINDS))
    .argument("<name>", "its name; for functions, the app's")
    .option("--function <name>", "one function of the app; without it, all")
    .option("--limit <count>", "the most tenants in each table (default: 20)", integer(1, MAX_DESCRIBED_TENANTS))
    .action(connected(show));
  confirming(
    withRewindOptions(addressed(clientCommand(service, "rewind <name>", "move a group's cursors in every tenant"))),
    (name) => `Move the cursors of group ${quoted(name)} in every tenant?`,
  ).action(connected(rewind));
}

function addressed(command: Command): Command {
  return command
    .option("--book <name>", "the book that a group or processor reads; without it, all books")
    .addOption(new Option("--book-prefix <text>", "how its books start, if it reads only some").conflicts("book"))
    .option("--tenant-prefix <text>", "the prefix that its workers were given (default: the token's)")
    .option("--log <name>", "the log that its workers were given, if any");
}

async function list(client: Client, options: Options): Promise<void> {
  const { listServices } = await import("../../../packages/sdk/libraries/any-service.ts");
  await printList(options, "services", listServices(client.allTenants({ prefix: options.tenantPrefix })), {
    KIND: (each) => each.kind,
    NAME: (each) => each.name,
    FUNCTION: (each) => each.function,
    BOOK: (each) => each.book ?? (each.bookPrefix === undefined ? undefined : `${each.bookPrefix}*`),
    TENANTS: (each) => `${each.tenantPrefix}*`,
    LOG: (each) => each.log,
    CREATED: (each) => each.createdAt,
  });
}

async function show(
  client: Client,
  kind: ServiceAddress["kind"],
  name: string,
  options: Options,
): Promise<CommandOutput> {
  const { describeAnyService } = await import("../../../packages/sdk/libraries/any-service.ts");
  const description = await describeAnyService(client, { ...options, kind, name }, { limit: options.limit });
  return { value: description, text: tablesOf(description) };
}

async function rewind(client: Client, name: string, options: Options & RewindFlags): Promise<CommandOutput> {
  const { rewindService } = await import("../../../packages/sdk/libraries/any-service.ts");
  const value = await rewindService(client, { ...options, name }, { after: options.after, since: options.since });
  return { value, text: `Rewound group ${quoted(name)} in ${value.tenants} tenant${value.tenants === 1 ? "" : "s"}.` };
}

function tablesOf(description: ServiceDescription): string {
  const { name, members, behind, setAside, behindCount, setAsideCount, lag, lagCapped, since } = description;
  const totals = {
    name,
    health: healthLine(description),
    lag: lagCapped ? `at least ${lag}` : lag,
    since,
    behind: behindCount,
    setAside: setAsideCount,
  };
  const workers = tableOf(members, ["WORKER", "NAME", "PARTITIONS", "SEEN"], (each) => [
    each.id,
    each.name,
    each.partitions.length,
    each.seenAt,
  ]);
  return [
    fieldTable(totals),
    workers ?? "No workers.",
    tableOf(behind, ["BEHIND", "LAG", "SINCE", "HEALTH"], (each) => [
      each.tenant,
      each.lag,
      each.since,
      healthWords(each.health),
    ]),
    tableOf(setAside, ["SET ASIDE", "FAILURES", "RETRY", "ERROR"], ({ tenant, failures, retryAt, error }) => [
      tenant,
      failures,
      retryAt,
      `${error.code ?? error.name}: ${error.message}`,
    ]),
  ]
    .filter((part) => part !== undefined)
    .join("\n\n");
}

/** An app's tables start with a column for the function. */
function tableOf<Item extends { function?: string }>(
  items: Item[],
  heads: string[],
  cellsOf: (item: Item) => TableCell[],
): string | undefined {
  if (items[0] === undefined) return undefined;
  const rows = [["FUNCTION", ...heads], ...items.map((item) => [item.function, ...cellsOf(item)])];
  return table(items[0].function === undefined ? rows.map((row) => row.slice(1)) : rows);
}
