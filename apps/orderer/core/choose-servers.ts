import type { ShardPlan } from "../../../packages/log/entry.ts";
import type { Server } from "../../../packages/log/state.ts";
import type { Policy } from "../../../packages/wire/status.ts";
import { roomOf, seatCounts, type LeaderView } from "./leader-view.ts";
import { quorumFor } from "./settings.ts";

export interface Seats {
  count: number;
  /** Servers that stay, and count. */
  keep?: readonly string[];
  avoid?: readonly string[];
  /** Taken before others, zones allowing. */
  prefer?: readonly string[];
  onlySpares?: boolean;
}

/**
 * Fills the seats with live servers: in a zone of their own if there is one, then spares, then the least used.
 * `undefined` if there are too few, since copies are never lowered.
 */
export function chooseServers(view: LeaderView, wanted: Seats): string[] | undefined {
  const { state, roster } = view;
  const { count, keep = [], avoid = [], prefer = [] } = wanted;
  const seats = seatCounts(view);
  const chosen = [...keep];
  const isFree = ({ id, draining }: Server): boolean =>
    roster.isLive(id) &&
    !draining &&
    !chosen.includes(id) &&
    !avoid.includes(id) &&
    !(wanted.onlySpares && seats.has(id));
  const rankOf = ({ id, zone }: Server): number[] => [
    zone === undefined ? 0 : chosen.filter((other) => state.servers.get(other)?.zone === zone).length,
    roomOf(view, [id]) > 0 ? 0 : 1,
    prefer.includes(id) ? 0 : 1,
    seats.get(id) ?? 0,
    roster.last("storage-heartbeat", id)?.seats ?? 0,
  ];
  while (chosen.length < count) {
    const ranked = [...state.servers.values()].filter(isFree).map((server) => ({ server, rank: rankOf(server) }));
    const best = ranked.sort((a, b) => compareRanks(a.rank, b.rank) || compareNames(a.server.name, b.server.name))[0];
    if (best === undefined) return undefined;
    chosen.push(best.server.id);
  }
  return chosen;
}

export function planShard(
  { state }: LeaderView,
  policy: Policy,
  servers: string[],
  origin: string,
  name?: string,
): ShardPlan {
  let number = state.shards.size + 1;
  while (state.shards.has(`s${number}`)) number++;
  return { name: name ?? `s${number}`, policy, servers, quorum: quorumFor(policy, servers.length), origin };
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
