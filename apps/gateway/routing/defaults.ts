/** The server's defaults. The first log's are the ones shown, and each other log has a copy. */
import type { Defaults, Params, Quota } from "../../../packages/wire/calls.ts";
import type { Logs } from "./logs.ts";

export async function getDefaults(logs: Logs): Promise<Defaults> {
  return defaultsOf(await logs.first.defaultQuota());
}

/** The first log comes last, so that a change which failed half-way does not look done. */
export async function updateDefaults(logs: Logs, { quota }: Params<"defaults.update">): Promise<Defaults> {
  if (quota === undefined) return getDefaults(logs);
  await logs.refresh();
  for (const log of [...logs.names.keys()].reverse()) await (await logs.get(log))!.setDefaultQuota(quota ?? {});
  return defaultsOf(quota ?? {});
}

export async function copyDefaults(logs: Logs, to: number): Promise<void> {
  const { quota } = await getDefaults(logs);
  if (quota !== undefined) await (await logs.get(to))!.setDefaultQuota(quota);
}

function defaultsOf(quota: Quota): Defaults {
  return Object.keys(quota).length === 0 ? {} : { quota };
}
