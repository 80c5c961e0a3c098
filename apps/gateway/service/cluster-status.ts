import type { LogReport } from "../../../packages/log/messages.ts";
import type { ClusterStatus, ServerStatus } from "../../../packages/wire/status.ts";
import type { Logs } from "./logs.ts";

/** Puts together what each log's leader says. */
export async function clusterStatus(logs: Logs): Promise<ClusterStatus> {
  const status: ClusterStatus = { cluster: logs.cluster, mode: logs.mode, logs: [], shards: [], servers: [] };
  const names = [...logs.names];
  const reports = await Promise.all(names.map((_, log) => reportOf(logs, log)));
  const servers = new Map<string, ServerStatus>();
  names.forEach((name, log) => {
    const report = reports[log];
    status.logs.push({ name, position: 0, entries: 0, keptEntries: 0, ...report?.log });
    status.shards.push(...(report?.shards ?? []).map((shard) => ({ log: name, ...shard })));
    for (const server of report?.servers ?? []) servers.set(server.id, combine(servers.get(server.id), server));
  });
  return { ...status, servers: [...servers.values()] };
}

/** A log with no leader is part of the answer, not a reason to give none. */
async function reportOf(logs: Logs, log: number): Promise<LogReport | undefined> {
  const asked = (await logs.get(log))?.petition({ type: "status" });
  return (await asked?.catch(() => undefined)) as LogReport | undefined;
}

/** A process serves every log. It is idle only if it is so in all of them. */
function combine(known: ServerStatus | undefined, next: ServerStatus): ServerStatus {
  if (known === undefined) return next;
  const isIdle = ["spare", "standby", "drained"].includes(known.state);
  return { ...known, state: isIdle ? next.state : known.state, lag: known.lag + next.lag };
}
