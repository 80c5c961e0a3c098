/** Starts a cluster's gateway, and gives its `Service`. `http-server.ts` puts that on a port. */
import { DiskSpace } from "../../packages/log/disk/disk-space.ts";
import { type RoleOptions, joinCluster } from "../../packages/log/runtime/cluster-process.ts";
import { Lifetime, type Running } from "../../packages/log/runtime/lifetime.ts";
import { observeDisk } from "../../packages/log/runtime/metrics.ts";
import { DEFAULT_CACHE_BYTES } from "../../packages/vlog/open.ts";
import { keptAdminToken } from "./auth/admin-token.ts";
import { ClusterLogs } from "./cluster/cluster-logs.ts";
import type { Service } from "./contract/service.ts";
import { Scheduler } from "./fairness/event-loop-scheduler.ts";
import { Router } from "./routing/router.ts";

export interface GatewayOptions extends RoleOptions {
  adminToken?: string | undefined;
  cacheBytes?: number | undefined;
  isFair?: boolean | undefined;
  auxBytes?: number | undefined;
  /** The logs to index, by name. All if absent. */
  indexes?: readonly string[] | undefined;
}

export function startGateway(options: GatewayOptions): Promise<Running & { service: Service; adminToken: string }> {
  const { name, timing, indexes, cacheBytes = DEFAULT_CACHE_BYTES } = options;
  return Lifetime.begin(options.data, "gateway", async (life) => {
    const directory = life.directory.path;
    const adminToken = options.adminToken ?? keptAdminToken(directory);
    const dependencies = await joinCluster(life, options);
    const space = new DiskSpace(directory, options);
    observeDisk(options.metrics, space);
    const logs = new ClusterLogs({
      dependencies,
      timing,
      directory,
      space,
      name,
      scheduler: new Scheduler(options.isFair),
      cacheBytes,
      auxBytes: options.auxBytes,
      indexes,
    });
    let closing: Promise<void> | undefined;
    const close = (): Promise<void> => (closing ??= logs.close(() => life.fault === undefined));
    life.onHalt(() => void close());
    life.onClose(close);
    return { service: new Router(logs, adminToken), adminToken };
  });
}
