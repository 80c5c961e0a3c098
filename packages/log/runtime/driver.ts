import type { Metrics } from "../../telemetry/metrics.ts";
import { endSpan, startSpan } from "../../telemetry/spans.ts";
import {
  BUS_VERSION,
  decodeMessage,
  encodeMessage,
  foreignVersionOf,
  isBulk,
  isConstant,
  type Message,
} from "../messages.ts";
import {
  type Address,
  type Bus,
  EVERYONE,
  FOLLOWERS,
  type Host,
  type Level,
  type Metalog,
  type Role,
} from "../ports.ts";
import { Ticker } from "../ticker.ts";

const REMIND_MS = 10_000;

export type Logger = Record<Level, (fields: object, message: string) => void>;

/** What the roles of one process share. */
export interface DriverDependencies {
  bus: Bus;
  logger: Logger;
  metrics: Metrics;
  metalog(log: number): Metalog;
  /** By default each driver has its own, which never slows down. */
  ticker?: Ticker | undefined;
  /** Called on a fatal fault. It must stop the process. */
  fail(error: Error): void;
}

/** Runs one role of one log on the real clock and a real bus. Once it has stopped, nothing reaches the role. */
export class Driver {
  readonly host: Host;
  readonly metalog: Metalog;
  /** Whether a leader of this release has been heard. Only a leader sends to everyone. */
  hasHeardLeader: boolean = false;
  private readonly dependencies: DriverDependencies;
  private readonly log: number;
  private readonly ticker: Ticker;
  private readonly cleanups: (() => void)[] = [];
  private stopped: boolean = false;
  private remindAtMs: number = 0;

  constructor(dependencies: DriverDependencies, log: number) {
    const { bus, logger, metrics } = dependencies;
    const countEvent = metrics.counter({ name: "weftlog.events", description: "What roles log, at any level." });
    const metalog = dependencies.metalog(log);
    this.dependencies = dependencies;
    this.log = log;
    const ticker = (this.ticker = dependencies.ticker ?? new Ticker(false));
    this.host = {
      monotonicMs: () => performance.now(),
      wallMs: () => Date.now(),
      random: () => Math.random(),
      send: (to, message) => {
        if (this.stopped) return;
        if (!isHeartbeat(message)) ticker.sawWork();
        if (bus.hand && isConstant(message)) bus.hand(`${log}.${to}`, message);
        else bus.publish(`${log}.${to}`, encodeMessage(message), isBulk(message));
      },
      sendToEach: (addresses, message) => {
        if (this.stopped) return;
        const subjects = addresses.map((to) => `${log}.${to}`);
        if (bus.publishToEach && isBulk(message)) bus.publishToEach(subjects, encodeMessage(message));
        else for (const to of addresses) this.host.send(to, message);
      },
      soon: (task) => void Promise.resolve().then(this.guard(task)),
      later: (task) => {
        ticker.sawWork();
        setImmediate(this.guard(task));
      },
      note: (level, event, fields) => {
        countEvent(1, { level, event });
        logger[level]({ log, ...fields }, event);
      },
      span: (name, parents, startMs, attributes) => {
        for (const parent of parents) endSpan(startSpan(name, { parent, startMs, attributes }));
      },
      fail: (reason) => this.fail(new Error(reason)),
    };
    this.metalog = {
      append: (after, entry, done) => metalog.append(after, entry, this.guard(done)),
      read: (from, done) => metalog.read(from, this.guard(done)),
      follow: (listener) => metalog.follow?.(listener) ?? ((): void => {}),
      trim: (before) => metalog.trim(before),
      maxEntryBytes: () => metalog.maxEntryBytes?.(),
      trouble: () => metalog.trouble?.(),
    };
  }

  run<Running extends Role>(role: Running): Running {
    const receive = this.guard((address: Address, payload: Uint8Array | Message) => {
      const message = payload instanceof Uint8Array ? decodeMessage(payload) : payload;
      if (message === undefined) return this.hearForeign(address, foreignVersionOf(payload as Uint8Array));
      if (address === EVERYONE) this.hasHeardLeader = true;
      role.receive(message);
    });
    const { bus } = this.dependencies;
    for (const address of role.addresses) {
      this.cleanups.push(
        address === FOLLOWERS
          ? this.metalog.follow!((position, entry) => receive(address, { type: "entry", position, entry }))
          : bus.subscribe(`${this.log}.${address}`, (payload) => receive(address, payload)),
      );
    }
    this.cleanups.push(this.ticker.add(this.guard(() => role.tick())));
    return role;
  }

  stop(): void {
    this.stopped = true;
    for (const cleanup of this.cleanups.splice(0)) cleanup();
  }

  /** Handles a message of another release. A process that is joining the cluster stops, and a member only logs it. */
  private hearForeign(address: Address, version: number | undefined): void {
    if (version === undefined) return;
    if (address === EVERYONE && !this.hasHeardLeader) {
      this.host.fail(
        `the cluster runs a release with bus version ${version}, and this one has ${BUS_VERSION}. ` +
          "They cannot run side by side: stop every Weftlog process, then start them all from the newer release.",
      );
    } else if (performance.now() >= this.remindAtMs) {
      this.remindAtMs = performance.now() + REMIND_MS;
      this.host.note("error", "a process of another release is ignored", { busVersion: version, wanted: BUS_VERSION });
    }
  }

  private fail(error: Error): void {
    if (this.stopped) return;
    this.stop();
    this.dependencies.fail(error);
  }

  /** Wraps a call into the role. A role that throws may be half-way through a change, so it never runs again. */
  private guard<Arguments extends unknown[]>(task: (...values: Arguments) => void): (...values: Arguments) => void {
    return (...values) => {
      if (this.stopped) return;
      try {
        task(...values);
      } catch (error) {
        this.fail(error as Error);
      }
    };
  }
}

function isHeartbeat({ type }: Message): boolean {
  return type === "storage-heartbeat" || type === "orderer-heartbeat" || type === "gateway-heartbeat";
}
