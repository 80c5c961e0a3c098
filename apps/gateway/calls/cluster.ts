/** The admin's calls about the cluster itself. Most are requests to a log's leading orderer. */

import { Type } from "typebox";
import type { LeaderRequest } from "../../../packages/log/messages.ts";
import { interferenceOf, type NamedCharge } from "../../../packages/vlog/contract.ts";
import type { Actor } from "../../../packages/wire/audit.ts";
import type { Params, Result } from "../../../packages/wire/calls.ts";
import { invalid, WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_COPIES } from "../../../packages/wire/limits.ts";
import { checkName } from "../../../packages/wire/names.ts";
import { POLICIES, type ShardStatus } from "../../../packages/wire/status.ts";
import { REPLIES } from "../contract/replies.ts";
import { choice, FLAG, optional, TEXT, whole } from "../contract/schemas.ts";
import { noteOf } from "../log/audit-notes.ts";
import { askLog, commandEveryLog, type GatewayLogs, numberOfLog } from "../log/logs.ts";
import { copyServiceTokens } from "../log/service-token-copies.ts";
import { adminCall, type CallsOf, route } from "./call.ts";
import { clusterStatus } from "./cluster-status.ts";
import { copyDefaults } from "./defaults.ts";
import { reclaim } from "./reclaim.ts";

const MAX_GRACE_SECONDS = 3600;
const OF_LOG = { log: optional(TEXT) };

export const CLUSTER_CALLS: CallsOf<"cluster" | "shard" | "log" | "server"> = {
  "cluster.status": adminCall(
    {},
    clusterStatus,
    route("GET", "/v1/cluster", REPLIES.cluster, "Show logs, shards and servers"),
  ),
  "cluster.interference": adminCall(
    {},
    async (logs) => interferenceOf((await logs.askLedgers({ about: "charges" })) as NamedCharge[][]),
    route("GET", "/v1/interference", REPLIES.interference, "Show who slowed whom"),
  ),
  "cluster.reclaim": adminCall(
    {},
    (logs, _params, actor, signal) => reclaim(logs, actor, signal),
    route("POST", "/v1/reclaim", REPLIES.reclaimed, "Erase what was trimmed or deleted, and wait"),
  ),
  "cluster.confirmClock": adminCall(
    { ignore: optional(FLAG) },
    (logs, { ignore = false }, actor) => commandEveryLog(logs, { type: "confirmClock", ignore }, actor),
    route("POST", "/v1/clock", REPLIES.nothing, "Resume retention after a leap of the clock"),
  ),
  "cluster.clearAux": adminCall(
    {},
    (logs, _params, actor) => commandEveryLog(logs, { type: "clearAux" }, actor),
    route("DELETE", "/v1/aux", REPLIES.nothing, "Drop every tenant's auxiliary data"),
  ),
  "shard.list": adminCall(OF_LOG, listShards, route("GET", "/v1/shards", REPLIES.shards, "List shards")),
  "shard.add": adminCall(
    {
      ...OF_LOG,
      policy: optional(choice(POLICIES)),
      copies: optional(whole(1, MAX_COPIES)),
      servers: optional(Type.Array(TEXT, { maxItems: MAX_COPIES })),
      shard: optional(TEXT),
    },
    addShard,
    route("POST", "/v1/shards", REPLIES.madeShard, "Add a shard", "maybe"),
    {
      ...route("PUT", "/v1/shards/:shard", REPLIES.madeShard, "Add a shard by name, unless it exists", "maybe"),
      id: "shard.create",
    },
  ),
  "shard.finalize": adminCall(
    {
      ...OF_LOG,
      successor: optional(TEXT),
      graceSeconds: optional(Type.Number({ minimum: 0, maximum: MAX_GRACE_SECONDS })),
      shard: TEXT,
    },
    finalizeShard,
    route("POST", "/v1/shards/:shard/finalize", REPLIES.shard, "Make a shard read-only"),
  ),
  "log.list": adminCall(
    {},
    async (logs) => ({ logs: (await clusterStatus(logs)).logs }),
    route("GET", "/v1/logs", REPLIES.logs, "List logs"),
  ),
  "log.add": adminCall(
    { log: TEXT },
    addLog,
    route("PUT", "/v1/logs/:log", REPLIES.madeLog, "Add a log, unless it exists", "maybe"),
  ),
  "server.drain": adminCall(
    { server: TEXT },
    drainServer,
    route("POST", "/v1/servers/:server/drain", REPLIES.server, "Move all data off a storage server"),
  ),
  "server.remove": adminCall(
    { server: TEXT },
    removeServer,
    route("DELETE", "/v1/servers/:server", REPLIES.nothing, "Take a server that is down off the list"),
  ),
};

