import { setTimeout as sleep } from "node:timers/promises";
import type { ClusterStatus } from "../../../packages/wire/status.ts";
import type { Cluster } from "../../../testbed/cluster.ts";
import { until } from "../../../testbed/until.ts";

export const LOGS = ["main", "second"];
/** It only ends a hang. Late in a long run, a wiped process has the whole log to copy or fold. */
export const PATIENCE_MS = 180_000;
/** A status costs the leader a walk over every segment, so asking often would slow what is awaited. */
const STATUS_PAUSE_MS = 200;

/** A status leaves out a log whose leader did not answer, and such a one does not count. */
export async function statusWhen(cluster: Cluster, what: string, holds: (status: ClusterStatus) => boolean) {
  let status: ClusterStatus | undefined;
  const probe = async () => {
    status = await cluster.status();
    const isWhole = LOGS.every((name) => status?.shards.some(({ log, state }) => log === name && state === "active"));
    return isWhole && holds(status!) ? status : sleep(STATUS_PAUSE_MS, undefined);
  };
  try {
    return await until(what, probe, PATIENCE_MS);
  } catch (cause) {
    throw new Error(`${(cause as Error).message}; the last status was ${JSON.stringify(status)}`, { cause });
  }
}
