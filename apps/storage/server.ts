/** A cluster's storage server. It starts at once, and takes batches once it has caught up with the metalog. */
import { type RoleOptions, joinCluster } from "../../packages/log/runtime/cluster-process.ts";
import { Lifetime, type Running } from "../../packages/log/runtime/lifetime.ts";
import { RolePerLog } from "../../packages/log/runtime/running.ts";
import { Storage, type StorageOptions } from "./core/storage.ts";
import { disks } from "./lmdb/open-files.ts";
import { observeStorage } from "./metrics.ts";

export type StorageServerOptions = RoleOptions & Pick<StorageOptions, "zone" | "repairBytesPerSecond">;

export function startStorage(options: StorageServerOptions): Promise<Running> {
  const { name, zone, timing, repairBytesPerSecond } = options;
  return Lifetime.begin(options.data, "storage", async (life) => {
    const { id } = life.directory;
    const diskOf = disks(life, options);
    const shardCount = (): number =>
      running.roles.flatMap(({ state }) => state.activeShards()).filter(({ servers }) => servers.includes(id)).length;
    const common = { id, name, zone, timing, repairBytesPerSecond, shardCount, sharesCommit: false };
    const running: RolePerLog<Storage> = new RolePerLog(await joinCluster(life, options), ({ host, metalog }, log) => {
      return new Storage({ ...common, host, metalog, disk: diskOf(log) });
    });
    observeStorage(options.metrics, running.roles);
    life.onHalt(() => running.stop());
    return {};
  });
}
