/** What every process of a cluster needs in order to start, whatever its role. */
import type { Metrics } from "../../telemetry/metrics.ts";
import type { DiskSizes } from "../disk/disk-space.ts";
import { FORMAT } from "../entry.ts";
import { type Bus, EVERYONE, type Metalog } from "../ports.ts";
import type { Timing } from "../timing.ts";
import { until } from "../until.ts";
import { Driver, type Logger, type DriverDependencies } from "./driver.ts";
import type { Lifetime } from "./lifetime.ts";

/** How a process reaches the others. */
export interface Network {
  bus: Bus;
  metalog: (log: number) => Metalog;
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

/** Connects, and only then raises the directory's format, so the older release still starts if this one fails. */
export async function joinCluster(life: Lifetime, options: RoleOptions): Promise<DriverDependencies> {
  const { bus, metalog } = life.keep(await options.connect(life.fail));
  const dependencies = { bus, metalog, logger: options.logger, metrics: options.metrics, fail: life.fail };
  if (life.directory.format < FORMAT) await listenForLeader(dependencies, options.timing);
  if (life.fault !== undefined) throw life.fault;
  life.directory.raiseFormat();
  return dependencies;
}

/** Waits briefly for a leader's broadcast. The driver stops the process if that is from another release. */
async function listenForLeader(dependencies: DriverDependencies, { heartbeatMs }: Timing): Promise<void> {
  const driver = new Driver(dependencies, 0);
  driver.run({ addresses: [EVERYONE], receive: () => {}, tick: () => {} });
  await until(() => driver.hasHeardLeader, 5 * heartbeatMs);
  driver.stop();
}
