import { setTimeout as sleep } from "node:timers/promises";
import type { LogReport } from "../../../packages/log/messages.ts";
import { ABANDONED } from "../../../packages/vlog/contract.ts";
import type { Actor } from "../../../packages/wire/audit.ts";
import type { Result } from "../../../packages/wire/calls.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { audited } from "../log/audit-notes.ts";
import { askLog, type GatewayLogs } from "../log/logs.ts";

const POLL_MS = 50;
const FULL_DISK_WAIT_MS = 60_000;

/**
 * Asks for a full erasure of each log, and waits until the servers that are up have done their part. The janitor sees it
 * through, so an abort ends only the waiting. A server that is down does its part when it is back.
 */
export async function reclaim(
  logs: GatewayLogs,
  actor: Actor,
  signal?: AbortSignal,
): Promise<Result<"cluster.reclaim">> {
  await logs.refresh();
  await Promise.all([...logs.names.keys()].map((log) => awaitMoves(logs, log, signal)));
  const absent = await Promise.all([...logs.names.keys()].map((log) => reclaimLog(logs, log, actor, signal)));
  return { absent: [...new Set(absent.flat())] };
}

/** A tenant that moves is in two logs, and what was erased in one leaves the other only at the end of the move. */
async function awaitMoves(logs: GatewayLogs, log: number, signal: AbortSignal | undefined): Promise<void> {
  const awaited = new Set(await askLog(logs, log, "movingTenants"));
  for (let isWaiting = awaited.size > 0; isWaiting;) {
    if (signal?.aborted) throw WeftlogError.from(ABANDONED);
    await sleep(POLL_MS);
    isWaiting = (await askLog(logs, log, "movingTenants")).some((id) => awaited.has(id));
  }
}

async function reclaimLog(
  logs: GatewayLogs,
  log: number,
  actor: Actor,
  signal: AbortSignal | undefined,
): Promise<string[]> {
  const erase = { type: "erase" } as const;
  const asked = (await askLog(logs, log, "command", log === 0 ? audited(erase, actor) : erase)).seq!;
  const { servers } = await reportWhen(
    logs,
    log,
    signal,
    ({ servers: all, erased }) =>
      all.every(({ id }) => (erased[id] ?? Infinity) >= asked) &&
      all.some(({ id, role }) => role === "storage" && id in erased),
  );
  return servers.filter(({ state }) => state === "down").map(({ name }) => name);
}

async function reportWhen(
  logs: GatewayLogs,
  log: number,
  signal: AbortSignal | undefined,
  holds: (report: LogReport) => boolean,
): Promise<LogReport> {
  for (let roomyMs = performance.now(); ; await sleep(POLL_MS)) {
    const report = (await askLog(logs, log, "askLeader", { type: "status" })) as LogReport;
    if (holds(report)) return report;
    if (signal?.aborted) throw WeftlogError.from(ABANDONED);
    if (report.cannotErase) throw new WeftlogError("unavailable", `nothing can be erased: ${report.cannotErase}`);
    const full = report.servers.find(({ state }) => state === "full");
    if (full === undefined) roomyMs = performance.now();
    else if (performance.now() - roomyMs > FULL_DISK_WAIT_MS) {
      const message = `${JSON.stringify(full.name)} is too full to finish erasing; trim more or add space, and it goes on`;
      throw new WeftlogError("disk_full", message);
    }
  }
}
