import type { Ledger } from "./ledger.ts";

/** What keeps a log from having its full copies, given the servers that run. Nothing, once repair is over. */
export function* missingCopies(ledger: Ledger, running: Set<string>) {
  const { state } = ledger;
  const stays = (server: string) => running.has(server) && state.servers.get(server)?.draining === false;
  for (const { name, state: stage, servers } of state.shards.values()) {
    if (stage === "finalizing") yield `shard ${name} is still finalizing`;
    if (stage === "active" && !servers.every(stays)) yield `shard ${name} has a lost or drained server`;
  }
  for (const { id, holders, recruit } of state.segments.values()) {
    if (recruit !== undefined) yield `segment ${id} is still being copied to ${recruit.to}`;
    for (const server of holders) {
      if (!stays(server)) yield `segment ${id} is still held by ${server}, which is lost or drained`;
      else if (ledger.lacks(server, id) > 0) yield `${server} lacks batches of segment ${id}`;
    }
  }
}
