/** A cluster's orderer. It starts at once, and leads a log when it wins that log's election. */
import { randomId } from "../../packages/log/disk/data-directory.ts";
import { type RoleOptions, joinCluster } from "../../packages/log/runtime/cluster-process.ts";
import { Lifetime, type Running } from "../../packages/log/runtime/lifetime.ts";
import { RolePerLog } from "../../packages/log/runtime/running.ts";
import { until } from "../../packages/log/until.ts";
import { disks } from "../storage/lmdb/open-files.ts";
import { Orderer } from "./core/orderer.ts";
import type { OrdererSettings } from "./core/settings.ts";
import { observeOrderer } from "./metrics.ts";

export function startOrderer(options: RoleOptions & { settings: OrdererSettings }): Promise<Running> {
  const { name, timing, settings } = options;
  return Lifetime.begin(options.data, "orderer", async (life) => {
    const diskOf = disks(life, options);
    const common = { id: randomId(), name, timing, settings, isAlone: false };
    const running = new RolePerLog<Orderer>(await joinCluster(life, options), ({ host, metalog }, log, first) => {
      const cluster = first?.state.cluster ?? randomId();
      return new Orderer({ ...common, host, metalog, disk: diskOf(log), log, cluster });
    });
    observeOrderer(options.metrics, running.roles);
    life.onHalt(() => running.stop());
    const hasHandedOver = (): boolean => !running.roles.map((role) => role.retire()).includes(true);
    life.onClose(() => until(() => life.fault !== undefined || hasHandedOver(), 2 * timing.detectMs));
    return {};
  });
}
