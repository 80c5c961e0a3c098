/** What every process of a cluster needs in order to start, whatever its role. */
import type { Metrics } from "../../telemetry/metrics.ts";
import type { DiskSizes } from "../disk/disk-space.ts";
import { FORMAT } from "../entry.ts";
import { type Bus, EVERYONE, type Metalog } from "../ports.ts";
import type { Timing } from "../timing.ts";
import { Driver, type Logger, type DriverDependencies } from "./driver.ts";
import type { Lifetime } from "./lifetime.ts";
import { until } from "./running.ts";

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

/** A role that is refused here leaves its directory as it was, so the release that wrote it can still be started. */
export async function joinCluster(life: Lifetime, options: RoleOptions): Promise<DriverDependencies> {
  const network = life.keep(await options.connect(life.fail));
  const { logger, metrics } = options;
  const metalog = (log: number): Metalog => network.metalog(log);
  const dependencies = { bus: network.bus, metalog, logger, metrics, fail: life.fail };
  if (life.directory.format < FORMAT) await listenForLeader(dependencies, options.timing);
  if (life.fault !== undefined) throw life.fault;
  life.directory.raiseFormat();
  return dependencies;
}

/** The driver fails the process if the leader is of another release. */
async function listenForLeader(dependencies: DriverDependencies, { heartbeatMs }: Timing): Promise<void> {
  const driver = new Driver(dependencies, 0);
  const deadlineMs = performance.now() + 5 * heartbeatMs;
  driver.run({ addresses: [EVERYONE], receive: () => {}, tick: () => {} });
  await until(() => driver.hasHeardLeader || performance.now() > deadlineMs);
  driver.stop();
}
