/// <reference lib="esnext.disposable" preserve="true" />
import type { AuditEvent } from "../../wire/audit.ts";
import type { Changes, Defaults, TenantInfo } from "../../wire/calls.ts";
import { invalid } from "../../wire/errors.ts";
import type { Activity, Interference } from "../../wire/interference.ts";
import type { ClusterStatus } from "../../wire/status.ts";
import { checkFields, checkInteger } from "../internal/checks.ts";
import { consoleWarner } from "../internal/warnings.ts";
import { type Abortable, type ClientOptions, type ListOptions, signalOf } from "../model/options.ts";
import { Session } from "../session/session.ts";
import { GatewayConnection } from "../transport/connection.ts";
import type { Dialer } from "../transport/link.ts";
import { type TokenOption, TokenSource } from "../transport/token-source.ts";
import { AllTenants, type AllTenantsOptions } from "./all-tenants.ts";
import { type AuditOptions, listAudit } from "./audit.ts";
import { Logs, Servers, Shards } from "./cluster.ts";
import { listAll } from "./lists.ts";
import { Tenant } from "./tenant.ts";
import { ServiceTokens } from "./tokens.ts";

/** For the command line's backups and exports, whose calls are no part of the public API. */
export function sessionOf(client: Client): Session {
  return client["session"];
}

export class Client implements AsyncDisposable {
  readonly shards: Shards;
  readonly logs: Logs;
  readonly servers: Servers;
  readonly tokens: ServiceTokens;
  private readonly session: Session;
  private readonly onClose: (() => Promise<void>) | undefined;
  private closing: Promise<void> | undefined;

  constructor(session: Session, onClose?: () => Promise<void>) {
    this.session = session;
    this.onClose = onClose;
    this.shards = new Shards(session);
    this.logs = new Logs(session);
    this.servers = new Servers(session);
    this.tokens = new ServiceTokens(session);
  }

  tenant(name: string): Tenant {
    if (typeof name !== "string") throw invalid("tenant", "must be a string");
    return new Tenant(this.session, name);
  }

  /** A log's order across its tenants. For a service token or the admin. */
  allTenants(options: AllTenantsOptions = {}): AllTenants {
    return new AllTenants(this.session, options);
  }

  /** The tenants that the token reaches, by name. */
  async *tenants(options: ListOptions = {}): AsyncGenerator<TenantInfo, void> {
    checkFields("options", options, ["prefix", "after", "limit", "signal"]);
    const { prefix, signal } = options;
    yield* listAll(options, async (range) => {
      const { tenants, next } = await this.session.call("tenant.list", { ...range, prefix }, signal);
      return { items: tenants, next };
    });
  }

  /** Who changed what, in every tenant and in the cluster, newest first. For the admin. */
  audit(options: AuditOptions = {}): AsyncGenerator<AuditEvent, void> {
    return listAudit(options, (query) => this.session.call("audit.list", query, options.signal));
  }

  /** The settings that apply to tenants that have none of their own. For the admin. */
  async defaults(options: Abortable = {}): Promise<Defaults> {
    return this.session.call("defaults.get", {}, signalOf(options));
  }

  /** A field that is given replaces the old value whole; `null` removes it. For the admin. */
  async updateDefaults(options: Changes<Defaults> & Abortable): Promise<Defaults> {
    checkFields("options", options, ["quota", "signal"]);
    return this.session.call("defaults.update", { quota: options.quota }, options.signal);
  }

  /** The logs, shards and servers. For the admin. */
  async status(options: Abortable = {}): Promise<ClusterStatus> {
    return this.session.call("cluster.status", {}, signalOf(options));
  }

  /** Who slowed whom in the last minute, worst first. For the admin. */
  async interference(options: Abortable = {}): Promise<Interference> {
    return this.session.call("cluster.interference", {}, signalOf(options));
  }

  /** Tenants' rates, latency and waits in the last seconds. A tenant's token gets only its own row. */
  async activity(options: Abortable = {}): Promise<Activity> {
    return this.session.call("activity.get", {}, signalOf(options));
  }

  /** Erases now all that was trimmed or deleted. `absent` names the storage servers that are down. For the admin. */
  async reclaim(options: Abortable = {}): Promise<{ absent: string[] }> {
    return this.session.call("cluster.reclaim", {}, signalOf(options));
  }

  /** Resumes retention after a jump of the clock. With `ignore`, the jump does not age records. For the admin. */
  async confirmClock(options: Abortable & { ignore?: boolean | undefined } = {}): Promise<void> {
    checkFields("options", options, ["ignore", "signal"]);
    await this.session.call("cluster.confirmClock", { ignore: options.ignore }, options.signal);
  }

  /** Drops every tenant's auxiliary data, on every gateway. For the admin. */
  async clearAux(options: Abortable = {}): Promise<void> {
    await this.session.call("cluster.clearAux", {}, signalOf(options));
  }

  /** Runs the `beforeClose` hooks, ends subscriptions, finishes the appends that are waiting, and disconnects. */
  close(): Promise<void> {
    this.closing ??= this.session.close().then(this.onClose);
    return this.closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

export interface ConnectOverOptions extends ClientOptions, Abortable {
  /** Tried in order, at first and whenever the connection is lost. */
  dialers: Dialer[];
  token: TokenOption;
  onClose?: (() => Promise<void>) | undefined;
}

export async function connectOver(options: ConnectOverOptions): Promise<Client> {
  const { dialers, token, retryMs = 30_000, silenceMs = 10_000, connectTimeoutMs = 5000 } = options;
  const { maxWaitingBytes = 256 * 1024 * 1024, onWarning = consoleWarner() } = options;
  if (retryMs !== Infinity) checkInteger("retryMs", retryMs, 0);
  checkInteger("silenceMs", silenceMs, 1);
  checkInteger("connectTimeoutMs", connectTimeoutMs, 1);
  checkInteger("maxWaitingBytes", maxWaitingBytes, 1);
  if (typeof onWarning !== "function") throw invalid("onWarning", "must be a function");
  const tokens = new TokenSource(token, connectTimeoutMs, onWarning);
  const connection = new GatewayConnection(dialers, tokens, { silenceMs, connectTimeoutMs });
  await connection.open(options.signal);
  return new Client(new Session(connection, { retryMs, maxWaitingBytes, onWarning }), options.onClose);
}