async function listShards(logs: GatewayLogs, { log }: Params<"shard.list">): Promise<Result<"shard.list">> {
  if (log !== undefined) await numberOfLog(logs, log);
  return { shards: (await clusterStatus(logs)).shards.filter((shard) => log === undefined || shard.log === log) };
}

async function addShard(
  logs: GatewayLogs,
  { log, shard: name, ...settings }: Params<"shard.add">,
  actor: Actor,
): Promise<Result<"shard.add">> {
  if (name !== undefined) checkName("name", "shard", name);
  const audit = noteOf(actor, "shard.add", name ?? "", { log, ...settings });
  return askLeader<Result<"shard.add">>(logs, log, { type: "addShard", name, ...settings, audit });
}

function finalizeShard(
  logs: GatewayLogs,
  { log, shard, successor, graceSeconds }: Params<"shard.finalize">,
  actor: Actor,
): Promise<ShardStatus> {
  const graceMs = graceSeconds === undefined ? undefined : Math.round(1000 * graceSeconds);
  const audit = noteOf(actor, "shard.finalize", shard, { log, successor, graceSeconds });
  return askLeader<ShardStatus>(logs, log, { type: "finalizeShard", shard, successor, graceMs, audit });
}

async function drainServer(
  logs: GatewayLogs,
  { server }: Params<"server.drain">,
  actor: Actor,
): Promise<Result<"server.drain">> {
  await logs.refresh();
  for (const log of logs.names)
    await askLeader(logs, log, { type: "drain", server, audit: noteOf(actor, "server.drain", server, { log }) });
  const { servers } = await clusterStatus(logs);
  const found = servers.filter(({ role, id, name }) => role === "storage" && (id === server || name === server));
  if (found.length === 0) throw new WeftlogError("outcome_unknown", "no leader said how the server stands; try again");
  return found.find(({ state }) => state !== "down") ?? found[0]!;
}

async function removeServer(
  logs: GatewayLogs,
  { server }: Params<"server.remove">,
  actor: Actor,
): Promise<Result<"server.remove">> {
  needCluster(logs);
  await logs.refresh();
  const status = await clusterStatus(logs);
  const silent = status.logs.find(({ leader }) => leader === undefined);
  if (silent !== undefined) throw new WeftlogError("unavailable", `no orderer of log "${silent.name}" answered`);
  const found = status.servers.filter(({ id, name }) => id === server || name === server);
  if (found.length === 0) throw new WeftlogError("not_found", `server ${JSON.stringify(server)} does not exist`);
  if (found.every(({ state }) => state !== "down"))
    throw invalid("server", "is running; stop it first, and drain a storage server before that");
  for (const log of logs.names)
    await askLeader(logs, log, { type: "remove", server, audit: noteOf(actor, "server.remove", server, { log }) });
  return {};
}

async function addLog(logs: GatewayLogs, { log: name }: Params<"log.add">, actor: Actor): Promise<Result<"log.add">> {
  checkName("name", "log", name);
  const request = { type: "addLog", name, audit: noteOf(actor, "log.add", name) } as const;
  const { created } = await askLeader<{ log: string; created: boolean }>(logs, undefined, request);
  const number = await numberOfLog(logs, name);
  await copyDefaults(logs, number);
  if (number > 0) await copyServiceTokens(logs, [number]);
  return { ...(await clusterStatus(logs)).logs[number]!, created };
}

async function askLeader<Reply extends { log: string }>(
  logs: GatewayLogs,
  log: string | undefined,
  request: LeaderRequest,
): Promise<Reply> {
  needCluster(logs);
  const number = log === undefined ? 0 : await numberOfLog(logs, log);
  const result = await askLog(logs, number, "askLeader", request);
  return { log: logs.names[number], ...(result as object) } as Reply;
}

function needCluster(logs: GatewayLogs): void {
  if (logs.mode === "embedded") {
    throw new WeftlogError(
      "invalid",
      "a single process has one log, one shard and one server; changing them needs a cluster",
    );
  }
}
