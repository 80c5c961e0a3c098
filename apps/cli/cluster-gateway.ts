/** A cluster's gateway. It is apart from the other roles so that they start without loading it. */
import { DiskSpace } from "../../packages/log/adapters/disk-space.ts";
import { DEFAULT_CACHE_BYTES } from "../../packages/vlog/bodies.ts";
import { keptAdminToken } from "../gateway/admin-token.ts";
import { ClusterLogs } from "../gateway/cluster/cluster-logs.ts";
import type { Service } from "../gateway/service.ts";
import { Router } from "../gateway/service/router.ts";
import { Turns } from "../gateway/turns.ts";
import { type RoleOptions, surround } from "./cluster-roles.ts";
import { Lifetime, type Running } from "./lifetime.ts";
import { observeDisk } from "./telemetry/role-metrics.ts";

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
    const surroundings = await surround(life, options);
    const space = new DiskSpace(directory, options);
    observeDisk(options.metrics, space);
    const logs = new ClusterLogs({
      surroundings,
      timing,
      directory,
      space,
      name,
      turns: new Turns(options.isFair),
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
