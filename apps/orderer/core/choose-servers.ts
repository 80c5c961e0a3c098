import type { ShardPlan } from "../../../packages/log/entry.ts";
import type { Server } from "../../../packages/log/state.ts";
import { invariant } from "../../../packages/primitives/invariant.ts";
import type { Policy } from "../../../packages/wire/status.ts";
import { roomBytesOf, shardCounts, type LeaderView } from "./leader-view.ts";
import { quorumFor } from "./settings.ts";

interface ServersWanted {
  count: number;
  /** Servers that are already chosen. They are part of `count`. */
  keep?: readonly string[];
  avoid?: readonly string[];
  /** Chosen before other servers, unless those are in a less used zone or these are full. */
  prefer?: readonly string[];
  onlySpares?: boolean;
}

/**
 * Chooses live servers for a shard or a segment. It prefers an unused zone, then free disk space, then the servers in
 * the fewest shards. `undefined` if there are too few, since the number of copies is never lowered.
 */
export function chooseServers(view: LeaderView, wanted: ServersWanted): string[] | undefined {
  const { state, detector } = view;
  const { count, keep = [], avoid = [], prefer = [] } = wanted;
  const shardsOf = shardCounts(view);
  const chosen = [...keep];
  const isTaken = (id: string): boolean => chosen.includes(id) || (wanted.onlySpares === true && shardsOf.has(id));
  const isFree = ({ id, draining }: Server): boolean =>
    detector.isLive(id) && !draining && !avoid.includes(id) && !isTaken(id);
  const rankOf = ({ id, zone }: Server): number[] => [
    zone === undefined ? 0 : chosen.filter((other) => state.servers.get(other)?.zone === zone).length,
    roomBytesOf(view, [id]) > 0 ? 0 : 1,
    prefer.includes(id) ? 0 : 1,
    shardsOf.get(id) ?? 0,
    detector.last("storage-heartbeat", id)?.shardCount ?? 0,
  ];
  while (chosen.length < count) {
    const ranked = [...state.servers.values()].filter(isFree).map((server) => ({ server, rank: rankOf(server) }));
    const best = ranked.sort((a, b) => compareRanks(a.rank, b.rank) || compareNames(a.server.name, b.server.name))[0];
    if (best === undefined) return undefined;
    chosen.push(best.server.id);
  }
  return chosen;
}

export function planShard(view: LeaderView, policy: Policy, servers: string[], origin: string): ShardPlan {
  const { state } = view;
  const quorum = quorumFor(policy, servers.length);
  invariant(quorum <= servers.length, "a quorum is at most the number of copies");
  let number = state.shards.size + 1;
  while (state.shards.has(`s${number}`)) number++;
  return { name: `s${number}`, policy, servers, quorum, origin };
}

export function sharesZone({ state }: LeaderView, servers: readonly string[]): boolean {
  const zones = servers.flatMap((id) => state.servers.get(id)?.zone ?? []);
  return new Set(zones).size < zones.length;
}

function compareRanks(a: number[], b: number[]): number {
  return a.reduce((order, value, index) => order || value - b[index]!, 0);
}

/** Shorter first, so that "storage-2" comes before "storage-10". */
function compareNames(a: string, b: string): number {
  return a.length - b.length || Number(a > b) - Number(a < b);
}
