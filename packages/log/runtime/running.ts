import type { Role } from "../ports.ts";
import type { LogState } from "../state.ts";
import { Ticker } from "../ticker.ts";
import { Driver, type DriverDependencies } from "./driver.ts";

/** Runs one role for each log of the cluster, and starts another whenever the first log names one more. */
export class RolePerLog<LogRole extends Role & { state: LogState }> {
  readonly roles: LogRole[] = [];
  private readonly drivers: Driver[] = [];
  private readonly stopWatching: () => void;

  constructor(
    dependencies: DriverDependencies,
    make: (driver: Driver, log: number, first: LogRole | undefined) => LogRole,
  ) {
    const ticker = new Ticker(false);
    const add = (): void => {
      const log = this.roles.length;
      const driver = new Driver({ ...dependencies, ticker }, log);
      this.drivers.push(driver);
      this.roles.push(driver.run(make(driver, log, this.roles[0])));
    };
    add();
    this.stopWatching = ticker.add(() => {
      if (this.roles.length < this.roles[0]!.state.logs.length) this.drivers[0]!.host.soon(add);
    });
  }

  stop(): void {
    this.stopWatching();
    for (const driver of this.drivers) driver.stop();
  }
}

/** Resolves once no microtask is left, and before any I/O. That is when a microtask's `nextTick` runs. */
export async function microtasksDone(): Promise<void> {
  await Promise.resolve();
  await new Promise((resolve) => process.nextTick(resolve));
}

/** Runs a task at the time of `microtasksDone`, with fewer promises. */
export function afterMicrotasks(task: () => void): void {
  void Promise.resolve().then(() => process.nextTick(task));
}
