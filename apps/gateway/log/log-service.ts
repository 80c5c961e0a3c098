import type { MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import type { Answer } from "../../../packages/wire/calls.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { AppendRequest, ReadRequest, Verdict } from "../../../packages/wire/requests.ts";
import type { Grant } from "../../../packages/wire/rights.ts";
import type { AppendLane, BookTail, CallOptions, CallRequest, Claim } from "../contract/service.ts";
import type { AdminArguments, AdminRequestName, AdminResult } from "./admin-requests.ts";

/** A system token, which each log checks for itself, or a grant for which the gateway that was asked vouches. */
export type Credential = { token: string } | { grant: Grant };

/**
 * Who asks. A tenant's stored token names its tenant, unless that has moved. Any other caller comes with the tenant's id from the directory,
 * which across a whole log is `SYSTEM_TENANT`.
 */
export type Principal = { token: string } | (Credential & { tenant: number });

/** Sends a frame again, to wherever its tenant is once a move has ended. */
export type Resend = (request: AppendRequest, holdUntil: AbortSignal | undefined) => Promise<Verdict>;

/** What a log knows of a caller. Only a caller that is bound to a tenant has the last two. */
export interface Authenticated {
  grant: Grant;
  tenant?: string;
  position?: number;
}

/**
 * The part of `Service` that one log answers, once the router has found that log. It is a `LocalLog` if this gateway
 * indexes the log, and otherwise a `RemoteLog`. Arguments and results are plain data, so that they can be forwarded.
 */
export interface LogService {
  authenticate(principal: Principal): Promise<Authenticated>;
  /** For a call that has an `inTenant` or `acrossTenants` handler. */
  call(principal: Principal, request: CallRequest, options?: CallOptions): Promise<Answer>;
  append(principal: Principal, request: AppendRequest, holdUntil?: AbortSignal): Promise<Verdict>;
  /** Only a `LocalLog` has lanes and tails. */
  lane?(principal: Principal, tenant: string, resend: Resend): AppendLane | undefined;
  tail?(principal: Principal, request: ReadRequest, wake: () => void): BookTail | undefined;
  claim(principal: Principal, claim: Claim, signal?: AbortSignal): Promise<void>;
  read(principal: Principal, request: ReadRequest, signal?: AbortSignal): MaybePromise<Page>;
  /** Makes one of the requests of `admin-requests.ts`. */
  admin<Name extends AdminRequestName>(name: Name, ...values: AdminArguments<Name>): AdminResult<Name>;
}

/** A request, ready to be made once its log and principal are known. */
export type LogStep<Value> = (log: LogService, principal: Principal) => MaybePromise<Value>;
