import type { Change } from "../../../packages/log/entry.ts";
import type { LeaderRequest } from "../../../packages/log/messages.ts";
import { memberId, type Server, type Shard } from "../../../packages/log/state.ts";
import { invalid, type Problem } from "../../../packages/wire/errors.ts";
import { chooseServers, planShard } from "./choose-servers.ts";
import { announceFinalizing, DEFAULT_GRACE_MS, pickSuccessor } from "./finalizing.ts";
import { hasQuorum, holdingServers, sealWhere, shardCounts, type LeaderView } from "./leader-view.ts";
import { downMembers } from "./membership.ts";
import { copiesFor } from "./settings.ts";
import { shardStatus } from "./status.ts";

export const MAX_LOGS: number = 64;
/** The share of an entry that a checkpoint may take. The rest is for a cut. */
const CHECKPOINT_SHARE = 2 / 3;

type RequestOf<Type> = Extract<LeaderRequest, { type: Type }>;

/** The changes that carry out a request. There are none if it is already in effect, so a repeat is harmless. */
export interface Approval {
  changes: Change[];
  /** Called for the reply's result, after the changes are made. */
  result?: () => unknown;
}

/** Approves or refuses a request. `origin` identifies it, and is the same each time that it is resent. */
export function decideRequest(
  view: LeaderView,
  request: LeaderRequest,
  from: string,
  origin: string,
): Approval | Problem {
  const outcome = decideTask(view, request, from, origin);
  const { audit } = request;
  if (audit === undefined || !("changes" in outcome)) return outcome;
  const [first] = outcome.changes;
  if (first === undefined && request.type !== "audit") return outcome;
  // The leader may have chosen a new shard's name.
  const note = first?.type === "shard" ? { ...audit, target: first.shard.name } : audit;
  const tenant = request.type === "audit" ? request.tenant : undefined;
  return { ...outcome, changes: [...outcome.changes, { type: "audit", note, tenant, origin }] };
}

function decideTask(view: LeaderView, request: LeaderRequest, from: string, origin: string): Approval | Problem {
  switch (request.type) {
    case "open":
      return open(view, request, from);
    case "seal":
      return { changes: sealWhere(view, ({ id }) => id === request.segment) };
    case "addShard":
      return addShard(view, request, origin);
    case "finalizeShard":
      return finalizeShard(view, request);
    case "drain":
      return drain(view, request);
    case "remove":
      return remove(view, request);
    case "checkpoint":
      return nameCheckpoint(view, request);
    case "drop":
      return { changes: view.state.segments.get(request.segment)?.sealed ? [request] : [] };
    case "jump":
      return { changes: view.state.seq >= request.seq ? [] : [request] };
    case "erase":
      return { changes: view.state.erasure.seq >= request.seq ? [] : [request] };
    case "addLog":
      return addLog(view, request);
    case "audit":
    case "barrier":
    case "status":
      return { changes: [] };
  }
  const { type } = request satisfies never as LeaderRequest;
  return { code: "invalid", message: `the leader knows no petition ${JSON.stringify(type)}` };
}

