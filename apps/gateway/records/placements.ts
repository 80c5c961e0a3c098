import type { LogState } from "../../../packages/log/state.ts";
import type { BookRow } from "../../../packages/vlog/index/catalog.ts";
import { invalid } from "../../../packages/wire/errors.ts";
import type { ResolvedPlacement } from "../../../packages/wire/placement.ts";
import type { TenantContext } from "../auth/tenant-context.ts";
import type { OpenLog } from "../log/log-handle.ts";

/** `undefined` for anywhere. A placement with no set spreads over the shards that are active now. */
export function resolvePlacement(state: LogState, book: BookRow): ResolvedPlacement | undefined {
  const { shards, by } = book.settings.placement ?? {};
  if (!shards?.length && by === undefined) return undefined;
  return { shards: shards?.length ? shards : state.activeShards().map(({ name }) => name), ...(by && { by }) };
}

/** Both terms only rise, so the sum changes whenever either does. */
export function placementVersion({ log, tenant }: TenantContext): number {
  return (log.catalog.tenant(tenant.id) ?? tenant).placementVersion + log.state.shardsVersion;
}

export function isInSet(state: LogState, book: BookRow, shard: string): boolean {
  const shards = book.settings.placement?.shards ?? [];
  return shards.length === 0 || shards.some((name) => name === shard || state.heirOf(name)?.name === shard);
}

export async function requireShards(log: OpenLog, field: string, names: readonly string[] = []): Promise<void> {
  for (const name of names) {
    if (await log.find(() => log.state.shards.get(name))) continue;
    const active = log.state.activeShards().map((shard) => shard.name);
    throw invalid(field, `names ${JSON.stringify(name)}, which is no shard; this log has ${active.join(", ")}`);
  }
}
