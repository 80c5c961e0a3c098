import type { GatewayHeartbeat, LogReport, OrdererHeartbeat } from "../../../packages/log/messages.ts";
import { memberId, type Segment, type Shard } from "../../../packages/log/state.ts";
import { listAt } from "../../../packages/primitives/list-at.ts";
import type { LogStatus, ServerStatus, ShardStatus } from "../../../packages/wire/status.ts";
import { holdingServers, roomBytesOf, shardCounts, type LeaderView } from "./leader-view.ts";
import { downMembers } from "./membership.ts";

/** One log as its leader sees it. `trouble` is why it takes no appends. */
export function reportOn(view: LeaderView, trouble: string | undefined): LogReport {
  const { state, detector } = view;
  const liveGateways = detector.live("gateway-heartbeat");
  const gateways = liveGateways.map(({ from: id, name, position }): ServerStatus => {
    return { id, name, role: "gateway", state: "up", lag: lagOf(view, position) };
  });
  const orderers = detector.live("orderer-heartbeat").map((heartbeat) => ordererStatus(view, heartbeat));
  const down = downMembers(view).map((each): ServerStatus => ({ id: memberId(each), ...each, state: "down", lag: 0 }));
  const segments = new Map<string, Segment[]>();
  for (const segment of state.segments.values()) listAt(segments, segment.shard).push(segment);
  const erasers = [...detector.live("storage-heartbeat"), ...liveGateways];
  return {
    log: {
      leader: state.leader!.name,
      position: state.seq,
      entries: state.position,
      keptEntries: state.position - state.firstNeededEntry + 1,
      ...(liveGateways.some(({ retentionPaused }) => retentionPaused) && { retentionPaused: true }),
      ...(trouble !== undefined && { trouble }),
      ...erasureStatus(liveGateways),
    },
    shards: [...state.shards.values()].map((shard) => shardStatus(view, shard, segments.get(shard.name) ?? [])),
    servers: [...gateways, ...storageStatuses(view), ...orderers, ...down],
    cannotErase: whyNoErasure(view),
    backups: liveGateways.flatMap(({ backup }) => backup ?? []),
    erased: Object.fromEntries(erasers.map(({ from, erased }) => [from, erased])),
  };
}

/** Pass the shard's segments if they are at hand, since finding them takes a look at every segment. */
export function shardStatus(view: LeaderView, shard: Shard, known?: Segment[]): Omit<ShardStatus, "log"> {
  const segments = known ?? [...view.state.segments.values()].filter((segment) => segment.shard === shard.name);
  const { state, detector } = view;
  const { name, policy, successor, records } = shard;
  const copies = shard.servers.length;
  const whole = segments.map(
    (segment) => segment.holders.filter((holder) => hasCompleteCopy(view, holder, segment)).length,
  );
  const liveServers = shard.state === "finalized" ? copies : shard.servers.filter((id) => detector.isLive(id)).length;
  const holders = new Set(segments.flatMap((segment) => segment.holders));
  const nameOf = (id: string): string => state.servers.get(id)?.name ?? id;
  return {
    name,
    state: shard.state,
    policy,
    copies,
    liveCopies: whole.reduce((fewest, count) => Math.min(fewest, count), liveServers),
    servers: (shard.state === "finalized" ? [...holders] : shard.servers).map(nameOf),
    ...(successor !== undefined && { successor }),
    records,
    repairing: segments.filter((segment, index) => whole[index]! < copies || segment.recruit !== undefined).length,
  };
}

/** By the gateway that is furthest on. */
function erasureStatus(gateways: GatewayHeartbeat[]): Partial<LogStatus> {
  const [latest] = gateways.filter(({ isServing }) => isServing).sort((a, b) => b.position - a.position);
  if (latest === undefined) return {};
  const { erasedUntil, trimsErasedUntil } = latest;
  return {
    erasedUntil: new Date(erasedUntil).toISOString(),
    trimsErasedUntil: new Date(trimsErasedUntil).toISOString(),
  };
}

function whyNoErasure({ state, detector }: LeaderView): string | undefined {
  if (detector.live("gateway-heartbeat").some(({ disagrees }) => disagrees)) return "the gateways' indexes disagree";
  return state.isTooLargeToCheckpoint() ? "the log has too many segments for a checkpoint" : undefined;
}

function lagOf({ state }: LeaderView, position: number = state.position): number {
  return Math.max(0, state.position - position);
}

function storageStatuses(view: LeaderView): ServerStatus[] {
  const { state, detector } = view;
  const [shardsOf, holding] = [shardCounts(view), holdingServers(view)];
  const stateOf = (id: string, draining: boolean): ServerStatus["state"] => {
    if (!detector.isLive(id)) return "down";
    if (draining) return shardsOf.has(id) || holding.has(id) ? "draining" : "drained";
    if (roomBytesOf(view, [id]) <= 0) return "full";
    return shardsOf.has(id) ? "up" : "spare";
  };
  return [...state.servers.values()].map(({ id, name, zone, draining }) => {
    const server = { id, name, role: "storage" as const };
    const lag = lagOf(view, detector.last("storage-heartbeat", id)?.position);
    const roomBytes = Math.max(Math.floor(roomBytesOf(view, [id])), 0);
    return {
      ...server,
      state: stateOf(id, draining),
      ...(zone && { zone }),
      ...(roomBytes < Number.MAX_SAFE_INTEGER && { roomBytes }),
      lag,
    };
  });
}

function ordererStatus(view: LeaderView, heartbeat: OrdererHeartbeat): ServerStatus {
  const { from: id, name, position, parent, relayed } = heartbeat;
  const status = { id, name, role: "orderer" as const, lag: lagOf(view, position) };
  if (id === view.state.leader?.id) return { ...status, state: "leader", lag: 0 };
  if (parent === undefined) return { ...status, state: "standby" };
  const parentName = view.detector.last("orderer-heartbeat", parent)?.name ?? parent;
  return { ...status, state: "aggregator", parent: parentName, relayed };
}

function hasCompleteCopy({ detector }: LeaderView, holder: string, segment: Segment): boolean {
  return detector.isLive(holder) && detector.last("storage-heartbeat", holder)?.lacking.includes(segment.id) === false;
}
