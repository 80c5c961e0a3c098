import type { Policy } from "../../../packages/wire/status.ts";

/** When the automatic policy adds and finalizes shards. Rates are records a second for each active shard. */
export interface AutoScaling {
  /** A shard is added from spares once the rate has stayed above this. */
  high: number;
  /** An added shard is finalized once the rate would have stayed below this without it. Lower than `high`. */
  low: number;
  sustainMs: number;
}

/** How a leader sets up its log's shards. All orderers of a cluster should have the same settings. */
export interface OrdererSettings {
  /** How many shards the first log starts with, as servers turn up for them. Later logs start with one. */
  shards: number;
  /** The policy and copies of the starting shards, and of added shards that name none. */
  policy: Policy;
  copies?: number | undefined;
  /** The most shards or aggregators that report to one orderer. Beyond it, standbys become aggregators. */
  fanIn: number;
  auto?: AutoScaling | undefined;
}

export const DEFAULT_SETTINGS: OrdererSettings = { shards: 1, policy: "mask", fanIn: 64 };

/** By default every policy survives the loss of one server. */
export function copiesFor(policy: Policy, { policy: usual, copies }: OrdererSettings): number {
  return (policy === usual ? copies : undefined) ?? (policy === "mask" ? 3 : 2);
}

export function quorumFor(policy: Policy, copies: number): number {
  return policy === "mask" ? Math.floor(copies / 2) + 1 : copies;
}
