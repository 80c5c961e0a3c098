import type { Command } from "commander";
import type { Client, ListOptions, Quota } from "../../../packages/sdk/index.ts";
import { integer, jsonObject, positiveNumber, someOf } from "../options/arguments.ts";
import { clientCommand, type ClientFlags, connected, withClient, withSession } from "../options/client-command.ts";
import {
  addRetentionOptions,
  type RetentionFlags,
  retentionFromFlags,
  withUnset,
} from "../options/settings-options.ts";
import { confirming } from "../terminal/confirmation.ts";
import { UsageError } from "../terminal/failure.ts";
import { printList } from "../terminal/listing.ts";
import type { CommandOutput } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";

interface Options extends ClientFlags, ListOptions, RetentionFlags {
  name?: string;
  log?: string;
  freeze?: boolean;
  weight?: number;
  quota?: Quota;
  unset?: ("retention" | "weight" | "quota")[];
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
    .action(connected(create));
  clientCommand(tenant, "list", "list tenants by name")
    .option("--prefix <text>", "only names that start with this")
    .option("--after <name>", "only names after this one")
    .option("--limit <count>", "at most this many", integer(1))
    .action(connected(list));
  clientCommand(tenant, "show <name>", "show a tenant's settings").action(connected(show));
  clientCommand(tenant, "usage <name>", "show what a tenant uses, beside its quota").action(connected(usage));
  withSettings(clientCommand(tenant, "update <name>", "replace settings of a tenant"))
    .option("--unset <setting>", "remove retention, weight or quota", someOf(["retention", "weight", "quota"]))
    .action(update);
  confirming(
    clientCommand(tenant, "delete <name>", "delete a tenant with all its books and tokens"),
    (name) => `Delete tenant ${quoted(name)} with all its books and tokens?`,
  ).action(connected(remove));
  clientCommand(tenant, "move <name>", "move a tenant to another log of the cluster, while it is in use")
    .requiredOption("--log <name>", "the log to move it to; its present log cancels a move")
    .action(connected(move));
  clientCommand(tenant, "export <name> <file>", "write a tenant to a file, with its seqs, tokens and idempotency keys")
    .option("--freeze", "first stop its writes for good, so that the file lacks none")
    .action(exportTo);
  clientCommand(tenant, "unfreeze <name>", "let a frozen tenant take writes again").action(unfreeze);
  clientCommand(tenant, "import <file>", "make a tenant from such a file, keeping its seqs")
    .option("--name <name>", "its name here (default: its old one)")
    .option("--log <name>", "the log that it lives on")
    .action(importFrom);
}

function withSettings(command: Command): Command {
  return addRetentionOptions(command)
    .option("--weight <number>", "its share when tenants compete", positiveNumber)
    .option("--quota <json>", "its limits, as a JSON object", jsonObject);
}

async function create(client: Client, name: string, options: Options): Promise<CommandOutput> {
  const { log, weight, quota } = options;
  const info = await client.tenant(name).create({ log, weight, quota, ...retentionFromFlags(options) });
  const text = info.created ? `Created tenant ${quoted(name)}.` : `Tenant ${quoted(name)} exists, and is unchanged.`;
  return { value: info, text };
}

function list(client: Client, options: Options): Promise<void> {
  const { prefix, after, limit } = options;
  return printList(options, "tenants", client.tenants({ prefix, after, limit }), {
    NAME: (tenant) => tenant.name,
    LOG: (tenant) => tenant.log,
    STATE: ({ frozen, importing, movingTo }) =>
      (frozen && "frozen") || (importing && "importing") || (movingTo && `moving to ${movingTo}`),
    CREATED: (tenant) => tenant.createdAt,
  });
}

async function show(client: Client, name: string): Promise<CommandOutput> {
  return { value: await client.tenant(name).get() };
}

async function usage(client: Client, name: string): Promise<CommandOutput> {
  return { value: await client.tenant(name).usage() };
}

function update(name: string, options: Options): Promise<void> {
  const { weight, quota, unset = [] } = options;
  const settings = { weight, quota, ...retentionFromFlags(options) };
  if (!Object.values(settings).some(Boolean) && unset.length === 0)
    throw new UsageError("give --retention, --retention-bytes, --weight, --quota or --unset.");
  const changes = withUnset(settings, unset);
  return withClient(options, async (client) => ({ value: await client.tenant(name).update(changes) }));
}

async function remove(client: Client, name: string): Promise<CommandOutput> {
  await client.tenant(name).delete();
  return { value: { name, deleted: true }, text: `Deleted tenant ${quoted(name)}.` };
}

async function move(client: Client, name: string, { log }: Options): Promise<CommandOutput> {
  const info = await client.tenant(name).move({ log: log! });
  return { value: info, text: `Tenant ${quoted(name)} is on log ${quoted(info.log)}.` };
}

function unfreeze(name: string, options: Options): Promise<void> {
  return withSession(options, async (session) => {
    await session.call("export.freeze", { tenant: name, frozen: false });
    return { value: { name, frozen: false }, text: `Tenant ${quoted(name)} takes writes.` };
  });
}

async function exportTo(name: string, file: string, options: Options): Promise<void> {
  const { exportTenant } = await import("../transfer/export-tenant.ts");
  await withSession(options, async (session) => {
    const report = await exportTenant(session, name, file, options.freeze ?? false);
    const state = options.freeze ? " It stays frozen." : " Its later writes are not in the file; --freeze stops them.";
    const counts = `Books: ${report.books}. Records: ${report.records}.`;
    return { value: report, text: `Exported tenant ${quoted(name)} through seq ${report.position}. ${counts}${state}` };
  });
}

async function importFrom(file: string, options: Options): Promise<void> {
  const { importTenant } = await import("../transfer/import-tenant.ts");
  await withSession(options, async (session) => {
    const report = await importTenant(session, file, options);
    const text = `Imported tenant ${quoted(report.name)} through seq ${report.position}. Tokens carried over: ${report.tokens}.`;
    return { value: report, text };
  });
}
