import type { MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import type { Answer } from "../../../packages/wire/calls.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { AppendRequest, ReadRequest, Verdict } from "../../../packages/wire/requests.ts";
import type { AppendLane, BookTail, CallOptions, CallRequest, Claim, TokenIdentity } from "../contract/service.ts";
import type { AdminArguments, AdminRequestName, AdminResult } from "./admin-requests.ts";

/**
 * Who asks: a tenant's token, which names its tenant; or the admin or a service, with the tenant's id from the
 * directory. Across a whole log that id is `SYSTEM_TENANT`.
 */
export type Principal = { token: string } | { adminOf: number } | { token: string; serviceOf: number };

/** The admin, or with a token a service, in the tenant of this id. */
export function principalIn(tenant: number, serviceToken: string | undefined): Principal {
  return serviceToken === undefined ? { adminOf: tenant } : { token: serviceToken, serviceOf: tenant };
}

/**
 * The part of `Service` that one log answers, once the router has found that log. It is a `LocalLog` if this gateway
 * indexes the log, and otherwise a `RemoteLog`. Arguments and results are plain data, so that they can be forwarded.
 */
export interface LogService {
  authenticate(token: string): Promise<TokenIdentity>;
  /** For a call that has an `inTenant` or `acrossTenants` handler. */
  call(principal: Principal, request: CallRequest, options?: CallOptions): Promise<Answer>;
  append(principal: Principal, request: AppendRequest, holdUntil?: AbortSignal): Promise<Verdict>;
  /** Only a `LocalLog` has lanes and tails. */
  lane?(principal: Principal, tenant: string): AppendLane | undefined;
  tail?(principal: Principal, request: ReadRequest, wake: () => void): BookTail | undefined;
  claim(principal: Principal, claim: Claim, signal?: AbortSignal): Promise<void>;
  read(principal: Principal, request: ReadRequest, signal?: AbortSignal): MaybePromise<Page>;
  /** Makes one of the requests of `admin-requests.ts`. */
  admin<Name extends AdminRequestName>(name: Name, ...values: AdminArguments<Name>): AdminResult<Name>;
}

/** A request, ready to be made once its log and principal are known. */
export type LogStep<Value> = (log: LogService, principal: Principal) => MaybePromise<Value>;
