import type { Change } from "../../../packages/log/entry.ts";
import type { LeaderRequest } from "../../../packages/log/messages.ts";
import { memberId, type Server, type Shard } from "../../../packages/log/state.ts";
import { invalid, type Problem } from "../../../packages/wire/errors.ts";
import { chooseServers, planShard } from "./choose-servers.ts";
import { announceFinalizing, DEFAULT_GRACE_MS, pickSuccessor } from "./finalizing.ts";
import { hasQuorum, holdingServers, sealWhere, seatCounts, type LeaderView } from "./leader-view.ts";
import { downMembers } from "./membership.ts";
import { copiesFor } from "./settings.ts";
import { shardStatus } from "./status.ts";

export const MAX_LOGS: number = 64;
/** The rest of its entry is for a cut. */
const CHECKPOINT_SHARE = 2 / 3;

type PetitionOf<Type> = Extract<LeaderRequest, { type: Type }>;

/** The changes that grant a petition: none if it holds already, which is what makes a repeat harmless. */
export interface Grant {
  changes: Change[];
  /** Asked once the changes are made. */
  result?: () => unknown;
}

/** `origin` is the same for every repeat of one petition. */
export function consider(view: LeaderView, petition: LeaderRequest, from: string, origin: string): Grant | Problem {
  switch (petition.type) {
    case "open":
      return open(view, petition, from);
    case "seal":
      return { changes: sealWhere(view, ({ id }) => id === petition.segment) };
    case "addShard":
      return addShard(view, petition, origin);
    case "finalizeShard":
      return finalizeShard(view, petition);
    case "drain":
      return drain(view, petition);
    case "remove":
      return remove(view, petition);
    case "checkpoint":
      return nameCheckpoint(view, petition);
    case "drop":
      return { changes: view.state.segments.get(petition.segment)?.sealed ? [petition] : [] };
    case "jump":
      return { changes: view.state.seq >= petition.seq ? [] : [petition] };
    case "erase":
      return { changes: view.state.erasure.seq >= petition.seq ? [] : [{ type: "erase" }] };
    case "addLog":
      return addLog(view, petition);
    case "barrier":
    case "status":
      return { changes: [] };
    default:
      return {
        code: "invalid",
        message: `the leader knows no petition ${JSON.stringify((petition satisfies never as LeaderRequest).type)}`,
      };
  }
}

function open(view: LeaderView, { shard: name, request }: PetitionOf<"open">, writer: string): Grant | Problem {
  if ([...view.state.open.values()].some((each) => each.writer === writer && each.request === request))
    return { changes: [] };
  const shard = view.state.shards.get(name);
  if (shard?.state !== "active")
    return { code: "unavailable", message: `shard ${JSON.stringify(name)} takes no appends` };
  if (hasQuorum(view, shard.servers, shard.quorum))
    return { changes: [{ type: "open", shard: name, writer, request }] };
  view.host.note("debug", "segment refused for too few servers", { shard: name });
  const message = `shard ${JSON.stringify(name)} needs ${shard.quorum} live storage servers, and has fewer`;
  return { code: "unavailable", message };
}

function addShard(view: LeaderView, petition: PetitionOf<"addShard">, origin: string): Grant | Problem {
  const { state, settings } = view;
  const describe = (name: string, created: boolean) => (): unknown => ({
    ...shardStatus(view, state.shards.get(name)!),
    created,
  });
  const existing = [...state.shards.values()].find((shard) => shard.origin === origin || shard.name === petition.name);
  if (existing !== undefined) return { changes: [], result: describe(existing.name, existing.origin === origin) };
  const { policy = settings.policy } = petition;
  const servers = serversFor(
    view,
    petition,
    petition.copies ?? petition.servers?.length ?? copiesFor(policy, settings),
  );
  if (!Array.isArray(servers)) return servers;
  if (policy === "mask" && servers.length % 2 === 0)
    return invalid("copies", "must be odd under the mask policy").toProblem();
  const shard = planShard(view, policy, servers, origin, petition.name);
  view.host.note("info", "shard is added", { shard: shard.name, policy });
  return { changes: [{ type: "shard", shard }], result: describe(shard.name, true) };
}

function serversFor(
  view: LeaderView,
  { servers: names = [] }: PetitionOf<"addShard">,
  count: number,
): string[] | Problem {
  const keep = new Set<string>();
  for (const name of names) {
    const server = findServer(view, name);
    if (server === undefined || server.draining || !view.roster.isLive(server.id)) {
      return invalid("servers", `names ${JSON.stringify(name)}, which is no live storage server`).toProblem();
    }
    keep.add(server.id);
  }
  if (keep.size < names.length || keep.size > count) {
    return invalid("servers", "must differ, and be no more than the copies").toProblem();
  }
  const message = `a shard with ${count} copies needs as many live storage servers; start more, or ask for fewer copies`;
  return chooseServers(view, { count, keep: [...keep] }) ?? { code: "unavailable", message };
}

