/** A tenant's life in its own log. Its name's life in the directory is in `directory.ts`. */
import type { TenantRow } from "../../../packages/vlog/index/catalog.ts";
import type { Params, Result, TenantInfo } from "../../../packages/wire/calls.ts";
import type { TenantContext } from "../auth/tenant-context.ts";
import type { OpenLog } from "../log/log-handle.ts";
import { change } from "../records/command-quota.ts";

export async function openTenant(
  log: OpenLog,
  id: number,
  params: Params<"tenant.create">,
): Promise<Result<"tenant.create">> {
  const { tenant: name, weight, quota, retention } = params;
  if (log.catalog.tenant(id) !== undefined) await log.reach();
  const existing = log.catalog.tenant(id);
  if (existing !== undefined) return { ...infoOf(log, existing), created: false };
  const { tenant, created } = await log.command(id, {
    type: "openTenant",
    name,
    settings: { weight, quota, retention },
  });
  return { ...infoOf(log, tenant!), created: created! };
}

export function getTenant({ log, tenant }: TenantContext): TenantInfo {
  return infoOf(log, tenant);
}

export async function updateTenant(
  context: TenantContext,
  { weight, quota, retention }: Params<"tenant.update">,
): Promise<TenantInfo> {
  const { log, rights } = context;
  if (weight !== undefined || quota !== undefined || !rights.reaches(""))
    rights.requireAdmin("change this of a tenant");
  rights.require("manage");
  return infoOf(log, (await change(context, { type: "updateTenant", changes: { weight, quota, retention } })).tenant!);
}

export async function closeTenant(log: OpenLog, id: number): Promise<Result<"tenant.delete">> {
  await log.command(id, { type: "closeTenant" });
  return {};
}

function infoOf(log: OpenLog, { name, createdAt, settings, importingAt }: TenantRow): TenantInfo {
  return {
    name,
    log: log.name,
    createdAt: new Date(createdAt).toISOString(),
    ...settings,
    ...(importingAt !== undefined && { importing: true }),
  };
}
