/** How a call is declared. Its types, and whether a client may retry it, are in `packages/wire/calls.ts`. */

import type { TSchema } from "typebox";
import type { MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import type { Actor } from "../../../packages/wire/audit.ts";
import type { Answer, CallName, Params, Result } from "../../../packages/wire/calls.ts";
import type { Action, Rights } from "../../../packages/wire/rights.ts";
import type { TenantContext } from "../auth/tenant-context.ts";
import type { Fields } from "../contract/schemas.ts";
import type { Service } from "../contract/service.ts";
import type { AnswerSize } from "../fairness/request-cost.ts";
import type { Directory } from "../log/directory.ts";
import type { GatewayLogs } from "../log/logs.ts";
import type { AcrossContext } from "../records/across-tenants.ts";

export const TENANT_PATH: string = "/v1/tenants/:tenant";
export const LOG_RECORDS_PATH: string = "/v1/logs/:log/records";
export const BOOK_PATH: string = `${TENANT_PATH}/books/:book`;

/** All that a gateway knows of a call. The socket, the HTTP routes and the OpenAPI description are made from this. */
export interface CallDeclaration<Name extends CallName> {
  /** A schema for each parameter. */
  params: Fields<Params<Name>>;
  /** Checked before the handler runs, and over HTTP also before the body is read. The handler may check more. */
  needs: Needs;
  /** With none, only the socket has the call. */
  routes?: Route[];
  /** Before the handler runs, the index must reach the call's `position`, or catch up. Most changes need neither. */
  waitsForIndex?: true;
  answerSize?: AnswerSize;
  /** The usual handler. It runs on a gateway that indexes the log of the tenant in `params`. */
  inTenant?: (context: TenantContext, params: Params<Name>) => MaybePromise<Result<Name>>;
  /** For a call about all the tenants of the `log` in `params`. It runs on a gateway that indexes that log. */
  acrossTenants?: (context: AcrossContext, params: Params<Name>) => Promise<Result<Name>>;
  /** For the admin, in place of `inTenant`. It runs on the gateway that was asked, and can reach every log. */
  forAdmin?: (gateway: GatewayContext, params: Params<Name>) => Promise<Answer<Name>>;
  /** The same for a service token, which has been authenticated. */
  forService?: (gateway: GatewayContext, params: Params<Name>) => Promise<Answer<Name>>;
  /** For a tenant's token or a JWT, if the call has no `inTenant`. Without either, such a token is refused. */
  forToken?: (gateway: GatewayContext & { tenant: string }, params: Params<Name>) => Promise<Answer<Name>>;
}

/** The declarations of all the calls whose names start with one of these words. */
export type CallsOf<Group extends string> = {
  [Name in Extract<CallName, `${Group}.${string}`>]: CallDeclaration<Name>;
};

export interface GatewayContext {
  logs: GatewayLogs;
  directory: Directory;
  service: Service;
  signal: AbortSignal | undefined;
  /** The caller's. */
  token: string;
  rights: Rights;
}

/** Throws unless these rights allow the request. */
export type Needs = (rights: Rights, params: { book?: string | undefined; "*"?: string }) => void;

export const ANY_TOKEN: Needs = () => {};

/** For the book that the call names, or with none, for the tenant. */
export function may(action: Action): Needs {
  return (rights, { book }) => rights.require(action, book);
}

/** `what` ends the sentence "only the admin token may". */
export function adminMay(what: string): Needs {
  return (rights) => rights.requireAdmin(what);
}

/** Parameters that are not in the path come from the query for GET and DELETE, and otherwise from the JSON body. */
export interface Route {
  method: "GET" | "PUT" | "POST" | "PATCH" | "DELETE";
  path: string;
  reply: TSchema;
  summary: string;
  /** Whether it answers 201: always, or when the result says `created`. */
  creates?: "always" | "maybe" | undefined;
  /** Its `operationId`. By default the call's name. */
  id?: string;
}

export function route(
  method: Route["method"],
  path: string,
  reply: TSchema,
  summary: string,
  creates?: Route["creates"],
): Route {
  return { method, path, reply, summary, creates };
}

/** Declares a call about the cluster itself, which is for the admin alone. */
export function adminCall<Name extends CallName>(
  params: Fields<Params<Name>>,
  handle: (logs: GatewayLogs, params: Params<Name>, actor: Actor, signal?: AbortSignal) => Promise<Result<Name>>,
  ...routes: Route[]
): CallDeclaration<Name> {
  return {
    params,
    needs: adminMay("see or change the cluster"),
    routes,
    forAdmin: async ({ logs, rights, signal }, given) => ({ result: await handle(logs, given, rights.actor, signal) }),
  };
}
