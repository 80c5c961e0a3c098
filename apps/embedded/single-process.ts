import type { ContinuousBackup } from "../../packages/backup/continuous.ts";
import { randomId } from "../../packages/log/disk/data-directory.ts";
import { type DiskSizes, DiskSpace } from "../../packages/log/disk/disk-space.ts";
import { Driver, type Logger } from "../../packages/log/runtime/driver.ts";
import { Lifetime, type Running } from "../../packages/log/runtime/lifetime.ts";
import { observeDisk } from "../../packages/log/runtime/metrics.ts";
import { FIRST_LOG_NAME } from "../../packages/log/state.ts";
import { Ticker } from "../../packages/log/ticker.ts";
import { timingAlone } from "../../packages/log/timing.ts";
import { until } from "../../packages/log/until.ts";
import { Metrics } from "../../packages/telemetry/metrics.ts";
import { answerFrom } from "../../packages/vlog/open.ts";
import { keptAdminToken } from "../gateway/auth/admin-token.ts";
import { openJwts } from "../gateway/auth/open-jwts.ts";
import type { Service } from "../gateway/contract/service.ts";
import { Scheduler } from "../gateway/fairness/event-loop-scheduler.ts";
import { type BackupOptions, startBackup } from "../gateway/log/backing-up.ts";
import type { LogService } from "../gateway/log/log-service.ts";
import type { GatewayLogs } from "../gateway/log/logs.ts";
import { type GatewaySettings, type GatewaySetup, IndexedLog } from "../gateway/routing/indexed-log.ts";
import { Router } from "../gateway/routing/router.ts";
import { Orderer } from "../orderer/core/orderer.ts";
import { DEFAULT_SETTINGS, type OrdererSettings } from "../orderer/core/settings.ts";
import { observeOrderer } from "../orderer/metrics.ts";
import { Storage } from "../storage/core/storage.ts";
import { openOnlyFiles, setEndApart } from "../storage/lmdb/open-files.ts";
import { observeStorage } from "../storage/metrics.ts";
import { DiskMetalog } from "./disk-metalog.ts";
import { MemoryBus } from "./memory-bus.ts";

const SILENT: Logger = { debug: () => {}, info: () => {}, warn: () => {}, error: () => {} };
const ONE_COPY: OrdererSettings = { ...DEFAULT_SETTINGS, policy: "replace", copies: 1 };

export interface SingleProcessOptions extends DiskSizes, GatewaySettings {
  data: string;
  logger?: Logger | undefined;
  metrics?: Metrics | undefined;
}

export interface SingleProcess extends Running {
  service: Service;
  adminToken: string;
}

/** Gateway, storage and orderer in this process, on one data directory. Resolves once it can serve. */
export function startSingleProcess(options: SingleProcessOptions): Promise<SingleProcess> {
  return Lifetime.begin(options.data, "embedded", async (life) => {
    life.directory.raiseFormat();
    const adminToken = options.adminToken ?? keptAdminToken(life.directory.path);
    const { logger = SILENT, metrics = new Metrics() } = options;
    const jwts = await openJwts(life, options.jwt, logger);
    const backup: { started?: ContinuousBackup | undefined } = {};
    const log = startRoles(life, { ...options, logger, metrics, backupStatus: () => backup.started?.status() });
    life.onHalt(() => log.halt());
    life.onClose(() => log.close(() => life.fault === undefined));
    await until(() => life.fault !== undefined || log.whyNotServing() === undefined);
    const logs = onlyLog(life, log);
    backup.started = await startBackup(life, logs, { ...options, logger, metrics });
    return { service: new Router(logs, adminToken, jwts), adminToken };
  });
}

function startRoles(
  life: Lifetime,
  options: SingleProcessOptions & BackupOptions & Pick<GatewaySetup, "backupStatus">,
): IndexedLog {
  const { logger, metrics } = options;
  const { path: directory, id } = life.directory;
  const space = new DiskSpace(directory, options);
  const disk = openOnlyFiles(life, space, logger);
  const metalog = new DiskMetalog(disk);
  const dependencies = {
    bus: new MemoryBus(),
    logger,
    metrics,
    metalog: () => metalog,
    ticker: new Ticker(true),
    fail: life.fail,
  };
  const driver = new Driver(dependencies, 0);
  const alone = { timing: timingAlone(), isAlone: true };
  const common = { ...alone, host: driver.host, metalog: driver.metalog, disk };
  life.onHalt(() => driver.stop());
  const roles = [
    driver.run(new Orderer({ ...common, settings: ONE_COPY, id: randomId(), name: "orderer", log: 0, cluster: id })),
    driver.run(new Storage({ ...common, id, name: "storage", sharesCommit: true })),
  ] as const;
  observeOrderer(metrics, [roles[0]]);
  observeStorage(metrics, [roles[1]]);
  observeDisk(metrics, space);
  const gateway = { dependencies, directory, space, name: "gateway", scheduler: new Scheduler(options.isFair) };
  const log = new IndexedLog({ ...options, ...alone, ...gateway, number: 0, logName: FIRST_LOG_NAME });
  life.onClose(() => {
    driver.stop();
    if (life.fault !== undefined || disk.space().roomBytes <= 0) return undefined;
    for (const role of roles) role.saveState();
    const position = Math.min(log.flushedPosition, ...roles.map(({ state }) => state.position));
    return Promise.race([setEndApart(disk, position), life.failed]);
  });
  return log;
}

function onlyLog(life: Lifetime, indexed: IndexedLog): GatewayLogs {
  return {
    mode: "embedded",
    cluster: indexed.vlog.describe().cluster,
    scheduler: indexed.service.log.scheduler,
    names: [FIRST_LOG_NAME],
    get first(): LogService {
      return indexed.service;
    },
    get: (number) => (number === 0 ? indexed.service : undefined),
    local: (number) => (number === 0 && indexed.vlog.isServing ? indexed.vlog : undefined),
    refresh: async () => {},
    askLedgers: async (question) => (indexed.vlog.isServing ? [answerFrom(indexed.ledger, question)] : []),
    whyNotReady: () => (life.isOver ? "the server is stopping" : indexed.whyNotServing()),
  };
}
