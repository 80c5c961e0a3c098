/** The server's defaults. Every log has a copy, and the first log's copy is the one that is shown. */

import type { Actor } from "../../../packages/wire/audit.ts";
import type { Defaults, Params, Quota } from "../../../packages/wire/calls.ts";
import { REPLIES } from "../contract/replies.ts";
import { removable, TENANT_SETTINGS } from "../contract/schemas.ts";
import { askLog, commandEveryLog, type GatewayLogs } from "../log/logs.ts";
import { adminCall, type CallsOf, route } from "./call.ts";

export const DEFAULTS_CALLS: CallsOf<"defaults"> = {
  "defaults.get": adminCall({}, getDefaults, route("GET", "/v1/defaults", REPLIES.defaults, "Show the default quota")),
  "defaults.update": adminCall<"defaults.update">(
    removable({ quota: TENANT_SETTINGS.quota }),
    updateDefaults,
    route("PATCH", "/v1/defaults", REPLIES.defaults, "Change the default quota"),
  ),
};

async function getDefaults(logs: GatewayLogs): Promise<Defaults> {
  return defaultsOf(await logs.first.admin("defaultQuota"));
}

async function updateDefaults(
  logs: GatewayLogs,
  { quota }: Params<"defaults.update">,
  actor: Actor,
): Promise<Defaults> {
  if (quota === undefined) return getDefaults(logs);
  await commandEveryLog(logs, { type: "setDefaultQuota", quota: quota ?? {} }, actor);
  return defaultsOf(quota ?? {});
}

export async function copyDefaults(logs: GatewayLogs, to: number): Promise<void> {
  const { quota } = await getDefaults(logs);
  if (quota !== undefined) await askLog(logs, to, "command", { type: "setDefaultQuota", quota });
}

function defaultsOf(quota: Quota): Defaults {
  return Object.keys(quota).length === 0 ? {} : { quota };
}
