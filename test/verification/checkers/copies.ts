import type { LogMonitor } from "./log-monitor.ts";

/** Yields each reason why the log lacks its full copies on the running servers. There is none once repair is over. */
export function* missingCopies(monitor: LogMonitor, running: Set<string>) {
  const { state } = monitor;
  const stays = (server: string) => running.has(server) && state.servers.get(server)?.draining === false;
  for (const { name, state: shardState, servers } of state.shards.values()) {
    if (shardState === "finalizing") yield `shard ${name} is still finalizing`;
    if (shardState === "active" && !servers.every(stays)) yield `shard ${name} has a lost or drained server`;
  }
  for (const { id, holders, recruit } of state.segments.values()) {
    if (recruit !== undefined) yield `segment ${id} is still being copied to ${recruit.to}`;
    for (const server of holders) {
      if (!stays(server)) yield `segment ${id} is still held by ${server}, which is lost or drained`;
      else if (monitor.lacks(server, id) > 0) yield `${server} lacks batches of segment ${id}`;
    }
  }
}
