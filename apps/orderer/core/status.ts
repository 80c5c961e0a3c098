import type { LogState, Segment, Server, Shard } from "../../../packages/log/state.ts";
import type { ServerStatus, ShardStatus } from "../../../packages/wire/status.ts";
import type { LogReport } from "../../../packages/log/messages.ts";
import type { Roster } from "./roster.ts";

/** One log as its leader sees it. */
export function reportOn(state: LogState, roster: Roster): LogReport {
  const lagOf = (position: number | undefined): number => Math.max(0, state.position - (position ?? state.position));
  const storage = [...state.servers.values()].map((server): ServerStatus => {
    const { id, name, zone } = server;
    const lag = lagOf(roster.last("storage-heartbeat", id)?.position);
    return { id, name, role: "storage", state: stateOf(server, state, roster), ...(zone && { zone }), lag };
  });
  const orderers = roster.live("orderer-heartbeat").map(({ from: id, name, position }): ServerStatus => {
    return { id, name, role: "orderer", state: id === state.leader?.id ? "leader" : "standby", lag: lagOf(position) };
  });
  const gateways = roster.live("gateway-heartbeat").map(({ from: id, name, position }): ServerStatus => {
    return { id, name, role: "gateway", state: "up", lag: lagOf(position) };
  });
  return {
    log: { leader: state.leader!.name, position: state.seq, entries: state.position },
    shards: [...state.shards.values()].map((shard) => shardStatus(shard, state, roster)),
    servers: [...gateways, ...storage, ...orderers],
  };
}

function stateOf({ id, draining }: Server, state: LogState, roster: Roster): string {
  if (roster.isSuspected(id)) return "down";
  const isSeated = [...state.shards.values()].some(
    (shard) => shard.state !== "finalized" && shard.servers.includes(id),
  );
  if (!draining) return isSeated ? "up" : "spare";
  return isSeated || [...state.segments.values()].some(({ holders }) => holders.includes(id)) ? "draining" : "drained";
}

function shardStatus(shard: Shard, state: LogState, roster: Roster): Omit<ShardStatus, "log"> {
  const { name, policy, successor, records } = shard;
  const copies = shard.servers.length;
  const segments = [...state.segments.values()].filter((segment) => segment.shard === name);
  const whole = segments.map((segment) => segment.holders.filter((holder) => hasWhole(holder, segment, roster)).length);
  const seats = shard.state === "finalized" ? copies : shard.servers.filter((id) => !roster.isSuspected(id)).length;
  return {
    name,
    state: shard.state,
    policy,
    copies,
    liveCopies: whole.reduce((fewest, count) => Math.min(fewest, count), seats),
    servers: shard.servers.map((id) => state.servers.get(id)?.name ?? id),
    ...(successor !== undefined && { successor }),
    records,
    repairing: segments.filter((segment, index) => whole[index]! < copies || segment.recruit !== undefined).length,
  };
}

function hasWhole(holder: string, segment: Segment, roster: Roster): boolean {
  const heartbeat = roster.last("storage-heartbeat", holder);
  return heartbeat !== undefined && !roster.isSuspected(holder) && !heartbeat.lacking.includes(segment.id);
}
