import { join } from "node:path";
import { randomId } from "../../packages/log/adapters/data-directory.ts";
import { DiskMetalog } from "../../packages/log/adapters/disk-metalog.ts";
import { LogFiles } from "../../packages/log/adapters/log-files.ts";
import { MemoryBus } from "../../packages/log/adapters/memory-bus.ts";
import { Driver, type Logger } from "../../packages/log/driver.ts";
import { until } from "../../packages/log/running.ts";
import { FIRST_LOG_NAME } from "../../packages/log/state.ts";
import { timingAlone } from "../../packages/log/timing.ts";
import { DEFAULT_CACHE_BYTES } from "../../packages/vlog/bodies.ts";
import { LmdbIndexStore } from "../../packages/vlog/lmdb-index-store.ts";
import { VirtualLogs } from "../../packages/vlog/virtual-logs.ts";
import { keptAdminToken } from "../gateway/admin-token.ts";
import type { Service } from "../gateway/service.ts";
import { LocalLog } from "../gateway/service/local-log.ts";
import type { Logs } from "../gateway/service/logs.ts";
import { OpenLog } from "../gateway/service/open-log.ts";
import { Router } from "../gateway/service/router.ts";
import { Orderer } from "../orderer/core/orderer.ts";
import { DEFAULT_SETTINGS, type OrdererSettings } from "../orderer/core/settings.ts";
import { Storage } from "../storage/core/storage.ts";
import { Lifetime, type Running } from "./lifetime.ts";

const SILENT: Logger = { debug: () => {}, info: () => {}, warn: () => {}, error: () => {} };
const ONE_COPY: OrdererSettings = { ...DEFAULT_SETTINGS, policy: "replace", copies: 1 };

export interface SingleProcessOptions {
  data: string;
  adminToken?: string | undefined;
  logger?: Logger | undefined;
  cacheBytes?: number | undefined;
}

export interface SingleProcess extends Running {
  service: Service;
  adminToken: string;
}

/** Gateway, storage and orderer in this process, on one data directory. Resolves once it can serve. */
export function startSingleProcess(options: SingleProcessOptions): Promise<SingleProcess> {
  return Lifetime.begin(options.data, "embedded", async (life) => {
    const adminToken = options.adminToken ?? keptAdminToken(life.directory.path);
    const log = new OpenLog(FIRST_LOG_NAME, startRoles(life, options));
    life.onHalt(() => log.close());
    await until(() => life.fault !== undefined || log.role.whyNotServing() === undefined);
    life.onClose(() => log.finish(() => life.fault === undefined));
    return { service: new Router(onlyLog(life, log), adminToken), adminToken };
  });
}

function startRoles(life: Lifetime, options: SingleProcessOptions): VirtualLogs {
  const { logger = SILENT, cacheBytes = DEFAULT_CACHE_BYTES } = options;
  const { path, id } = life.directory;
  const disk = life.keep(new LogFiles(join(path, "log"), life.fail)).disk(0);
  const store = life.keep(new LmdbIndexStore(join(path, "index", "0.mdb"), life.fail));
  const metalog = new DiskMetalog(disk);
  const driver = new Driver({ bus: new MemoryBus(), logger, metalog: () => metalog, fail: life.fail }, 0);
  life.onHalt(() => driver.stop());
  const common = { host: driver.host, metalog: driver.metalog, timing: timingAlone(), isAlone: true };
  driver.run(
    new Orderer({ ...common, disk, settings: ONE_COPY, id: randomId(), name: "orderer", log: 0, cluster: id }),
  );
  driver.run(new Storage({ ...common, disk, id, name: "storage", sharesCommit: true }));
  return driver.run(new VirtualLogs({ ...common, store, id: randomId(), name: "gateway", cacheBytes }));
}

function onlyLog(life: Lifetime, log: OpenLog): Logs {
  const first = new LocalLog(log);
  return {
    mode: "embedded",
    cluster: log.state.cluster,
    names: [log.name],
    first,
    get: async (number) => (number === 0 ? first : undefined),
    refresh: async () => {},
    whyNotReady: () => (life.isOver ? "the server is stopping" : undefined),
  };
}
