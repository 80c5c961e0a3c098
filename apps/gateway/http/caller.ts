import type { IncomingMessage } from "node:http";
import { invalid, type Problem, WeftlogError } from "../../../packages/wire/errors.ts";
import type { Identity, Service } from "../contract/service.ts";
import type { Scheduler } from "../fairness/event-loop-scheduler.ts";
import type { Budgets } from "../fairness/request-cost.ts";
import type { ConnectionLimit } from "./connection-limit.ts";
import type { Exchanges } from "./open-requests.ts";
import { parseQuery, type Query } from "./query.ts";

/** What the routes of one server share. */
export interface Context {
  service: Service;
  exchanges: Exchanges;
  budgets: Budgets;
  connections: ConnectionLimit;
  /** The service's, which a gateway has only once it has started. */
  scheduler: () => Scheduler;
  /** Logs what is a bug or a fault of the server's, and gives what the client may be told. */
  report(error: unknown): Problem;
}

export interface HttpCaller {
  token: string;
  identity: Identity;
  /** Without `access_token`. */
  query: Query;
}

/** The first step of every route that needs a token. Nothing of the body has been read yet. */
export async function callerOf(service: Service, request: IncomingMessage): Promise<HttpCaller> {
  const url = request.url ?? "";
  // Node would read raw bytes as Latin-1, and so make another name of them.
  if (/[^ -~]/.test(url)) throw invalid("URL", "must be percent-encoded UTF-8");
  const query = parseQuery(url);
  const inUrl = query.get("access_token");
  query.delete("access_token");
  const { authorization } = request.headers;
  if (inUrl !== undefined && (inUrl.length > 1 || authorization !== undefined)) {
    throw invalid("access_token", "must be the request's only token");
  }
  const token = inUrl?.[0] ?? /^Bearer +(\S+)$/i.exec(authorization ?? "")?.[1];
  if (token === undefined) throw new WeftlogError("unauthenticated", "send a token, as Authorization: Bearer TOKEN");
  const identity = await service.authenticate(token);
  if (inUrl !== undefined && !identity.readOnly) {
    throw new WeftlogError("forbidden", "only a read-only token may stand in a URL; send this one as Authorization");
  }
  return { token, identity, query };
}
