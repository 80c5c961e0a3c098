import { setTimeout as sleep } from "node:timers/promises";
import { randomId } from "../../../packages/log/disk/data-directory.ts";
import { TICK_MS } from "../../../packages/log/ports.ts";
import { Driver } from "../../../packages/log/runtime/driver.ts";
import { FIRST_LOG_NAME } from "../../../packages/log/state.ts";
import type { MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import type { LedgerQuestion, VirtualLogs } from "../../../packages/vlog/contract.ts";
import { answerFrom, InterferenceLedger } from "../../../packages/vlog/open.ts";
import type { Scheduler } from "../fairness/event-loop-scheduler.ts";
import type { LogService } from "../log/log-service.ts";
import type { GatewayLogs } from "../log/logs.ts";
import { copyServiceTokens, logsWithOtherCopy } from "../log/service-token-copies.ts";
import { type GatewaySetup, IndexedLog } from "../routing/indexed-log.ts";
import { LocalLog } from "../routing/local-log.ts";
import { Poll } from "./poll.ts";
import { Relay } from "./relay.ts";
import { RemoteLog } from "./remote-log.ts";
import { LINGER_MS, TenantMover } from "./tenant-mover.ts";

export interface ClusterLogsOptions extends GatewaySetup {
  /** The logs to index, by name. All if absent. */
  indexes?: readonly string[] | undefined;
}

interface ClusterLog {
  service(): LogService;
  startedMs: number;
  whyNotServing(): string | undefined;
  whyNotReady(): string | undefined;
  /** `isOrderly` lets what is in flight finish first. */
  stop(isOrderly: () => boolean): Promise<void>;
}

/** A cluster gateway's logs: it indexes some, forwards the others, and takes on new ones as they are added. */
export class ClusterLogs implements GatewayLogs {
  readonly mode = "cluster" as const;
  cluster: string = "";
  readonly names: string[] = [];
  private readonly options: ClusterLogsOptions;
  private readonly id: string = randomId();
  private readonly logs: ClusterLog[] = [];
  private readonly ledger: InterferenceLedger;
  private readonly pollDriver: Driver;
  private readonly poll: Poll<LedgerQuestion>;
  private readonly timer: NodeJS.Timeout;
  private readonly closing: AbortController = new AbortController();
  private readonly mover: TenantMover;
  private isCopying: boolean = false;

  constructor(options: ClusterLogsOptions) {
    this.options = options;
    const { host } = (this.pollDriver = new Driver(options.dependencies, 0));
    this.ledger = new InterferenceLedger({ host, nameOf: (tenant) => this.nameOf(tenant) });
    const answer = (question: LedgerQuestion): unknown => answerFrom(this.ledger, question);
    this.poll = this.pollDriver.run(new Poll({ host, timing: options.timing, id: this.id, answer }));
    const lingerMs = Math.min(LINGER_MS, (options.eraseWithinMs ?? Infinity) / 24);
    this.mover = new TenantMover({
      logs: this,
      logger: options.dependencies.logger,
      lingerMs,
      signal: this.closing.signal,
    });
    this.add(FIRST_LOG_NAME);
    // While the first log cannot answer there is nothing to learn, and `whyNotReady` says why.
    this.timer = setInterval(() => void this.keepUp().catch(() => {}), options.timing.retryMs);
  }

  get scheduler(): Scheduler {
    return this.options.scheduler;
  }

  get first(): LogService {
    return this.logs[0]!.service();
  }

  get(log: number): MaybePromise<LogService | undefined> {
    const entry = this.logs[log];
    return entry && (log === 0 || !entry.whyNotServing()) ? entry.service() : this.awaitLog(log);
  }

  local(log: number): VirtualLogs | undefined {
    const service = this.logs[log]?.service();
    return service instanceof LocalLog && service.log.vlog.isServing ? service.log.vlog : undefined;
  }

  async refresh(): Promise<void> {
    await this.learn(true);
  }

  askLedgers(question: LedgerQuestion): Promise<unknown[]> {
    return this.poll.ask(question);
  }

  whyNotReady(): string | undefined {
    if (this.isClosed) return "the server is stopping";
    const cutOff = this.options.dependencies.bus.trouble?.();
    if (cutOff !== undefined) return cutOff;
    for (const [log, entry] of this.logs.entries()) {
      const reason = entry.whyNotReady();
      if (reason !== undefined) return `log ${log}: ${reason}`;
    }
    return this.cluster === "" ? "the gateway is still learning which logs there are" : undefined;
  }

  async close(isOrderly: () => boolean): Promise<void> {
    this.closing.abort();
    clearInterval(this.timer);
    this.pollDriver.stop();
    this.poll.close();
    await Promise.all(this.logs.map((entry) => entry.stop(isOrderly)));
  }

  private get isClosed(): boolean {
    return this.closing.signal.aborted;
  }

  /** A log that was only just added needs a moment to get a leader and its first shard. */
  private async awaitLog(log: number): Promise<LogService | undefined> {
    if (log >= this.names.length) await this.refresh();
    const entry = this.logs[log];
    if (entry === undefined) return undefined;
    const deadlineMs = entry.startedMs + this.options.timing.giveUpMs;
    while (entry.whyNotServing() && performance.now() < deadlineMs && !this.isClosed) await sleep(TICK_MS);
    return entry.service();
  }

  private nameOf(tenant: number): string | undefined {
    return this.names.map((_, log) => this.local(log)?.tenant(tenant)?.name).find((name) => name !== undefined);
  }

  /** Takes on moves and new logs, and repairs the logs' copies of the service tokens. */
  private async keepUp(): Promise<void> {
    this.mover.tick();
    const serviceTokensAt = await this.learn(false);
    if (this.isCopying) return;
    this.isCopying = true;
    await copyServiceTokens(this, logsWithOtherCopy(this, serviceTokensAt)).finally(() => (this.isCopying = false));
  }

  /** Returns the seq of the last change to the service tokens. */
  private async learn(current: boolean): Promise<number> {
    const { cluster, names, serviceTokensAt } = await this.first.admin("describe", current);
    this.cluster = cluster;
    try {
      while (!this.isClosed && this.names.length < names.length) this.add(names[this.names.length]!);
    } catch (error) {
      this.options.dependencies.fail(error as Error);
    }
    return serviceTokensAt;
  }

  private add(name: string): void {
    const { dependencies, indexes } = this.options;
    const driver = new Driver(dependencies, this.names.length);
    this.logs.push((indexes?.includes(name) ?? true) ? this.index(driver, name) : this.forward(driver, name));
    this.names.push(name);
  }

  private index(driver: Driver, logName: string): ClusterLog {
    const { options, ledger } = this;
    const indexed = new IndexedLog({ ...options, number: this.names.length, logName, isAlone: false, ledger });
    const isServing = (): boolean => !this.isClosed && !indexed.whyNotServing();
    driver.run(
      new Relay({ host: driver.host, timing: options.timing, id: this.id, log: () => indexed.service, isServing }),
    );
    return {
      service: () => indexed.service,
      startedMs: performance.now(),
      whyNotServing: () => indexed.whyNotServing(),
      whyNotReady: () => indexed.whyNotReady(),
      stop: (isOrderly) => indexed.close(isOrderly).finally(() => driver.stop()),
    };
  }

  private forward(driver: Driver, logName: string): ClusterLog {
    const service = driver.run(new RemoteLog(driver.host, this.options.timing, this.id, logName));
    const whyNotReady = (): string | undefined => service.whyNotReady();
    const stop = async (): Promise<void> => {
      service.close();
      driver.stop();
    };
    return { service: () => service, stop, startedMs: performance.now(), whyNotServing: whyNotReady, whyNotReady };
  }
}
