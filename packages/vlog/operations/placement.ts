import type { LogState } from "../../log/state.ts";
import { invalid } from "../../wire/errors.ts";
import { chooseShard, type ResolvedPlacement } from "../../wire/placement.ts";
import type { BookRow, TenantRow } from "../index/catalog.ts";
import { leadOf } from "../write/admit.ts";
import type { OperationContext } from "./context.ts";

/** `undefined` if any shard will do. A placement that names no shards spreads over those that are active now. */
export function resolvePlacement(state: LogState, book: BookRow): ResolvedPlacement | undefined {
  const { shards, by } = book.settings.placement ?? {};
  if (!shards?.length && by === undefined) return undefined;
  return { shards: shards?.length ? shards : state.activeShards().map(({ name }) => name), ...(by && { by }) };
}

/** Both terms only rise, so the sum changes whenever either does. */
export function placementVersion({ catalog, role }: OperationContext, tenant: TenantRow): number {
  return (catalog.tenant(tenant.id) ?? tenant).placementVersion + role.state.shardsVersion;
}

/** A book may use the shards that its placement names, and the successors of those that were finalized. */
export function mayUseShard(state: LogState, book: BookRow, shard: string): boolean {
  const shards = book.settings.placement?.shards ?? [];
  return shards.length === 0 || shards.some((name) => name === shard || state.successorOf(name)?.name === shard);
}

/** The shard for a frame whose sender chose none, by the placement of its first record's book. */
export function shardOfFrame(
  { catalog, role }: OperationContext,
  tenant: number,
  frame: Uint8Array,
): string | undefined {
  if (catalog.tenant(tenant)?.placementVersion === 0) return undefined;
  const { book: name, labels } = leadOf(frame);
  const book = catalog.book(tenant, name);
  const placement = book && resolvePlacement(role.state, book);
  return placement && chooseShard(placement, labels, role.index.position);
}

export async function requireShards(
  context: OperationContext,
  field: string,
  names: readonly string[] = [],
): Promise<void> {
  const { state } = context.role;
  for (const name of names) {
    if (!state.shards.has(name)) await context.reach();
    if (state.shards.has(name)) continue;
    const active = state.activeShards().map((shard) => shard.name);
    throw invalid(field, `names ${JSON.stringify(name)}, which is no shard; this log has ${active.join(", ")}`);
  }
}
