import { randomBytes } from "node:crypto";
import { andThen, type MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import { SYSTEM_TENANT } from "../../../packages/vlog/contract.ts";
import type { Answer, CallName } from "../../../packages/wire/calls.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { AppendRequest, ReadRequest, TenantRange, Verdict } from "../../../packages/wire/requests.ts";
import { forbidden, Rights, unauthenticated } from "../../../packages/wire/rights.ts";
import { identityOfService, notAcross } from "../auth/across-tenants.ts";
import { addressOf, hashToken, isServiceToken, matchesHash, rowOfToken } from "../auth/tokens.ts";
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
import { type LogService, type LogStep, type Principal, principalIn } from "../log/log-service.ts";
import { type GatewayLogs, numberOfLog, onlyLog } from "../log/logs.ts";

/** The gateway's `Service`. It tells the kinds of token apart, and takes each request to its tenant's log. */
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
    if (this.isAdmin(token)) return { readOnly: false };
    if (isServiceToken(token)) return identityOfService(token, await this.rightsOfService(token));
    return (await this.logOf(token)).authenticate(token);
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
    if (request.across !== undefined) return undefined;
    return this.onLocalLog(token, request.tenant, (log, principal) => log.tail?.(principal, request, wake));
  }

  async claim(token: string, claim: Claim, signal?: AbortSignal): Promise<void> {
    await this.onLogOfTenant(token, claim.tenant, (log, principal) => log.claim(principal, claim, signal));
  }

  read(token: string, request: ReadRequest, signal?: AbortSignal): MaybePromise<Page> {
    const step: LogStep<Page> = (log, principal) => log.read(principal, request, signal);
    return request.across
      ? this.onLogOfRange(token, request.across, request.position === undefined, step)
      : this.onLogOfTenant(token, request.tenant, step);
  }

  hasServices(): Promise<boolean> {
    return this.directory.hasServices();
  }

  whyNotReady(): string | undefined {
    return this.logs.whyNotReady();
  }

  private async route(token: string, request: CallRequest, options?: CallOptions): Promise<Answer> {
    const { needs, forAdmin, forService, forToken, inTenant, acrossTenants } = callNamed(request.name);
    if (acrossTenants) {
      return this.onLogOfRange(token, request.params as TenantRange, true, (log, principal) =>
        log.call(principal, request, options),
      );
    }
    const gateway = { logs: this.logs, directory: this.directory, service: this, signal: options?.signal };
    if (forAdmin && this.isAdmin(token)) return forAdmin(gateway, request.params);
    if (forService && isServiceToken(token))
      return forService({ ...gateway, token, rights: await this.rightsOfService(token) }, request.params);
    if (inTenant) {
      const { tenant } = request.params as { tenant: string };
      return this.onLogOfTenant(token, tenant, (log, principal) => log.call(principal, request, options));
    }
    const { tenant, access } = await this.authenticate(token);
    if (forToken && tenant !== undefined) return forToken({ ...gateway, token, tenant }, request.params);
    needs(new Rights(access!), {});
    throw forbidden("only the admin token may see or change the cluster");
  }

  private onLogOfTenant<Value>(token: string, tenant: string, step: LogStep<Value>): MaybePromise<Value> {
    if (this.isAdmin(token)) return this.directory.onLogOfTenant(tenant, step);
    if (!isServiceToken(token)) return andThen(this.logOf(token), (log) => step(log, { token }));
    return andThen(this.rightsOfService(token), (rights) =>
      // Refused before the directory is asked, so that a service cannot tell which other tenants exist.
      rights.inTenant(tenant) ? this.directory.onLogOfTenant(tenant, step, token) : Promise.reject(rights.outOfReach()),
    );
  }

  /** Any log that this gateway indexes can vouch for a service token, but only the first can say that it is unknown. */
  private rightsOfService(token: string): MaybePromise<Rights> {
    const { logs } = this;
    const vlog = logs.local(0) ?? logs.names.map((_, log) => logs.local(log)).find((each) => each !== undefined);
    const row = vlog && rowOfToken(vlog, token);
    return row ? new Rights(row) : logs.first.authenticate(token).then(({ access }) => new Rights(access!));
  }

  /** The token is checked first, since an error may name the cluster's logs. */
  private async onLogOfRange<Value>(
    token: string,
    { log }: TenantRange,
    isLinearizable: boolean,
    step: LogStep<Value>,
  ): Promise<Value> {
    if ((await this.authenticate(token)).tenant !== undefined) throw notAcross();
    const number = log === undefined ? await onlyLog(this.logs, isLinearizable) : await numberOfLog(this.logs, log);
    return step((await this.logs.get(number))!, principalIn(SYSTEM_TENANT, this.isAdmin(token) ? undefined : token));
  }

  /** Takes the step only if this gateway indexes the tenant's log, and knows so without asking. */
  private onLocalLog<Value>(
    token: string,
    tenant: string,
    step: (log: LogService, principal: Principal) => Value,
  ): Value | undefined {
    const serviceToken = isServiceToken(token) ? token : undefined;
    const isByName = serviceToken !== undefined || this.isAdmin(token);
    const row = isByName ? this.directory.cachedRow(tenant) : undefined;
    const number = isByName ? row?.log : addressOf(token)?.log;
    if (number === undefined || this.logs.local(number) === undefined) return undefined;
    const log = this.logs.get(number);
    if (log === undefined || log instanceof Promise) return undefined;
    return step(log, row ? principalIn(row.id, serviceToken) : { token });
  }

  private isAdmin(token: string): boolean {
    return matchesHash(token, this.adminHash) || matchesHash(token, this.ownHash);
  }

  private logOf(token: string): MaybePromise<LogService> {
    const address = addressOf(token);
    return andThen(address && this.logs.get(address.log), (log) => log ?? Promise.reject(unauthenticated()));
  }
}
