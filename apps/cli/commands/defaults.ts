import type { Command } from "commander";
import type { Defaults, Quota } from "../../../packages/sdk/index.ts";
import { jsonObject, someOf } from "../options/arguments.ts";
import { clientCommand, type ClientFlags, connected, withClient } from "../options/client-command.ts";
import { UsageError } from "../terminal/failure.ts";
import type { CommandOutput } from "../terminal/output.ts";

interface Options extends ClientFlags {
  quota?: Quota;
  unset?: "quota"[];
}

const HELP = `
Examples:
  weftlog defaults update --quota '{"appendBytesPerSecond":1000000,"books":100}'
  weftlog defaults show`;

export function addDefaults(program: Command): void {
  const defaults = program
    .command("defaults")
    .description("manage the quota of tenants that have none of their own")
    .addHelpText("after", HELP);
  const show = connected(async (client) => outputOf(await client.defaults()));
  clientCommand(defaults, "show", "show the default quota").action(show);
  clientCommand(defaults, "update", "replace the default quota")
    .option("--quota <json>", "the limits, as a JSON object", jsonObject)
    .option("--unset <setting>", "remove the quota", someOf(["quota"]))
    .action(update);
}

function update(options: Options): Promise<void> {
  const { quota, unset = [] } = options;
  if (Boolean(quota) === unset.includes("quota")) throw new UsageError("give either --quota or --unset quota.");
  return withClient(options, async (client) => outputOf(await client.updateDefaults({ quota: quota ?? null })));
}

function outputOf(defaults: Defaults): CommandOutput {
  return { value: defaults, text: defaults.quota === undefined ? "There is no default quota." : undefined };
}
