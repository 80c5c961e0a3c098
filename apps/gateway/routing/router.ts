import { andThen, type MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import { SYSTEM_TENANT } from "../../../packages/vlog/contract.ts";
import { type Answer, type CallName, effectOf } from "../../../packages/wire/calls.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { AppendRequest, ReadRequest, TenantRange, Verdict } from "../../../packages/wire/requests.ts";
import { forbidden, Rights } from "../../../packages/wire/rights.ts";
import { notAcross } from "../auth/across-tenants.ts";
import { Callers, type NamedCaller } from "../auth/callers.ts";
import type { Jwts } from "../auth/jwts.ts";
import { addressOf, isSystemToken, looksLikeJwt } from "../auth/tokens.ts";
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
import { Directory, isMissingTenant } from "../log/directory.ts";
import type { Authenticated, LogService, LogStep, Principal } from "../log/log-service.ts";
import { type GatewayLogs, numberOfLog, onlyLog } from "../log/logs.ts";
import { TokenHomes } from "./token-homes.ts";

/** The gateway's `Service`. It finds out who asks, and takes each request to its tenant's log. */
export class Router implements Service {
  readonly ownToken: string;
  private readonly logs: GatewayLogs;
  private readonly directory: Directory;
  private readonly callers: Callers;
  private readonly tokens: TokenHomes;

  constructor(logs: GatewayLogs, adminToken: string, jwts?: Jwts) {
    this.logs = logs;
    this.directory = new Directory(logs);
    this.tokens = new TokenHomes(logs, this.directory);
    this.callers = new Callers(logs, adminToken, jwts);
    this.ownToken = this.callers.ownToken;
  }

  get scheduler(): Scheduler {
    return this.logs.scheduler;
  }

  async authenticate(token: string): Promise<TokenIdentity> {
    const { grant, tenant, position } = await this.identify(token);
    const { isAdmin, isService, isReadOnly: readOnly, access } = new Rights(grant);
    const { id, expiresAt } = grant;
    if (isAdmin) return { readOnly, expiresAt };
    return isService ? { service: id, readOnly, access, expiresAt } : { tenant, readOnly, access, expiresAt, position };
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
      return this.onLocalLog(token, tenant, (log, principal, caller) => {
        const lane = log.lane?.(principal, tenant, (request, holdUntil) => this.append(token, request, holdUntil));
        const jwt = caller?.jwt;
        return lane && jwt ? new GuardedLane(lane, () => this.callers.isCurrent(jwt)) : lane;
      });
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
    if (request.across) return this.onLogOfRange(token, request.across, request.position === undefined, step);
    const reading = this.onLogOfTenant(token, request.tenant, step);
    if (!request.waitMs || !looksLikeJwt(token)) return reading;
    // The JWT's key may be removed during the wait, and the log does not hear of that.
    return andThen(reading, (page) => andThen(this.callers.find(token), () => page));
  }

  hasServices(): Promise<boolean> {
    return this.directory.hasServices();
  }

  whyNotReady(): string | undefined {
    return this.logs.whyNotReady();
  }

  private async identify(token: string): Promise<Authenticated> {
    const caller = await this.callers.find(token);
    if (caller === undefined) return this.tokens.onLogOfToken(token, (log, principal) => log.authenticate(principal));
    const { rights, credential, jwt } = caller;
    if (jwt === undefined) return { grant: rights.grant };
    try {
      return await this.directory.onLogOfTenant(jwt.tenant, credential, (log, principal) =>
        log.authenticate(principal),
      );
    } catch (error) {
      if (!isMissingTenant(error)) throw error;
      throw new WeftlogError(
        "unauthenticated",
        `the JWT is refused: tenant ${JSON.stringify(jwt.tenant)} does not exist`,
      );
    }
  }

  private async route(token: string, request: CallRequest, options?: CallOptions): Promise<Answer> {
    const { name, params } = request;
    const { needs, forAdmin, forService, forToken, inTenant, acrossTenants } = callNamed(name);
    const step: LogStep<Answer> = (log, principal) => log.call(principal, request, options);
    if (acrossTenants) return this.onLogOfRange(token, params as TenantRange, true, step);
    const gateway = { logs: this.logs, directory: this.directory, service: this, signal: options?.signal, token };
    if (forAdmin || forService) {
      let rights = (await this.callers.find(token))?.rights;
      if (forAdmin && rights?.isAdmin && isSystemToken(token) && effectOf(name, params) !== "none") {
        // A named admin token that another gateway has just revoked must not change anything more.
        await this.logs.refresh();
        rights = (await this.callers.find(token))?.rights;
      }
      if (forAdmin && rights?.isAdmin) return forAdmin({ ...gateway, rights }, params);
      if (forService && rights?.isService) return forService({ ...gateway, rights }, params);
    }
    if (inTenant) return this.onLogOfTenant(token, (params as { tenant: string }).tenant, step);
    const { tenant, grant } = await this.identify(token);
    const rights = new Rights(grant);
    if (forToken && tenant !== undefined) return forToken({ ...gateway, rights, tenant }, params);
    needs(rights, {});
    throw forbidden("only the admin token may see or change the cluster");
  }

  private onLogOfTenant<Value>(token: string, tenant: string, step: LogStep<Value>): MaybePromise<Value> {
    return andThen(this.callers.find(token), (caller) => {
      if (caller === undefined) return this.tokens.onLogOfToken(token, step);
      // Refused before the directory is asked, so that the caller cannot tell which other tenants exist.
      const refusal = refusalIn(caller, tenant);
      return refusal ? Promise.reject(refusal) : this.directory.onLogOfTenant(tenant, caller.credential, step);
    });
  }

  /** The token is checked first, since an error may name the cluster's logs. */
  private async onLogOfRange<Value>(
    token: string,
    { log }: TenantRange,
    isLinearizable: boolean,
    step: LogStep<Value>,
  ): Promise<Value> {
    if ((await this.identify(token)).tenant !== undefined) throw notAcross();
    const number = log === undefined ? await onlyLog(this.logs, isLinearizable) : await numberOfLog(this.logs, log);
    const { credential } = (await this.callers.find(token))!;
    return step((await this.logs.get(number))!, { tenant: SYSTEM_TENANT, ...credential });
  }

  /** Takes the step only if this gateway indexes the tenant's log, and knows so without asking. */
  private onLocalLog<Value>(
    token: string,
    tenant: string,
    step: (log: LogService, principal: Principal, caller: NamedCaller | undefined) => Value,
  ): Value | undefined {
    const caller = this.callers.known(token);
    // A service or admin token that is not known yet needs a lookup, which may have to wait.
    if (caller === undefined ? isSystemToken(token) : refusalIn(caller, tenant)) return undefined;
    const name = caller ? tenant : this.tokens.homeOf(token);
    const row = name === undefined ? undefined : this.directory.cachedRow(name);
    const number = name !== undefined ? row?.log : addressOf(token)?.log;
    if (number === undefined || this.logs.local(number) === undefined) return undefined;
    const log = this.logs.get(number);
    if (log === undefined || log instanceof Promise) return undefined;
    return step(log, row ? { tenant: row.id, ...(caller?.credential ?? { token }) } : { token }, caller);
  }
}

function refusalIn({ rights, jwt }: NamedCaller, tenant: string): WeftlogError | undefined {
  if (jwt !== undefined) return jwt.tenant === tenant ? undefined : forbidden("the token is not for this tenant");
  return rights.inTenant(tenant) ? undefined : rights.outOfReach();
}

/** A lane that also ends once `holds` is false. A JWT needs one, since the log does not hear when its key is removed. */
class GuardedLane implements AppendLane {
  readonly append: AppendLane["append"];
  private readonly lane: AppendLane;
  private readonly holds: () => boolean;

  constructor(lane: AppendLane, holds: () => boolean) {
    this.append = lane.append.bind(lane);
    this.lane = lane;
    this.holds = holds;
  }

  get isCurrent(): boolean {
    return this.lane.isCurrent && this.holds();
  }

  get position(): number {
    return this.lane.position;
  }
}