function finalizeShard(view: LeaderView, petition: PetitionOf<"finalizeShard">): Grant | Problem {
  const { graceMs = DEFAULT_GRACE_MS } = petition;
  const shard = view.state.shards.get(petition.shard);
  if (shard === undefined)
    return { code: "not_found", message: `shard ${JSON.stringify(petition.shard)} does not exist` };
  const result = (): unknown => shardStatus(view, shard);
  const isHurried = shard.state === "finalizing" && graceMs === 0;
  if (shard.state !== "active")
    return { changes: isHurried ? announceFinalizing(view, shard, shard.successor!, 0) : [], result };
  const successor = successorOf(view, shard, petition.successor);
  if (typeof successor !== "string") return successor;
  return { changes: announceFinalizing(view, shard, successor, graceMs), result };
}

function successorOf(view: LeaderView, shard: Shard, named: string | undefined): string | Problem {
  const successor = named === undefined ? pickSuccessor(view, shard) : view.state.shards.get(named);
  if (successor?.state === "active" && successor !== shard) return successor.name;
  if (named !== undefined) return invalid("successor", "must be another active shard of the same log").toProblem();
  return invalid("shard", "is its log's last active one; add another first").toProblem();
}

function drain(view: LeaderView, { server: name }: PetitionOf<"drain">): Grant | Problem {
  const { state, roster } = view;
  const server = findServer(view, name);
  if (server === undefined)
    return { code: "not_found", message: `storage server ${JSON.stringify(name)} does not exist` };
  if (server.draining) return { changes: [] };
  const others = [...state.servers.values()].filter(
    (other) => other !== server && !other.draining && roster.isLive(other.id),
  );
  const groups = [
    ...state.activeShards().map(({ servers }) => servers),
    ...[...state.segments.values()].map(({ holders }) => holders),
  ];
  if (groups.some((group) => group.includes(server.id) && group.length > others.length)) {
    return invalid(
      "server",
      "cannot be spared: too few others are live to keep all copies; start another first",
    ).toProblem();
  }
  return { changes: [{ type: "drain", server: server.id }] };
}

function remove(view: LeaderView, { server: name }: PetitionOf<"remove">): Grant | Problem {
  const { state, roster } = view;
  const servers = [...state.servers.values()].filter(
    (each) => [each.id, each.name].includes(name) && !roster.isLive(each.id),
  );
  const [seats, holding] = [seatCounts(view), holdingServers(view)];
  if (servers.some(({ id }) => seats.has(id) || holding.has(id))) {
    const reason = "still has a seat in a shard, or copies that are not yet made again elsewhere";
    return invalid("server", `${reason}; start a server to take its place, and wait for the repair`).toProblem();
  }
  const members = downMembers(view).filter((member) => [memberId(member), member.name].includes(name));
  return {
    changes: [
      ...servers.map(({ id }): Change => ({ type: "forget", server: id })),
      ...members.map((member): Change => ({ type: "release", member })),
    ],
  };
}

/** It must start after the last was named. Its chunks are then later than that too, so none was reclaimed. */
function nameCheckpoint(view: LeaderView, { checkpoint }: PetitionOf<"checkpoint">): Grant | Problem {
  const { state, host } = view;
  const last = state.checkpoints.at(-1);
  if (last?.chunks[0]?.[0] === checkpoint.chunks[0]?.[0]) return { changes: [] };
  if (checkpoint.position < (last?.namedAt ?? 0))
    return { code: "unavailable", message: "another checkpoint came first" };
  const change: Change = { type: "checkpoint", checkpoint, before: state.deflate() };
  const [bytes, limitBytes] = [JSON.stringify(change).length, Math.floor(CHECKPOINT_SHARE * view.maxEntryBytes())];
  if (bytes <= limitBytes) return { changes: [change] };
  host.note("error", "a checkpoint is too large for a metalog entry", { bytes, limitBytes });
  return { code: "too_large", message: "the checkpoint's entry is too large" };
}

function addLog({ state }: LeaderView, { name }: PetitionOf<"addLog">): Grant | Problem {
  const created = !state.logs.includes(name);
  if (created && state.logs.length >= MAX_LOGS) {
    return { code: "too_large", message: `a cluster has at most ${MAX_LOGS} logs`, limit: MAX_LOGS };
  }
  return { changes: created ? [{ type: "log", name }] : [], result: () => ({ created }) };
}

/** By id or by name. A name may also be that of an earlier, lost disk, so a live server comes first. */
function findServer({ state, roster }: LeaderView, name: string): Server | undefined {
  const named = [...state.servers.values()].filter((server) => server.name === name);
  return state.servers.get(name) ?? named.find(({ id }) => roster.isLive(id)) ?? named[0];
}
