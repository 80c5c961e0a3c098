import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { type DataDirectory, openDataDirectory, randomId } from "../../packages/log/adapters/data-directory.ts";
import { DiskMetalog } from "../../packages/log/adapters/disk-metalog.ts";
import { LogFiles } from "../../packages/log/adapters/log-files.ts";
import { MemoryBus } from "../../packages/log/adapters/memory-bus.ts";
import { Driver, type Logger, type Surroundings } from "../../packages/log/driver.ts";
import { FIRST_LOG_NAME } from "../../packages/log/state.ts";
import { timingFor } from "../../packages/log/timing.ts";
import { LmdbIndexStore } from "../../packages/vlog/lmdb-index-store.ts";
import { VirtualLogs } from "../../packages/vlog/virtual-logs.ts";
import { keptAdminToken } from "../gateway/admin-token.ts";
import type { Service } from "../gateway/service.ts";
import { LocalLog } from "../gateway/service/local-log.ts";
import type { Logs } from "../gateway/service/logs.ts";
import { OpenLog } from "../gateway/service/open-log.ts";
import { Router } from "../gateway/service/router.ts";
import { Orderer } from "../orderer/core/orderer.ts";
import { Storage } from "../storage/core/storage.ts";

const DEFAULT_CACHE_BYTES = 64 * 1024 * 1024;
const POLL_MS = 2;
const SILENT: Logger = { debug: () => {}, info: () => {}, warn: () => {}, error: () => {} };

export interface SingleProcessOptions {
  data: string;
  adminToken?: string | undefined;
  logger?: Logger | undefined;
  cacheBytes?: number | undefined;
}

export interface SingleProcess {
  service: Service;
  adminToken: string;
  /** Resolves on a fault that the server must not outlive, such as a failed sync. It serves nothing afterwards. */
  failed: Promise<Error>;
  /** Lets appends in flight finish, writes the index out, and unlocks the directory. */
  close(): Promise<void>;
}

/** Gateway, storage and orderer in this process, on one data directory. Resolves once it can serve. */
export async function startSingleProcess(options: SingleProcessOptions): Promise<SingleProcess> {
  const assembly = new Assembly(openDataDirectory(options.data, "embedded"));
  try {
    return await assembly.start(options);
  } catch (error) {
    await assembly.close();
    throw error;
  }
}

class Assembly {
  private readonly directory: DataDirectory;
  private readonly ordererId: string = randomId();
  private driver: Driver | undefined;
  private readonly stores: { close(): Promise<void> }[] = [];
  private log: OpenLog | undefined;
  private fault: Error | undefined;
  private onFault: (error: Error) => void = () => {};
  private closing: Promise<void> | undefined;

  constructor(directory: DataDirectory) {
    this.directory = directory;
  }

  async start(options: SingleProcessOptions): Promise<SingleProcess> {
    const adminToken = options.adminToken ?? keptAdminToken(this.directory.path);
    const failed = new Promise<Error>((resolve) => (this.onFault = resolve));
    const role = this.startRoles(options);
    const log = (this.log = new OpenLog(FIRST_LOG_NAME, role));
    await this.until(() => role.whyNotReady() === undefined && role.state.leader?.id === this.ordererId);
    if (this.fault !== undefined) throw this.fault;
    const first = new LocalLog(log);
    const logs: Logs = {
      mode: "embedded",
      cluster: role.state.cluster,
      names: [FIRST_LOG_NAME],
      first,
      get: async (number) => (number === 0 ? first : undefined),
      whyNotReady: () => (this.fault || this.closing ? "the server is stopping" : undefined),
    };
    return { service: new Router(logs, adminToken), adminToken, failed, close: () => this.close() };
  }

  close(): Promise<void> {
    return (this.closing ??= this.stop());
  }

  private startRoles({ logger = SILENT, cacheBytes = DEFAULT_CACHE_BYTES }: SingleProcessOptions): VirtualLogs {
    const { path, id } = this.directory;
    const fail = (error: Error): void => this.fail(error);
    const files = this.keep(new LogFiles(join(path, "log"), fail));
    const store = this.keep(new LmdbIndexStore(join(path, "index", "0.mdb"), fail));
    const disk = files.disk(0);
    const metalog = new DiskMetalog(disk);
    const surroundings: Surroundings = { bus: new MemoryBus(), logger, metalog: () => metalog, fail };
    const driver = (this.driver = new Driver(surroundings, 0));
    const common = { host: driver.host, metalog: driver.metalog, timing: timingFor() };
    driver.run(new Orderer({ ...common, disk, id: this.ordererId, name: "orderer", log: 0, cluster: id }));
    driver.run(new Storage({ ...common, disk, id, name: "storage", sharesCommit: true }));
    return driver.run(
      new VirtualLogs({ ...common, store, id: randomId(), name: "gateway", cacheBytes, isAlone: true }),
    );
  }

  private keep<Store extends { close(): Promise<void> }>(store: Store): Store {
    this.stores.push(store);
    return store;
  }

  private fail(error: Error): void {
    this.fault ??= error;
    this.halt();
    this.onFault(error);
  }

  private halt(): void {
    this.driver?.stop();
    this.log?.close();
  }

  private async stop(): Promise<void> {
    const { log } = this;
    if (log !== undefined) {
      log.refuse();
      await this.until(() => log.role.isIdle);
      await this.until(() => !log.role.flush());
    }
    this.halt();
    await Promise.all(this.stores.map((store) => store.close()));
    this.directory.unlock();
  }

  private async until(holds: () => boolean): Promise<void> {
    while (this.fault === undefined && !holds()) await sleep(POLL_MS);
  }
}
