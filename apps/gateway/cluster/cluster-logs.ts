import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { randomId } from "../../../packages/log/adapters/data-directory.ts";
import { Driver, type Surroundings } from "../../../packages/log/driver.ts";
import { TICK_MS } from "../../../packages/log/ports.ts";
import { FIRST_LOG_NAME } from "../../../packages/log/state.ts";
import type { Timing } from "../../../packages/log/timing.ts";
import { LmdbIndexStore } from "../../../packages/vlog/lmdb-index-store.ts";
import { VirtualLogs } from "../../../packages/vlog/virtual-logs.ts";
import { LocalLog } from "../service/local-log.ts";
import type { LogService } from "../service/log-service.ts";
import type { Logs } from "../service/logs.ts";
import { OpenLog } from "../service/open-log.ts";
import { Relay } from "./relay.ts";
import { RemoteLog } from "./remote-log.ts";

export interface ClusterLogsOptions {
  surroundings: Surroundings;
  timing: Timing;
  directory: string;
  name: string;
  /** For each log that it indexes. */
  cacheBytes: number;
  /** The logs to index, by name. All if absent. */
  indexes?: readonly string[] | undefined;
}

interface Reached {
  service: LogService;
  startedMs: number;
  whyNotServing(): string | undefined;
  whyNotReady(): string | undefined;
  /** `isOrderly` lets what is in flight finish first. */
  stop(isOrderly: () => boolean): Promise<void>;
}

/** A cluster gateway's logs: it indexes some, forwards the others, and takes on new ones as they are added. */
export class ClusterLogs implements Logs {
  readonly mode = "cluster" as const;
  cluster: string = "";
  readonly names: string[] = [];
  private readonly options: ClusterLogsOptions;
  private readonly id: string = randomId();
  private readonly reached: Reached[] = [];
  private readonly timer: NodeJS.Timeout;
  private isClosed: boolean = false;

  constructor(options: ClusterLogsOptions) {
    this.options = options;
    this.add(FIRST_LOG_NAME);
    // While the first log cannot answer there is nothing to learn, and `whyNotReady` says why.
    this.timer = setInterval(() => void this.learn(false).catch(() => {}), options.timing.retryMs);
  }

  get first(): LogService {
    return this.reached[0]!.service;
  }

  async get(log: number): Promise<LogService | undefined> {
    if (log >= this.names.length) await this.refresh();
    const reached = this.reached[log];
    // A log that was only just added needs a moment for its leader and its first shard.
    const isStarting = (): boolean =>
      performance.now() - reached!.startedMs < this.options.timing.giveUpMs && !this.isClosed;
    while (log > 0 && reached?.whyNotServing() !== undefined && isStarting()) await sleep(TICK_MS);
    return reached?.service;
  }

  refresh(): Promise<void> {
    return this.learn(true);
  }

  whyNotReady(): string | undefined {
    if (this.isClosed) return "the server is stopping";
    for (const [log, reached] of this.reached.entries()) {
      const reason = reached.whyNotReady();
      if (reason !== undefined) return `log ${log}: ${reason}`;
    }
    return this.cluster === "" ? "the gateway is still learning which logs there are" : undefined;
  }

  async close(isOrderly: () => boolean): Promise<void> {
    this.isClosed = true;
    clearInterval(this.timer);
    await Promise.all(this.reached.map((reached) => reached.stop(isOrderly)));
  }

  private async learn(current: boolean): Promise<void> {
    const { cluster, names } = await this.first.describe(current);
    this.cluster = cluster;
    try {
      while (!this.isClosed && this.names.length < names.length) this.add(names[this.names.length]!);
    } catch (error) {
      this.options.surroundings.fail(error as Error);
    }
  }

  private add(name: string): void {
    const { surroundings, indexes } = this.options;
    const driver = new Driver(surroundings, this.names.length);
    this.reached.push((indexes?.includes(name) ?? true) ? this.index(driver, name) : this.forward(driver, name));
    this.names.push(name);
  }

  private index(driver: Driver, logName: string): Reached {
    const { surroundings, timing, directory, name, cacheBytes } = this.options;
    const { host, metalog } = driver;
    const { id } = this;
    const store = new LmdbIndexStore(join(directory, "index", `${this.names.length}.mdb`), (error) =>
      surroundings.fail(error),
    );
    const role = driver.run(new VirtualLogs({ host, metalog, store, timing, id, name, cacheBytes, isAlone: false }));
    const log = new OpenLog(logName, role);
    const service = new LocalLog(log);
    driver.run(new Relay({ host, timing, id, log: service, isServing: () => !this.isClosed && !role.whyNotServing() }));
    const stop = async (isOrderly: () => boolean): Promise<void> => {
      await log.finish(isOrderly);
      driver.stop();
      await store.close();
    };
    return {
      service,
      stop,
      startedMs: performance.now(),
      whyNotServing: () => role.whyNotServing(),
      whyNotReady: () => role.whyNotReady(),
    };
  }

  private forward(driver: Driver, logName: string): Reached {
    const service = driver.run(new RemoteLog(driver.host, this.options.timing, this.id, logName));
    const whyNotReady = (): string | undefined => service.whyNotReady();
    const stop = async (): Promise<void> => {
      service.close();
      driver.stop();
    };
    return { service, stop, startedMs: performance.now(), whyNotServing: whyNotReady, whyNotReady };
  }
}
