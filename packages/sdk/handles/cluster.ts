/** The admin's handles on a cluster's shards, logs and servers. */
import type { FinalizeOptions, ShardSettings } from "../../wire/calls.ts";
import type { LogStatus, ServerStatus, ShardStatus } from "../../wire/status.ts";
import { checkFields } from "../internal/checks.ts";
import { type Abortable, signalOf } from "../model/options.ts";
import type { Session } from "../session/session.ts";

export interface OfLog extends Abortable {
  /** The first log by default. A list covers all logs by default. */
  log?: string | undefined;
}

export class Shards {
  private readonly session: Session;

  constructor(session: Session) {
    this.session = session;
  }

  async list(options: OfLog = {}): Promise<ShardStatus[]> {
    checkFields("options", options, ["log", "signal"]);
    return (await this.session.call("shard.list", { log: options.log }, options.signal)).shards;
  }

  /** Idempotent if `shard` gives a name. Without a name, it is not retried once it may have taken effect. */
  async add(options: ShardSettings & OfLog & { shard?: string } = {}): Promise<ShardStatus & { created: boolean }> {
    checkFields("options", options, ["shard", "log", "policy", "copies", "servers", "signal"]);
    const { signal, ...params } = options;
    return this.session.call("shard.add", params, signal);
  }

  /** Resolves once the finalization is announced. Writers then move to other shards, and this one stays readable. */
  async finalize(shard: string, options: FinalizeOptions & OfLog = {}): Promise<ShardStatus> {
    checkFields("options", options, ["log", "successor", "graceSeconds", "signal"]);
    const { signal, ...params } = options;
    return this.session.call("shard.finalize", { ...params, shard }, signal);
  }
}

export class Logs {
  private readonly session: Session;

  constructor(session: Session) {
    this.session = session;
  }

  async list(options: Abortable = {}): Promise<LogStatus[]> {
    return (await this.session.call("log.list", {}, signalOf(options))).logs;
  }

  /** Idempotent. */
  async add(log: string, options: Abortable = {}): Promise<LogStatus & { created: boolean }> {
    return this.session.call("log.add", { log }, signalOf(options));
  }
}

export class Servers {
  private readonly session: Session;

  constructor(session: Session) {
    this.session = session;
  }

  /** Starts to move all data off a storage server, named or by id. It may be stopped once its state is "drained". */
  async drain(server: string, options: Abortable = {}): Promise<ServerStatus> {
    return this.session.call("server.drain", { server }, signalOf(options));
  }

  /** Takes a gateway, orderer or storage server that is down off the list, by name or id. */
  async remove(server: string, options: Abortable = {}): Promise<void> {
    await this.session.call("server.remove", { server }, signalOf(options));
  }
}
