/** The server's defaults. Every log has a copy, and the first log's copy is the one that is shown. */

import type { Defaults, Params, Quota } from "../../../packages/wire/calls.ts";
import { REPLIES } from "../contract/replies.ts";
import { removable, TENANT_SETTINGS } from "../contract/schemas.ts";
import { askLog, type GatewayLogs } from "../log/logs.ts";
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

/** The first log comes last, so that a change which failed half-way does not look done. */
async function updateDefaults(logs: GatewayLogs, { quota }: Params<"defaults.update">): Promise<Defaults> {
  if (quota === undefined) return getDefaults(logs);
  await logs.refresh();
  for (const log of [...logs.names.keys()].reverse()) await setDefaultQuota(logs, log, quota ?? {});
  return defaultsOf(quota ?? {});
}

export async function copyDefaults(logs: GatewayLogs, to: number): Promise<void> {
  const { quota } = await getDefaults(logs);
  if (quota !== undefined) await setDefaultQuota(logs, to, quota);
}

async function setDefaultQuota(logs: GatewayLogs, log: number, quota: Quota): Promise<void> {
  await askLog(logs, log, "command", { type: "setDefaultQuota", quota });
}

function defaultsOf(quota: Quota): Defaults {
  return Object.keys(quota).length === 0 ? {} : { quota };
}
