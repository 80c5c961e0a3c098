/*
 * Service tokens are made and revoked in the first log, and every other log has a copy of them all. So a gateway checks
 * one from its own index, as it does a tenant's, and a revocation ends lanes and subscriptions in the same way.
 *
 * Whoever changes the tokens makes the copies before it answers. Besides, each gateway that indexes a log replaces a copy
 * that differs from the first log's. That covers a change that failed half-way, a new log, an expiry and a restore.
 */
import { askLog, type GatewayLogs } from "./logs.ts";

/** Copies the first log's service tokens to these logs. One log's failure does not stop the others' copies. */
export async function copyServiceTokens(logs: GatewayLogs, to: number[]): Promise<void> {
  if (to.length === 0) return;
  const copy = await logs.first.admin("serviceTokens");
  await Promise.all(to.map((log) => askLog(logs, log, "command", { type: "copyServiceTokens", ...copy })));
}

/** The logs that this gateway indexes, and whose copy is not of the first log's change at `changedAt`. */
export function logsWithOtherCopy(logs: GatewayLogs, changedAt: number): number[] {
  return [...logs.names.keys()].filter((log) => {
    const settings = log === 0 ? undefined : logs.local(log)?.logSettings();
    return settings !== undefined && (settings.serviceTokensAt ?? 0) !== changedAt;
  });
}
