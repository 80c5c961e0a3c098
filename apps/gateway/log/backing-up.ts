/** Starts a gateway's continuous backup, which reads the logs as an admin's `weftlog backup` would. */
import { resolve, sep } from "node:path";
import { ContinuousBackup, type ContinuousSource } from "../../../packages/backup/continuous.ts";
import { FolderBucket } from "../../../packages/bucket/folder.ts";
import { openBucket } from "../../../packages/bucket/open.ts";
import type { Logger } from "../../../packages/log/runtime/driver.ts";
import type { Lifetime } from "../../../packages/log/runtime/lifetime.ts";
import { within } from "../../../packages/primitives/abort.ts";
import type { Metrics } from "../../../packages/telemetry/metrics.ts";
import { DEFAULT_ERASE_WITHIN_MS } from "../../../packages/vlog/contract.ts";
import { askLog, type GatewayLogs, numberOfLog } from "./logs.ts";

/** A start waits this long to learn whether the place holds another server's backup. A bucket that is down delays no more. */
const FIRST_LOOK_MS = 2000;

export interface BackupOptions {
  backupTo?: string | undefined;
  eraseWithinMs?: number | undefined;
  logger: Logger;
  metrics: Metrics;
}

/** It stops before the logs do, so that its last copy has all that they took. */
export async function startBackup(
  life: Lifetime,
  logs: GatewayLogs,
  options: BackupOptions,
): Promise<ContinuousBackup | undefined> {
  const { backupTo, eraseWithinMs = DEFAULT_ERASE_WITHIN_MS, logger, metrics } = options;
  if (backupTo === undefined) return undefined;
  const bucket = await openBucket(backupTo);
  if (
    bucket instanceof FolderBucket &&
    `${resolve(backupTo)}${sep}`.startsWith(`${resolve(life.directory.path)}${sep}`)
  )
    throw new Error(`${backupTo} is inside the data directory, and would be lost with it. Back up to another place.`);
  const backup = new ContinuousBackup({
    bucket,
    source: sourceOf(logs),
    writer: life.directory.id,
    eraseWithinMs,
    logger,
  });
  life.onClose(() => backup.stop(life.fault === undefined));
  observe(metrics, backup);
  await within(FIRST_LOOK_MS, backup.start());
  return backup;
}

function sourceOf(logs: GatewayLogs): ContinuousSource {
  return {
    hasPeers: logs.mode === "cluster",
    seq: (log) => logs.local(log)?.describe().orderedSeq,
    news: async (log, after, isCurrent) => askLog(logs, await numberOfLog(logs, log), "backupState", after, isCurrent),
    entries: async (log, from) => askLog(logs, await numberOfLog(logs, log), "backupEntries", from),
    batches: async (log, range) => askLog(logs, await numberOfLog(logs, log), "backupBatches", range),
    live: async (log, range) => askLog(logs, await numberOfLog(logs, log), "liveBatches", range),
  };
}

function observe(metrics: Metrics, backup: ContinuousBackup): void {
  const gauge = (name: string, unit: "s" | "By", description: string, read: () => number | undefined): void =>
    metrics.observe("gauge", { name: `weftlog.backup.${name}`, unit, description }, (report) => {
      const value = read();
      if (value !== undefined) report(value);
    });
  gauge("behind", "s", "The age of the oldest write that the backup may lack.", () => backup.status().behindSeconds);
  gauge("size", "By", "The size of the backup.", () => backup.status().bytes);
  gauge("erased_until", "s", "The time, since 1970, up to which all that was deleted has left the backup.", () => {
    const { erasedUntil } = backup.status();
    return erasedUntil === undefined ? undefined : Date.parse(erasedUntil) / 1000;
  });
}
