import { abortable } from "../../primitives/abort.ts";
import { BUNDLE_MESSAGES } from "../../wire/bundle.ts";
import { invalid, WeftlogError } from "../../wire/errors.ts";
import { checkTenantName } from "../../wire/names.ts";
import { ChangeNotifier } from "../internal/change-notifier.ts";
import { type Abortable, type AppendOptions, signalOf } from "../model/options.ts";
import { encodeAppend, type NewRecord, type RecordSource } from "../model/records.ts";
import { isObserved } from "../telemetry/instruments.ts";
import { Send } from "../telemetry/send.ts";
import { AppendDriver, type AppendSession, type DriverHooks } from "./append-driver.ts";
import type { OutboxMarks } from "./core/outbox.ts";
import type { Appended, Caller, Observer } from "./core/outgoing.ts";
import { appendTraced, observerOf } from "./observed-append.ts";

/** With this many drivers, adding one drops the driver of an idle tenant. */
const MAX_TENANTS = 10_000;
/** How many tenants' producers are remembered beyond those. They take a tenth of a driver's memory. */
const MAX_RESTING = 100_000;

/**
 * This is a class because V8 starts to allocate an object literal in the old generation once its objects survive
 * collections. There a dead caller keeps its promise alive, which costs a busy program an eighth of its throughput.
 * `QueuedFrame`, `Slot` and `Unanswered` are classes for the same reason.
 */
class PromiseCaller implements Caller {
  declare readonly records: number;
  declare readonly observer: Observer | undefined;
  declare readonly resolve: Caller["resolve"];
  declare readonly reject: Caller["reject"];

  constructor(records: number, observer: Observer | undefined, resolve: Caller["resolve"], reject: Caller["reject"]) {
    this.records = records;
    this.observer = observer;
    this.resolve = resolve;
    this.reject = reject;
  }
}

/** Passes each append to its tenant's driver, and limits the memory that unanswered appends hold. */
export class Appender {
  private readonly session: AppendSession;
  private readonly maxBytes: number;
  private readonly drivers: Map<string, AppendDriver> = new Map();
  private readonly resting: Map<string, OutboxMarks> = new Map();
  private readonly changes: ChangeNotifier = new ChangeNotifier();
  private waitingBytes: number = 0;
  /** The drivers to pump in the next microtask. Their frames then leave together. */
  private due: AppendDriver[] = [];
  private wasObserved: boolean | undefined;
  private readonly hooks: DriverHooks = {
    addWaitingBytes: (changeBytes) => void (this.waitingBytes += changeBytes),
    schedule: (driver) => this.schedule(driver),
    drained: () => this.changes.notify(),
  };

  constructor(session: AppendSession, maxBytes: number) {
    this.session = session;
    this.maxBytes = maxBytes;
  }

  append<Data>(
    source: RecordSource<Data>,
    records: NewRecord | readonly NewRecord[],
    options: AppendOptions | undefined,
  ): Promise<Appended> {
    const start = (resolve: (result: Appended) => void, reject: (error: unknown) => void): void => {
      this.session.checkOpen();
      const append = encodeAppend(source, records, options);
      // The server can start on these frames while the program makes more.
      if (this.due.length >= BUNDLE_MESSAGES) this.pumpDue();
      const driver = this.drivers.get(source.tenant) ?? this.addDriver(source.tenant);
      if (!this.holdsUnder(1 / 2, driver)) throw this.full(source.tenant);
      const count = append.records.length;
      const observer = this.isObserved ? (Send.rejoin(source, count) ?? observerOf(source, append.records)) : undefined;
      const caller = new PromiseCaller(count, observer, resolve, reject);
      try {
        if (observer?.marksRecords) appendTraced(driver, append, caller, observer.trace!);
        else driver.append(append, caller);
      } catch (error) {
        observer?.failed(error);
        throw error;
      }
    };
    const signal = options?.signal;
    if (signal === undefined) return new Promise(start);
    return signal instanceof AbortSignal
      ? abortable(signal, start)
      : Promise.reject(invalid("signal", "must be an AbortSignal"));
  }

  async room(tenant: string, options: Abortable): Promise<void> {
    return this.changes.until(() => this.holdsUnder(1 / 4, this.drivers.get(tenant)), signalOf(options));
  }

  /** Resolves once every append has its answer. */
  async finish(): Promise<void> {
    await this.changes.until(() => this.waitingBytes === 0);
    for (const tenant of this.drivers.keys()) this.rest(tenant);
  }

  /** Drops the tenant's driver, unless it has appends under way. Gives whether it did. */
  rest(tenant: string): boolean {
    const driver = this.drivers.get(tenant);
    if (driver === undefined || driver.waitingBytes > 0) return false;
    driver.stop();
    this.drivers.delete(tenant);
    if (this.resting.size >= MAX_RESTING) this.resting.clear();
    this.resting.set(tenant, driver.outbox.marks());
    return true;
  }

  /** After `finish`: what lets another client go on under this one's producers. */
  marksOf(tenant: string): OutboxMarks {
    return this.resting.get(tenant) ?? [];
  }

  /** Takes over the producers of a client that has finished. Call it before the tenant's first append. */
  resume(tenant: string, marks: OutboxMarks): void {
    this.resting.set(tenant, marks);
  }

  forgetPlacement(tenant: string, book?: string): void {
    this.drivers.get(tenant)?.outbox.forgetPlacement(book);
  }

  /** Whether telemetry is on. It is checked once a tick, since the check costs a tenth of an append. */
  private get isObserved(): boolean {
    if (this.due.length === 0) this.wasObserved = undefined;
    return (this.wasObserved ??= isObserved());
  }

  private schedule(driver: AppendDriver): void {
    if (this.due.push(driver) === 1) void Promise.resolve().then(() => this.pumpDue());
  }

  private pumpDue(): void {
    const { due } = this;
    this.due = [];
    this.wasObserved = undefined;
    for (const driver of due) driver.pump();
    this.changes.notify();
  }

  /** Whether a tenant holds less than `part` of what the others leave free. So a slow tenant cannot block the rest. */
  private holdsUnder(part: number, driver: AppendDriver | undefined): boolean {
    const own = driver?.waitingBytes ?? 0;
    return own < part * (this.maxBytes - (this.waitingBytes - own));
  }

  private full(tenant: string): WeftlogError {
    const message =
      `too many appends are waiting to add one for tenant ${JSON.stringify(tenant)}: a client holds ${this.maxBytes} ` +
      "bytes of them (maxWaitingBytes), and one tenant half of what the others leave; await earlier appends, or room()";
    return new WeftlogError("quota_exceeded", message, { field: "maxWaitingBytes", limit: this.maxBytes });
  }

  private addDriver(tenant: string): AppendDriver {
    checkTenantName(tenant);
    if (this.drivers.size >= MAX_TENANTS) this.dropOneIdle();
    const driver = new AppendDriver(this.session, tenant, this.hooks);
    driver.outbox.resume(this.resting.get(tenant) ?? []);
    this.resting.delete(tenant);
    this.drivers.set(tenant, driver);
    return driver;
  }

  private dropOneIdle(): void {
    for (const tenant of this.drivers.keys()) if (this.rest(tenant)) return;
  }
}
