import { existsSync } from "node:fs";
import { join } from "node:path";
import { randomId } from "../../../packages/log/disk/data-directory.ts";
import type { DiskSpace } from "../../../packages/log/disk/disk-space.ts";
import { removeLmdb } from "../../../packages/log/disk/lmdb.ts";
import { Driver, type DriverDependencies } from "../../../packages/log/runtime/driver.ts";
import type { Timing } from "../../../packages/log/timing.ts";
import type { Metrics } from "../../../packages/telemetry/metrics.ts";
import type { VirtualLogs } from "../../../packages/vlog/contract.ts";
import {
  DEFAULT_CACHE_BYTES,
  erasurePolicy,
  faultOfIndex,
  type InterferenceLedger,
  LmdbIndexStore,
  openVirtualLogs,
  reportCharges,
  type RunningLog,
} from "../../../packages/vlog/open.ts";
import type { BackupStatus } from "../../../packages/wire/status.ts";
import type { JwtSettings } from "../auth/jwts.ts";
import { AuxStore, DEFAULT_AUX_BYTES } from "../auxiliary/store.ts";
import type { Scheduler } from "../fairness/event-loop-scheduler.ts";
import { Accounts } from "../quota/accounts.ts";
import { hasAux, isVoid } from "../records/auxiliary.ts";
import { LocalLog } from "./local-log.ts";

const DAMAGED = "the index is damaged, so it is rebuilt";
const REOPENING = "the gateway is rebuilding its index";
const SWEEP_MS = 2000;

/** What an operator may set for a gateway, in a cluster or in a single process. */
export interface GatewaySettings {
  /** By default the one that is kept in the data directory. */
  adminToken?: string | undefined;
  /** With none, it takes no JWTs. */
  jwt?: JwtSettings | undefined;
  /** The gateway that is the janitor applies its own settings of these two. */
  auditRetentionMs?: number | undefined;
  eraseWithinMs?: number | undefined;
  /** A folder, or `s3://BUCKET/PREFIX`. */
  backupTo?: string | undefined;
  /** These two hold for each log that it indexes. */
  cacheBytes?: number | undefined;
  auxBytes?: number | undefined;
  isFair?: boolean | undefined;
}

/** What all the logs of one gateway share. */
export interface GatewaySetup extends GatewaySettings {
  dependencies: DriverDependencies;
  timing: Timing;
  directory: string;
  space: DiskSpace;
  /** The gateway's name. */
  name: string;
  scheduler: Scheduler;
  backupStatus: () => BackupStatus | undefined;
}

export interface IndexedLogOptions extends GatewaySetup {
  number: number;
  logName: string;
  isAlone: boolean;
  /** For a gateway of several logs, which share one. */
  ledger?: InterferenceLedger | undefined;
}

interface IndexRun {
  driver: Driver;
  store: LmdbIndexStore;
  running: RunningLog;
  service: LocalLog;
}

/**
 * Starts and stops one log that this gateway indexes, with its index file and auxiliary values. If the index turns out
 * damaged, or too far behind to go on, it starts the log again on an empty index, as a restart of the process would.
 */
export class IndexedLog {
  private readonly options: IndexedLogOptions;
  private readonly path: string;
  private run: IndexRun;
  private auxStore: AuxStore | undefined;
  private readonly sweeper: NodeJS.Timeout;
  /** The tenants whose auxiliary values may have become void since the last sweep. */
  private readonly changed: Set<number> = new Set();
  /** At the last sweep, the seq of the latest command that could void every tenant's values. */
  private sweptAt: number | undefined;
  private reopening: Promise<void> | undefined;
  private isClosed: boolean = false;

  constructor(options: IndexedLogOptions) {
    this.options = options;
    this.path = join(options.directory, "index", `${options.number}.mdb`);
    const fault = existsSync(this.path) ? faultOfIndex(this.path) : undefined;
    if (fault !== undefined) {
      options.dependencies.logger.error({ log: options.number, path: this.path, fault }, DAMAGED);
      removeLmdb(this.path);
    }
    this.run = this.start();
    this.observe(options.dependencies.metrics);
    this.sweeper = setInterval(() => this.sweepAux(), SWEEP_MS).unref();
  }

  /** These two are of the present run, so ask again for each request. */
  get vlog(): VirtualLogs {
    return this.run.running.vlog;
  }

  get service(): LocalLog {
    return this.run.service;
  }

  whyNotServing(): string | undefined {
    return this.reopening === undefined ? this.vlog.whyNotServing() : REOPENING;
  }

  whyNotReady(): string | undefined {
    return this.reopening === undefined ? this.vlog.whyNotReady() : REOPENING;
  }

  /** Stops at once, failing what waits. */
  halt(): void {
    this.isClosed = true;
    clearInterval(this.sweeper);
    this.run.driver.stop();
    closeRun(this.run);
  }

