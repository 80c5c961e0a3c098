import type { Command } from "commander";
import type { Quota } from "../../../packages/sdk/index.ts";
import { integer, jsonObject, positiveNumber, someOf } from "../options/arguments.ts";
import { clientCommand, type ClientOptions, withClient, withSession } from "../options/client-command.ts";
import { addRetentionOptions, type RetentionFlags, retentionOf } from "../options/retention-options.ts";
import { confirming } from "../terminal/confirmation.ts";
import { EXIT, Failure } from "../terminal/failure.ts";
import { printList } from "../terminal/listing.ts";
import { fieldTable, printResult } from "../terminal/output.ts";
import { quoted } from "../terminal/printable.ts";

interface Options extends ClientOptions, RetentionFlags {
  name?: string;
  log?: string;
  weight?: number;
  quota?: Quota;
  unset?: ("retention" | "weight" | "quota")[];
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
  clientCommand(tenant, "usage <name>", "show what a tenant uses, beside its quota").action(usage);
  withSettings(clientCommand(tenant, "update <name>", "replace settings of a tenant"))
    .option("--unset <setting>", "remove retention, weight or quota", someOf(["retention", "weight", "quota"]))
    .action(update);
  confirming(
    clientCommand(tenant, "delete <name>", "delete a tenant with all its books and tokens"),
    (name) => `Delete tenant ${quoted(name)} with all its books and tokens?`,
  ).action(remove);
  clientCommand(
    tenant,
    "export <name> <file>",
    "write a tenant to a file, with its seqs and without its tokens",
  ).action(exportTo);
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

function create(name: string, options: Options): Promise<void> {
  const { log, weight, quota } = options;
  return withClient(options, async (client) => {
    const info = await client.tenant(name).create({ log, weight, quota, ...retentionOf(options) });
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
    await printResult(options, info, fieldTable(info));
  });
}

function usage(name: string, options: Options): Promise<void> {
  return withClient(options, async (client) => {
    const used = await client.tenant(name).usage();
    await printResult(options, used, fieldTable(used));
  });
}

function update(name: string, options: Options): Promise<void> {
  const { weight, quota, unset = [] } = options;
  const settings = { weight, quota, ...retentionOf(options) };
  if (!Object.values(settings).some(Boolean) && unset.length === 0)
    throw new Failure("give --retention, --retention-bytes, --weight, --quota or --unset.", EXIT.usage);
  const both = unset.find((setting) => settings[setting] !== undefined);
  if (both) throw new Failure(`${both} cannot be both set and unset.`, EXIT.usage);
  const removed = Object.fromEntries(unset.map((setting) => [setting, null]));
  return withClient(options, async (client) => {
    const info = await client.tenant(name).update({ ...settings, ...removed });
    await printResult(options, info, fieldTable(info));
  });
}

function remove(name: string, options: Options): Promise<void> {
  return withClient(options, async (client) => {
    await client.tenant(name).delete();
    await printResult(options, { name, deleted: true }, `Deleted tenant ${quoted(name)}.`);
  });
}

async function exportTo(name: string, file: string, options: Options): Promise<void> {
  const { exportTenant } = await import("../transfer/export-tenant.ts");
  await withSession(options, async (session) => {
    const report = await exportTenant(session, name, file);
    await printResult(
      options,
      report,
      `Exported tenant ${quoted(name)} through seq ${report.position}. Books: ${report.books}. Records: ${report.records}.`,
    );
  });
}

async function importFrom(file: string, options: Options): Promise<void> {
  const { importTenant } = await import("../transfer/import-tenant.ts");
  await withSession(options, async (session) => {
    const report = await importTenant(session, file, options);
    await printResult(
      options,
      report,
      `Imported tenant ${quoted(report.name)} through seq ${report.position}. Make new tokens for it.`,
    );
  });
}
