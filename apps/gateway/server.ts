/** Starts a cluster's gateway, and gives its `Service`. `http-server.ts` puts that on a port. */

import type { ContinuousBackup } from "../../packages/backup/continuous.ts";
import { DiskSpace } from "../../packages/log/disk/disk-space.ts";
import { joinCluster, type RoleOptions } from "../../packages/log/runtime/cluster-process.ts";
import { Lifetime, type Running } from "../../packages/log/runtime/lifetime.ts";
import { observeDisk } from "../../packages/log/runtime/metrics.ts";
import { keptAdminToken } from "./auth/admin-token.ts";
import { openJwts } from "./auth/open-jwts.ts";
import { ClusterLogs, type ClusterLogsOptions } from "./cluster/cluster-logs.ts";
import type { Service } from "./contract/service.ts";
import { Scheduler } from "./fairness/event-loop-scheduler.ts";
import { startBackup } from "./log/backing-up.ts";
import type { GatewaySettings } from "./routing/indexed-log.ts";
import { Router } from "./routing/router.ts";

export type GatewayOptions = RoleOptions & GatewaySettings & Pick<ClusterLogsOptions, "indexes">;

export function startGateway(options: GatewayOptions): Promise<Running & { service: Service; adminToken: string }> {
  return Lifetime.begin(options.data, "gateway", async (life) => {
    const directory = life.directory.path;
    const adminToken = options.adminToken ?? keptAdminToken(directory);
    const jwts = await openJwts(life, options.jwt, options.logger);
    const dependencies = await joinCluster(life, options);
    const space = new DiskSpace(directory, options);
    observeDisk(options.metrics, space);
    const backup: { started?: ContinuousBackup | undefined } = {};
    const logs = new ClusterLogs({
      ...options,
      dependencies,
      directory,
      space,
      scheduler: new Scheduler(options.isFair),
      backupStatus: () => backup.started?.status(),
    });
    let closing: Promise<void> | undefined;
    const close = (): Promise<void> => (closing ??= logs.close(() => life.fault === undefined));
    life.onHalt(() => void close());
    life.onClose(close);
    backup.started = await startBackup(life, logs, options);
    return { service: new Router(logs, adminToken, jwts), adminToken };
  });
}