  /** Lets what is in flight finish first, for as long as `isOrderly`. */
  async close(isOrderly: () => boolean): Promise<void> {
    this.isClosed = true;
    clearInterval(this.sweeper);
    if (this.reopening !== undefined) return this.reopening.then(() => this.auxStore?.close());
    const { running } = this.run;
    await running.drain(isOrderly);
    closeRun(this.run);
    await running.flush(isOrderly);
    if (isOrderly()) running.role.leave();
    this.halt();
    await Promise.all([this.run.store.close(), this.auxStore?.close()]);
  }

  /** The metalog position from which the index would replay, if the process started now. */
  get flushedPosition(): number {
    return this.run.running.role.index.flushedPosition;
  }

  /** Of a gateway that has only this log. */
  get ledger(): InterferenceLedger {
    return this.run.running.role.meter.ledger;
  }

  private observe(metrics: Metrics): void {
    const gauge = (name: string, description: string, read: () => number): void =>
      metrics.observe("gauge", { name, description }, (report) => report(read(), { log: this.options.logName }));
    gauge("weftlog.gateway.ready", "1 while appends can get through.", () => Number(!this.whyNotReady()));
    gauge("weftlog.index.position", "The last seq that the index has folded.", () => this.vlog.position);
    gauge("weftlog.index.lag", "Seqs that are ordered and not yet folded.", () =>
      Math.max(0, this.vlog.describe().orderedSeq - this.vlog.position),
    );
    const description = "The time, since 1970, up to which all that was deleted (or only trimmed) has left every file.";
    metrics.observe("gauge", { name: "weftlog.erasure.complete_until", unit: "s", description }, (report) => {
      if (!this.vlog.isServing) return;
      const { deletedSince = Date.now(), trimmedSince = Date.now() } = this.vlog.unerased();
      report(deletedSince / 1000, { log: this.options.logName, of: "deleted" });
      report(trimmedSince / 1000, { log: this.options.logName, of: "trimmed" });
    });
  }

  /** Opened on first use, since only then is the cluster known. */
  private aux(): AuxStore {
    const { directory, number, space, dependencies, auxBytes = DEFAULT_AUX_BYTES } = this.options;
    return (this.auxStore ??= new AuxStore({
      folder: join(directory, "auxiliary", String(number)),
      cluster: this.vlog.describe().cluster,
      bytes: auxBytes,
      hasFreeSpace: () => space.measure().roomBytes > 0,
      isVoid: (tenant, oldest) => this.reopening !== undefined || isVoid(this.vlog, tenant, oldest),
      warn: (err) => dependencies.logger.warn({ log: number, err }, "some auxiliary data is lost, which costs speed"),
    }));
  }

  private sweepAux(): void {
    if (!this.vlog.isServing) return;
    const { auxClearedAt = 0, erasureAskedAt } = this.vlog.logSettings();
    const voidedAt = Math.max(auxClearedAt, erasureAskedAt);
    void this.aux().sweep(voidedAt === this.sweptAt ? [...this.changed] : undefined);
    this.sweptAt = voidedAt;
    this.changed.clear();
  }

  private start(): IndexRun {
    this.sweptAt = undefined;
    const { dependencies, number, logName, timing, space, scheduler, cacheBytes = DEFAULT_CACHE_BYTES } = this.options;
    const driver = new Driver(dependencies, number);
    const { host, metalog } = driver;
    const reopen = (wipe: boolean): void => this.reopen(wipe);
    const damaged = (): void => {
      if (this.reopening === undefined) host.note("error", DAMAGED, { path: this.path });
      reopen(true);
    };
    const fail = (error: Error): void => void (this.reopening ?? dependencies.fail(error));
    const store = new LmdbIndexStore(this.path, { fail, damaged }, space);
    const running = openVirtualLogs({
      ...this.options,
      host,
      metalog,
      store,
      id: randomId(),
      cacheBytes,
      erasure: erasurePolicy(this.options.eraseWithinMs, this.options.backupTo !== undefined),
      reopen,
      hasFreeSpace: () => space.measure().roomBytes > 0,
      hasAux: (tenant, name) => hasAux(this.aux(), tenant, name),
      changed: (tenant) => {
        if (this.sweptAt !== undefined) this.changed.add(tenant);
      },
      erase: (done) => void this.aux().sweep().then(done),
    });
    const { role, vlog } = running;
    const accounts = driver.run(new Accounts(host, timing, randomId(), vlog));
    reportCharges(role.meter.ledger, dependencies.metrics);
    driver.run(role);
    const log = { name: logName, vlog, scheduler, accounts, aux: () => this.aux() };
    return { driver, store, running, service: new LocalLog(log, dependencies.metrics) };
  }

  private reopen(wipe: boolean): void {
    if (this.reopening !== undefined || this.isClosed) return;
    const { driver, store } = this.run;
    driver.stop();
    // Deferred, since the role calls this and may be half-way through a change.
    this.reopening = Promise.resolve()
      .then(async () => {
        closeRun(this.run, REOPENING);
        await store.close();
        if (wipe) removeLmdb(this.path);
        if (this.isClosed) return;
        this.run = this.start();
        this.reopening = undefined;
      })
      .catch((error: unknown) => this.options.dependencies.fail(error as Error));
  }
}

function closeRun({ running, service }: IndexRun, reason?: string): void {
  service.log.accounts.fail(running.close(reason));
}