function open(view: LeaderView, { shard: name, request }: RequestOf<"open">, writer: string): Approval | Problem {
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

function addShard(view: LeaderView, request: RequestOf<"addShard">, origin: string): Approval | Problem {
  const { state, settings } = view;
  const describe = (name: string, created: boolean) => (): unknown => ({
    ...shardStatus(view, state.shards.get(name)!),
    created,
  });
  const existing = [...state.shards.values()].find((shard) => shard.origin === origin || shard.name === request.name);
  if (existing !== undefined) return { changes: [], result: describe(existing.name, existing.origin === origin) };
  const { policy = settings.policy } = request;
  const copies = request.copies ?? request.servers?.length ?? copiesFor(policy, settings);
  const servers = serversFor(view, request.servers ?? [], copies);
  if (!Array.isArray(servers)) return servers;
  if (policy === "mask" && servers.length % 2 === 0)
    return invalid("copies", "must be odd under the mask policy").toProblem();
  const shard = planShard(view, policy, servers, origin);
  shard.name = request.name ?? shard.name;
  view.host.note("info", "shard is added", { shard: shard.name, policy });
  return { changes: [{ type: "shard", shard }], result: describe(shard.name, true) };
}

function serversFor(view: LeaderView, names: readonly string[], count: number): string[] | Problem {
  const keep = new Set<string>();
  for (const name of names) {
    const server = findServer(view, name);
    if (server === undefined || server.draining || !view.detector.isLive(server.id)) {
      return invalid("servers", `names ${JSON.stringify(name)}, which is no live storage server`).toProblem();
    }
    keep.add(server.id);
  }
  if (keep.size < names.length || keep.size > count) {
    return invalid("servers", "must differ, and be no more than the copies").toProblem();
  }
  const advice = "start more, or ask for fewer copies";
  const message = `a shard with ${count} copies needs as many live storage servers; ${advice}`;
  return chooseServers(view, { count, keep: [...keep] }) ?? { code: "unavailable", message };
}

function finalizeShard(view: LeaderView, request: RequestOf<"finalizeShard">): Approval | Problem {
  const { graceMs = DEFAULT_GRACE_MS } = request;
  const shard = view.state.shards.get(request.shard);
  if (shard === undefined)
    return { code: "not_found", message: `shard ${JSON.stringify(request.shard)} does not exist` };
  const result = (): unknown => shardStatus(view, shard);
  const endsGrace = shard.state === "finalizing" && graceMs === 0;
  if (shard.state !== "active")
    return { changes: endsGrace ? announceFinalizing(view, shard, shard.successor!, 0) : [], result };
  const successor = successorOf(view, shard, request.successor);
  if (typeof successor !== "string") return successor;
  return { changes: announceFinalizing(view, shard, successor, graceMs), result };
}

function successorOf(view: LeaderView, shard: Shard, named: string | undefined): string | Problem {
  const successor = named === undefined ? pickSuccessor(view, shard) : view.state.shards.get(named);
  if (successor?.state === "active" && successor !== shard) return successor.name;
  if (named !== undefined) return invalid("successor", "must be another active shard of the same log").toProblem();
  return invalid("shard", "is its log's last active one; add another first").toProblem();
}

function drain(view: LeaderView, { server: name }: RequestOf<"drain">): Approval | Problem {
  const { state, detector } = view;
  const server = findServer(view, name);
  if (server === undefined)
    return { code: "not_found", message: `storage server ${JSON.stringify(name)} does not exist` };
  if (server.draining) return { changes: [] };
  const others = [...state.servers.values()].filter((other) => other !== server && !other.draining);
  const liveOthers = others.filter(({ id }) => detector.isLive(id)).length;
  const isNeeded = (group: string[]): boolean => group.includes(server.id) && group.length > liveOthers;
  const [shards, segments] = [state.activeShards(), [...state.segments.values()]];
  if (shards.some(({ servers }) => isNeeded(servers)) || segments.some(({ holders }) => isNeeded(holders))) {
    const reason = "cannot be spared: too few others are live to keep all copies; start another first";
    return invalid("server", reason).toProblem();
  }
  return { changes: [{ type: "drain", server: server.id }] };
}

function remove(view: LeaderView, { server: name }: RequestOf<"remove">): Approval | Problem {
  const { state, detector } = view;
  const named = [...state.servers.values()].filter((server) => server.id === name || server.name === name);
  const servers = named.filter(({ id }) => !detector.isLive(id));
  const [shardsOf, holding] = [shardCounts(view), holdingServers(view)];
  if (servers.some(({ id }) => shardsOf.has(id) || holding.has(id))) {
    const reason = "still has a seat in a shard, or copies that are not yet made again elsewhere";
    return invalid("server", `${reason}; start a server to take its place, and wait for the repair`).toProblem();
  }
  const members = downMembers(view).filter((member) => [memberId(member), member.name].includes(name));
  const forgets = servers.map(({ id }): Change => ({ type: "forget", server: id }));
  return { changes: [...forgets, ...members.map((member): Change => ({ type: "release", member }))] };
}

/** A checkpoint must have begun after the last one was named. Only then is it certain that no chunk was reclaimed. */
function nameCheckpoint(view: LeaderView, { checkpoint }: RequestOf<"checkpoint">): Approval | Problem {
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

function addLog({ state }: LeaderView, { name }: RequestOf<"addLog">): Approval | Problem {
  const created = !state.logs.includes(name);
  if (created && state.logs.length >= MAX_LOGS) {
    return { code: "too_large", message: `a cluster has at most ${MAX_LOGS} logs`, limit: MAX_LOGS };
  }
  return { changes: created ? [{ type: "log", name }] : [], result: () => ({ created }) };
}

/** Finds a server by id or name. A replaced disk's server may have the same name, so a live one is preferred. */
function findServer({ state, detector }: LeaderView, name: string): Server | undefined {
  const named = [...state.servers.values()].filter((server) => server.name === name);
  return state.servers.get(name) ?? named.find(({ id }) => detector.isLive(id)) ?? named[0];
}
