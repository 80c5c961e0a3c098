import type { Command } from "commander";
import type { Client } from "../../../packages/sdk/index.ts";
import { integer, time } from "../options/arguments.ts";
import { clientCommand, type ClientFlags, connected } from "../options/client-command.ts";
import { printList } from "../terminal/listing.ts";

interface Options extends ClientFlags {
  tenant?: string;
  since?: Date;
  limit?: number;
}

const HELP = `
Examples:
  weftlog audit --limit 20
  weftlog audit --tenant acme --since 7d --json`;

export function addAudit(program: Command): void {
  clientCommand(program, "audit", "list who changed what, newest first")
    .option("--tenant <name>", "only this tenant's events (default: all, for the admin)")
    .option("--since <time>", "from a time, or a duration ago such as 15m", time("ago"))
    .option("--limit <count>", "stop after this many", integer(1))
    .addHelpText("after", HELP)
    .action(connected(list));
}

async function list(client: Client, options: Options): Promise<void> {
  const { tenant, since, limit } = options;
  const events = (tenant === undefined ? client : client.tenant(tenant)).audit({ since, limit });
  return printList(options, "events", events, {
    TIME: (event) => event.time,
    ACTOR: ({ actor: { id, name } }) => (name === id ? id : `${name} (${id})`),
    ACTION: (event) => event.action,
    TENANT: (event) => event.tenant,
    TARGET: (event) => event.target,
    DETAILS: (event) => event.details && JSON.stringify(event.details),
  });
}
