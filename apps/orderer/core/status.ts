import type { LogReport, OrdererHeartbeat } from "../../../packages/log/messages.ts";
import { memberId, type Segment, type Shard } from "../../../packages/log/state.ts";
import type { ServerStatus, ShardStatus } from "../../../packages/wire/status.ts";
import { holdingServers, roomOf, seatCounts, type LeaderView } from "./leader-view.ts";
import { downMembers } from "./membership.ts";

/** One log as its leader sees it. `trouble` is why it takes no appends. */
export function reportOn(view: LeaderView, trouble: string | undefined): LogReport {
  const { state, roster } = view;
  const gateways = roster.live("gateway-heartbeat").map(({ from: id, name, position }): ServerStatus => {
    return { id, name, role: "gateway", state: "up", lag: lagOf(view, position) };
  });
  const orderers = roster.live("orderer-heartbeat").map((heartbeat) => ordererStatus(view, heartbeat));
  const down = downMembers(view).map((member): ServerStatus => ({
    id: memberId(member),
    ...member,
    state: "down",
    lag: 0,
  }));
  const segments = segmentsByShard(view);
  const erasers = [...roster.live("storage-heartbeat"), ...roster.live("gateway-heartbeat")];
  return {
    log: {
      leader: state.leader!.name,
      position: state.seq,
      entries: state.position,
      keptEntries: state.position - (state.olderCheckpoint?.position ?? 1) + 1,
      ...(roster.live("gateway-heartbeat").some(({ retentionPaused }) => retentionPaused) && { retentionPaused: true }),
      ...(trouble !== undefined && { trouble }),
    },
    shards: [...state.shards.values()].map((shard) => shardStatus(view, shard, segments.get(shard.name))),
    servers: [...gateways, ...storageStatuses(view), ...orderers, ...down],
    cannotErase: whyNoErasure(view),
    checkpointsErased: state.olderCheckpoint?.erasedAt ?? 0,
    erased: Object.fromEntries(erasers.map(({ from, erased }) => [from, erased])),
  };
}

export function shardStatus(
  view: LeaderView,
  shard: Shard,
  segments: Segment[] = segmentsByShard(view).get(shard.name)!,
): Omit<ShardStatus, "log"> {
  const { state, roster } = view;
  const { name, policy, successor, records } = shard;
  const copies = shard.servers.length;
  const whole = segments.map((segment) => segment.holders.filter((holder) => hasWhole(view, holder, segment)).length);
  const seats = shard.state === "finalized" ? copies : shard.servers.filter((id) => roster.isLive(id)).length;
  const holders = new Set(segments.flatMap((segment) => segment.holders));
  const nameOf = (id: string): string => state.servers.get(id)?.name ?? id;
  return {
    name,
    state: shard.state,
    policy,
    copies,
    liveCopies: whole.reduce((fewest, count) => Math.min(fewest, count), seats),
    servers: (shard.state === "finalized" ? [...holders] : shard.servers).map(nameOf),
    ...(successor !== undefined && { successor }),
    records,
    repairing: segments.filter((segment, index) => whole[index]! < copies || segment.recruit !== undefined).length,
  };
}

function segmentsByShard({ state }: LeaderView): Map<string, Segment[]> {
  const byShard = new Map([...state.shards.keys()].map((name): [string, Segment[]] => [name, []]));
  for (const segment of state.segments.values()) byShard.get(segment.shard)!.push(segment);
  return byShard;
}

function whyNoErasure({ state, roster }: LeaderView): string | undefined {
  if (roster.live("gateway-heartbeat").some(({ disagrees }) => disagrees)) return "the gateways' indexes disagree";
  return state.isTooLargeToCheckpoint() ? "the log has too many segments for a checkpoint" : undefined;
}

function lagOf({ state }: LeaderView, position: number = state.position): number {
  return Math.max(0, state.position - position);
}

function storageStatuses(view: LeaderView): ServerStatus[] {
  const { state, roster } = view;
  const [seats, holding] = [seatCounts(view), holdingServers(view)];
  return [...state.servers.values()].map(({ id, name, zone, draining }) => {
    const inUse = draining
      ? seats.has(id) || holding.has(id)
        ? "draining"
        : "drained"
      : seats.has(id)
        ? "up"
        : "spare";
    const lag = lagOf(view, roster.last("storage-heartbeat", id)?.position);
    return {
      id,
      name,
      role: "storage",
      state: !roster.isLive(id) ? "down" : roomOf(view, [id]) <= 0 && !draining ? "full" : inUse,
      ...(zone && { zone }),
      lag,
    };
  });
}

function ordererStatus(
  view: LeaderView,
  { from: id, name, position, parent, relayed }: OrdererHeartbeat,
): ServerStatus {
  const status = { id, name, role: "orderer" as const, lag: lagOf(view, position) };
  if (id === view.state.leader?.id) return { ...status, state: "leader", lag: 0 };
  if (parent === undefined) return { ...status, state: "standby" };
  return {
    ...status,
    state: "aggregator",
    parent: view.roster.last("orderer-heartbeat", parent)?.name ?? parent,
    relayed,
  };
}

function hasWhole({ roster }: LeaderView, holder: string, segment: Segment): boolean {
  return roster.isLive(holder) && roster.last("storage-heartbeat", holder)?.lacking.includes(segment.id) === false;
}
