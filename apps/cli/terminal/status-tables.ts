import type { BackupStatus, LogStatus, ServerStatus, ShardStatus } from "../../../packages/wire/status.ts";
import { fieldTable, table } from "./output.ts";

export function logTable(logs: readonly LogStatus[]): string {
  const rows = logs.map(({ name, leader, position, keptEntries, erasedUntil }) =>
    leader === undefined
      ? [name, "none answered", undefined, undefined, undefined]
      : [name, leader, position, keptEntries, erasedUntil],
  );
  return table([["LOG", "LEADER", "POSITION", "ENTRIES KEPT", "ERASED UNTIL"], ...rows]);
}

export function shardTable(shards: readonly ShardStatus[]): string {
  const rows = shards.map((shard) => {
    const { name, log, state, policy, repairing, records, successor } = shard;
    const copies = `${shard.liveCopies}/${shard.copies}`;
    return [name, log, state, policy, copies, repairing, records, successor, shard.servers.join(",") || undefined];
  });
  const header = ["SHARD", "LOG", "STATE", "POLICY", "COPIES", "REPAIRING", "RECORDS", "SUCCESSOR", "SERVERS"];
  return table([header, ...rows]);
}

export function serverTable(servers: readonly ServerStatus[]): string {
  const sorted = servers.toSorted(
    (a, b) => a.role.localeCompare(b.role) || a.name.localeCompare(b.name, "en", { numeric: true }),
  );
  const rows = sorted.map(({ name, role, state, zone, lag, parent, id }) => {
    return [name, role, state, zone, state === "down" ? undefined : lag, parent, id];
  });
  return table([["SERVER", "ROLE", "STATE", "ZONE", "LAG", "PARENT", "ID"], ...rows]);
}

export function backupLines({ to, behindSeconds, bytes, restorableFrom, erasedUntil, trouble }: BackupStatus): string {
  return fieldTable({
    backup: to,
    behind: `${behindSeconds.toFixed(1)} s`,
    bytes,
    "restorable from": restorableFrom ?? "no complete copy yet",
    ...(erasedUntil !== undefined && { "erased until": erasedUntil }),
    ...(trouble !== undefined && { trouble }),
  });
}
