import { randomBytes } from "node:crypto";
import { andThen, type MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import type { Answer, CallName } from "../../../packages/wire/calls.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { AppendRequest, ReadRequest, Verdict } from "../../../packages/wire/requests.ts";
import { forbidden, unauthenticated } from "../../../packages/wire/rights.ts";
import { addressOf, hashToken, matchesHash } from "../auth/tokens.ts";
import { callNamed } from "../calls/calls.ts";
import type {
  AppendLane,
  BookTail,
  CallOptions,
  CallRequest,
  Claim,
  Service,
  TokenIdentity,
} from "../contract/service.ts";
import type { Scheduler } from "../fairness/event-loop-scheduler.ts";
import { Directory } from "../log/directory.ts";
import type { LogService, LogStep, Principal } from "../log/log-service.ts";
import type { GatewayLogs } from "../log/logs.ts";

/** The gateway's `Service`. It tells the admin's token from tenants', and takes each request to its tenant's log. */
export class Router implements Service {
  readonly ownToken: string = randomBytes(32).toString("hex");
  private readonly ownHash: string = hashToken(this.ownToken);
  private readonly adminHash: string;
  private readonly logs: GatewayLogs;
  private readonly directory: Directory;

  constructor(logs: GatewayLogs, adminToken: string) {
    this.logs = logs;
    this.directory = new Directory(logs);
    this.adminHash = hashToken(adminToken);
  }

  get scheduler(): Scheduler {
    return this.logs.scheduler;
  }

  async authenticate(token: string): Promise<TokenIdentity> {
    return this.isAdmin(token) ? { readOnly: false } : (await this.logOf(token)).authenticate(token);
  }

  call<Name extends CallName>(token: string, request: CallRequest<Name>, options?: CallOptions): Promise<Answer<Name>> {
    return this.route(token, request as CallRequest, options) as Promise<Answer<Name>>;
  }

  append(token: string, request: AppendRequest, holdUntil?: AbortSignal): Promise<Verdict> {
    return Promise.resolve(
      this.onLogOfTenant(token, request.tenant, (log, principal) => log.append(principal, request, holdUntil)),
    );
  }

  lane(token: string, tenant: string): AppendLane | undefined {
    try {
      return this.onLocalLog(token, tenant, (log, principal) => log.lane?.(principal, tenant));
    } catch {
      // The index could not be read. `append` fails in the same way, and reports it.
      return undefined;
    }
  }

  tail(token: string, request: ReadRequest, wake: () => void): BookTail | undefined {
    return this.onLocalLog(token, request.tenant, (log, principal) => log.tail?.(principal, request, wake));
  }

  async claim(token: string, claim: Claim, signal?: AbortSignal): Promise<void> {
    await this.onLogOfTenant(token, claim.tenant, (log, principal) => log.claim(principal, claim, signal));
  }

  read(token: string, request: ReadRequest, signal?: AbortSignal): MaybePromise<Page> {
    return this.onLogOfTenant(token, request.tenant, (log, principal) => log.read(principal, request, signal));
  }

  whyNotReady(): string | undefined {
    return this.logs.whyNotReady();
  }

  private async route(token: string, request: CallRequest, options?: CallOptions): Promise<Answer> {
    const { forAdmin, forToken, inTenant } = callNamed(request.name);
    const gateway = { logs: this.logs, directory: this.directory, service: this, signal: options?.signal };
    if (forAdmin && this.isAdmin(token)) return forAdmin(gateway, request.params);
    if (inTenant) {
      const { tenant } = request.params as { tenant: string };
      return this.onLogOfTenant(token, tenant, (log, principal) => log.call(principal, request, options));
    }
    const { tenant } = await this.authenticate(token);
    if (forToken) return forToken({ ...gateway, token, tenant: tenant! }, request.params);
    throw forbidden("only the admin token may see or change the cluster");
  }

  private onLogOfTenant<Value>(token: string, tenant: string, step: LogStep<Value>): MaybePromise<Value> {
    if (this.isAdmin(token)) return this.directory.onLogOfTenant(tenant, step);
    return andThen(this.logOf(token), (log) => step(log, { token }));
  }

  /** Takes the step only if this gateway indexes the tenant's log, and knows so without asking. */
  private onLocalLog<Value>(
    token: string,
    tenant: string,
    step: (log: LogService, principal: Principal) => Value,
  ): Value | undefined {
    const row = this.isAdmin(token) ? this.directory.cachedRow(tenant) : undefined;
    const number = row?.log ?? addressOf(token)?.log;
    if (number === undefined || this.logs.local(number) === undefined) return undefined;
    const log = this.logs.get(number);
    return log === undefined || log instanceof Promise ? undefined : step(log, row ? { adminOf: row.id } : { token });
  }

  private isAdmin(token: string): boolean {
    return matchesHash(token, this.adminHash) || matchesHash(token, this.ownHash);
  }

  private logOf(token: string): MaybePromise<LogService> {
    const address = addressOf(token);
    return andThen(address && this.logs.get(address.log), (log) => log ?? Promise.reject(unauthenticated()));
  }
}
