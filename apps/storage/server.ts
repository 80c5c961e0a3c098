/** One role of a cluster in this process. Each starts at once, and serves when the rest of the cluster lets it. */
import { randomId } from "../../packages/log/disk/data-directory.ts";
import { type DiskSizes, DiskSpace } from "../../packages/log/disk/disk-space.ts";
import type { LogFiles } from "./lmdb/segment-files.ts";
import { Driver, type Logger, type Surroundings } from "../../packages/log/runtime/driver.ts";
import { FORMAT } from "../../packages/log/entry.ts";
import { type Bus, type Disk, EVERYONE, type Metalog } from "../../packages/log/ports.ts";
import { RolePerLog, until } from "../../packages/log/runtime/running.ts";
import type { Timing } from "../../packages/log/timing.ts";
import type { Metrics } from "../../packages/telemetry/metrics.ts";
import { Orderer } from "../orderer/core/orderer.ts";
import type { OrdererSettings } from "../orderer/core/settings.ts";
import { Storage } from "./core/storage.ts";
import { Lifetime, type Running } from "../../packages/log/runtime/lifetime.ts";
import { openFiles } from "./lmdb/open-files.ts";
import { observeDisk, observeOrderer, observeStorage } from "./metrics.ts";

/** How a process reaches the others. */
export interface Network {
  bus: Bus;
  metalog(log: number): Metalog;
  close(): Promise<void>;
}

export interface RoleOptions extends DiskSizes {
  data: string;
  /** What status and logs call this process. */
  name: string;
  logger: Logger;
  metrics: Metrics;
  timing: Timing;

  /** Called once the directory is locked. `fail` stops the process. */
  connect: (fail: (error: Error) => void) => Promise<Network>;
}

export interface StorageServerOptions extends RoleOptions {
  zone?: string | undefined;
  repairBytesPerSecond?: number | undefined;
}

export function startStorage(options: StorageServerOptions): Promise<Running> {
  const { name, zone, timing, repairBytesPerSecond } = options;
  return Lifetime.begin(options.data, "storage", async (life) => {
    const { id } = life.directory;
    const diskOf = disks(life, options);
    const seats = (): number =>
      running.roles.flatMap(({ state }) => state.activeShards()).filter(({ servers }) => servers.includes(id)).length;
    const common = { id, name, zone, timing, repairBytesPerSecond, seats, sharesCommit: false };
    const running: RolePerLog<Storage> = new RolePerLog(await surround(life, options), ({ host, metalog }, log) => {
      return new Storage({ ...common, host, metalog, disk: diskOf(log) });
    });
    observeStorage(options.metrics, running.roles);
    life.onHalt(() => running.stop());
    return {};
  });
}

export function startOrderer(options: RoleOptions & { settings: OrdererSettings }): Promise<Running> {
  const { name, timing, settings } = options;
  return Lifetime.begin(options.data, "orderer", async (life) => {
    const diskOf = disks(life, options);
    const common = { id: randomId(), name, timing, settings, isAlone: false };
    const running = new RolePerLog<Orderer>(await surround(life, options), ({ host, metalog }, log, first) => {
      return new Orderer({
        ...common,
        host,
        metalog,
        disk: diskOf(log),
        log,
        cluster: first?.state.cluster ?? randomId(),
      });
    });
    observeOrderer(options.metrics, running.roles);
    life.onHalt(() => running.stop());
    life.onClose(() => {
      const deadlineMs = performance.now() + 2 * timing.detectMs;
      const isRelieved = (): boolean => !running.roles.map((role) => role.retire()).includes(true);
      return until(() => life.fault !== undefined || isRelieved() || performance.now() > deadlineMs);
    });
    return {};
  });
}

/** Opens each log's files when its role starts, and closes them after all that was started later has stopped. */
function disks(life: Lifetime, options: RoleOptions): (log: number) => Disk {
  const space = new DiskSpace(life.directory.path, options);
  observeDisk(options.metrics, space);
  const opened: LogFiles[] = [];
  life.onClose(() => Promise.all(opened.map((files) => files.close())));
  return (log) => (opened[log] = openFiles(life, log, space, options.logger));
}

/** A role that is refused here leaves its directory as it was, so the release that wrote it can still be started. */
export async function surround(life: Lifetime, options: RoleOptions): Promise<Surroundings> {
  const network = life.keep(await options.connect(life.fail));
  const { logger, metrics } = options;
  const metalog = (log: number): Metalog => network.metalog(log);
  const surroundings = { bus: network.bus, metalog, logger, metrics, fail: life.fail };
  if (life.directory.format < FORMAT) await listenForLeader(surroundings, options.timing);
  if (life.fault !== undefined) throw life.fault;
  life.directory.raiseFormat();
  return surroundings;
}

/** The driver fails the process if the leader is of another release. */
async function listenForLeader(surroundings: Surroundings, { heartbeatMs }: Timing): Promise<void> {
  const driver = new Driver(surroundings, 0);
  const deadlineMs = performance.now() + 5 * heartbeatMs;
  driver.run({ addresses: [EVERYONE], receive: () => {}, tick: () => {} });
  await until(() => driver.hasHeardLeader || performance.now() > deadlineMs);
  driver.stop();
}
