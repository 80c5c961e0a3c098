import type { LogReport } from "../../../packages/log/messages.ts";
import { memberId } from "../../../packages/log/state.ts";
import type { ClusterStatus, ServerStatus } from "../../../packages/wire/status.ts";
import type { GatewayLogs } from "../log/logs.ts";

/** Puts together what each log's leader says. */
export async function clusterStatus(logs: GatewayLogs): Promise<ClusterStatus> {
  const status: ClusterStatus = { cluster: logs.cluster, mode: logs.mode, logs: [], shards: [], servers: [] };
  const names = [...logs.names];
  const reports = await Promise.all(names.map((_, log) => reportOf(logs, log)));
  names.forEach((name, log) => {
    const report = reports[log];
    const trouble = logs.whyNotReady();
    status.logs.push({
      name,
      ...(report?.log ?? { position: 0, entries: 0, keptEntries: 0, ...(trouble && { trouble }) }),
    });
    status.shards.push(...(report?.shards ?? []).map((shard) => ({ log: name, ...shard })));
  });
  // Of several gateways that back up, one writes and the others stand by.
  const [backup] = reports
    .flatMap((report) => report?.backups ?? [])
    .sort((a, b) => Number("trouble" in a) - Number("trouble" in b) || a.behindSeconds - b.behindSeconds);
  return { ...status, ...(backup && { backup }), servers: merge(reports.flatMap((report) => report?.servers ?? [])) };
}

function merge(listed: ServerStatus[]): ServerStatus[] {
  const isByName = (server: ServerStatus): boolean => server.id === memberId(server);
  const known = new Set(listed.filter((server) => !isByName(server)).map(memberId));
  const servers = new Map<string, ServerStatus>();
  for (const server of listed) {
    // One log may miss a process that another knows, such as a gateway that no longer indexes it.
    if (isByName(server) && known.has(server.id)) continue;
    // A gateway has another id in each log.
    const key = server.role === "gateway" ? memberId(server) : server.id;
    servers.set(key, combine(servers.get(key), server));
  }
  return [...servers.values()];
}

/** A log with no leader is part of the answer, not a reason to give none. */
async function reportOf(logs: GatewayLogs, log: number): Promise<LogReport | undefined> {
  const asked = (await logs.get(log))?.admin("askLeader", { type: "status" });
  return (await asked?.catch(() => undefined)) as LogReport | undefined;
}

/** A server takes part in every log, and counts as idle only if it is idle in all of them. */
function combine(known: ServerStatus | undefined, next: ServerStatus): ServerStatus {
  if (known === undefined) return next;
  const isIdle = ["spare", "standby", "drained"].includes(known.state);
  return { ...known, state: isIdle ? next.state : known.state, lag: known.lag + next.lag };
}
