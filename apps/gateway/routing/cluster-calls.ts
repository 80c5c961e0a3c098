/** The admin's calls on the cluster itself. Each is a petition to a log's leader. */
import type { LeaderRequest } from "../../../packages/log/messages.ts";
import type { CallName, Params, Result } from "../../../packages/wire/calls.ts";
import { invalid, WeftlogError } from "../../../packages/wire/errors.ts";
import { checkName } from "../../../packages/wire/names.ts";
import type { ShardStatus } from "../../../packages/wire/status.ts";
import type { CallRequest } from "../contract/service.ts";
import type { CopyCallName } from "../log/backup-reads.ts";
import { clusterStatus } from "./cluster-status.ts";
import { copyDefaults, getDefaults, updateDefaults } from "./defaults.ts";
import { interference } from "./interference.ts";
import { type Logs, numberOfLog } from "./logs.ts";
import { reclaim } from "./reclaim.ts";

type ClusterCallName = Extract<CallName, `${"cluster" | "backup" | "shard" | "server" | "log" | "defaults"}.${string}`>;
type Handler<Name extends ClusterCallName> = (
  logs: Logs,
  params: Params<Name>,
  signal?: AbortSignal,
) => Promise<Result<Name>>;

const HANDLERS: { [Name in ClusterCallName]: Handler<Name> } = {
  "defaults.get": getDefaults,
  "defaults.update": updateDefaults,
  "cluster.status": clusterStatus,
  "cluster.interference": interference,
  "cluster.reclaim": (logs, _params, signal) => reclaim(logs, signal),
  "cluster.confirmClock": confirmClock,
  "cluster.clearAux": clearAux,
  "backup.state": copying("backup.state"),
  "backup.entries": copying("backup.entries"),
  "backup.batches": copying("backup.batches"),
  "shard.list": listShards,
  "shard.add": addShard,
  "shard.finalize": finalizeShard,
  "server.drain": drainServer,
  "server.remove": removeServer,
  "log.list": async (logs) => ({ logs: (await clusterStatus(logs)).logs }),
  "log.add": addLog,
};

export function isClusterCall(request: CallRequest): request is CallRequest<ClusterCallName> {
  return Object.hasOwn(HANDLERS, request.name);
}

export function answerClusterCall(
  logs: Logs,
  request: CallRequest<ClusterCallName>,
  signal?: AbortSignal,
): Promise<Result<ClusterCallName>> {
  return (HANDLERS[request.name] as Handler<ClusterCallName>)(logs, request.params, signal);
}

function copying<Name extends CopyCallName>(name: Name): Handler<Name> {
  return async (logs, params) => {
    const log = (await logs.get(await numberOfLog(logs, params.log)))!;
    return (await log.copy({ name, params } as CallRequest<CopyCallName>)) as Result<Name>;
  };
}

async function confirmClock(
  logs: Logs,
  { ignore = false }: Params<"cluster.confirmClock">,
): Promise<Result<"cluster.confirmClock">> {
  await logs.refresh();
  for (const log of logs.names.keys()) await (await logs.get(log))!.confirmClock(ignore);
  return {};
}

async function clearAux(logs: Logs): Promise<Result<"cluster.clearAux">> {
  await logs.refresh();
  for (const log of logs.names.keys()) await (await logs.get(log))!.clearAux();
  return {};
}

async function listShards(logs: Logs, { log }: Params<"shard.list">): Promise<Result<"shard.list">> {
  if (log !== undefined) await numberOfLog(logs, log);
  return { shards: (await clusterStatus(logs)).shards.filter((shard) => log === undefined || shard.log === log) };
}

async function addShard(
  logs: Logs,
  { log, shard: name, ...settings }: Params<"shard.add">,
): Promise<Result<"shard.add">> {
  if (name !== undefined) checkName("name", "shard", name);
  return petitionFor<Result<"shard.add">>(logs, log, { type: "addShard", name, ...settings });
}

function finalizeShard(
  logs: Logs,
  { log, shard, successor, graceSeconds }: Params<"shard.finalize">,
): Promise<ShardStatus> {
  const graceMs = graceSeconds === undefined ? undefined : Math.round(1000 * graceSeconds);
  return petitionFor<ShardStatus>(logs, log, { type: "finalizeShard", shard, successor, graceMs });
}

async function drainServer(logs: Logs, { server }: Params<"server.drain">): Promise<Result<"server.drain">> {
  await logs.refresh();
  for (const log of logs.names) await petitionFor(logs, log, { type: "drain", server });
  const { servers } = await clusterStatus(logs);
  const found = servers.filter(({ role, id, name }) => role === "storage" && (id === server || name === server));
  if (found.length === 0) throw new WeftlogError("outcome_unknown", "no leader said how the server stands; try again");
  return found.find(({ state }) => state !== "down") ?? found[0]!;
}

async function removeServer(logs: Logs, { server }: Params<"server.remove">): Promise<Result<"server.remove">> {
  needCluster(logs);
  await logs.refresh();
  const status = await clusterStatus(logs);
  const silent = status.logs.find(({ leader }) => leader === undefined);
  if (silent !== undefined) throw new WeftlogError("unavailable", `no orderer of log "${silent.name}" answered`);
  const found = status.servers.filter(({ id, name }) => id === server || name === server);
  if (found.length === 0) throw new WeftlogError("not_found", `server ${JSON.stringify(server)} does not exist`);
  if (found.every(({ state }) => state !== "down"))
    throw invalid("server", "is running; stop it first, and drain a storage server before that");
  for (const log of logs.names) await petitionFor(logs, log, { type: "remove", server });
  return {};
}

async function addLog(logs: Logs, { log: name }: Params<"log.add">): Promise<Result<"log.add">> {
  checkName("name", "log", name);
  const { created } = await petitionFor<{ log: string; created: boolean }>(logs, undefined, { type: "addLog", name });
  const number = await numberOfLog(logs, name);
  await copyDefaults(logs, number);
  return { ...(await clusterStatus(logs)).logs[number]!, created };
}

async function petitionFor<Ruled extends { log: string }>(
  logs: Logs,
  log: string | undefined,
  petition: LeaderRequest,
): Promise<Ruled> {
  needCluster(logs);
  const number = log === undefined ? 0 : await numberOfLog(logs, log);
  const result = await (await logs.get(number))!.petition(petition);
  return { log: logs.names[number], ...(result as object) } as Ruled;
}

function needCluster(logs: Logs): void {
  if (logs.mode === "embedded") {
    throw new WeftlogError(
      "invalid",
      "a single process has one log, one shard and one server; changing them needs a cluster",
    );
  }
}
