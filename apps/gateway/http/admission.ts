/**
 * Admission control. Every route passes through it unless it declares itself open, so a new route cannot forget a
 * check. Before any of the body is read, it checks the token, the token's tenant and rights, and the memory budget.
 */
import type { IncomingMessage } from "node:http";
import type { FastifyInstance, FastifyRequest } from "fastify";
import { invalid, WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_NAME_BYTES } from "../../../packages/wire/limits.ts";
import { forbidden, Rights } from "../../../packages/wire/rights.ts";
import type { Needs } from "../calls/call.ts";
import { chargeRequest } from "../fairness/request-cost.ts";
import type { PageSource } from "../records/budgeted-read.ts";
import type { HttpContext } from "./context.ts";
import { type Caller, KnownCallers } from "./known-callers.ts";
import type { RequestLifetime } from "./open-requests.ts";
import { parseQuery, type UrlQuery } from "./query.ts";
import { retryThroughOutage } from "./retry-for-client.ts";

export interface AdmittedRequest extends Caller {
  /** Without `access_token`. */
  query: UrlQuery;
  lifetime: RequestLifetime;
}

interface AdmittedPath {
  tenant?: string;
  book?: string;
}

declare module "fastify" {
  interface FastifyContextConfig {
    /** The route needs no token. Nothing bounds its requests, so its reply must be small or shared by all. */
    isOpen?: boolean;
    /** An early check of rights, which the service repeats. By default a read-only token gets only GET and HEAD. */
    needs?: Needs | undefined;
    /** Whether this request's client never retries, so that the gateway must retry a transient failure for it. */
    retriesForClient?: (request: IncomingMessage) => boolean;
    /** The server's `--cors` does not apply to the route. */
    cors?: false;
  }
  interface FastifyRequest {
    /** Set on every route that is not open. */
    admitted: AdmittedRequest;
  }
}

/** To be called before any route is added. */
export function admitRequests(app: FastifyInstance, context: HttpContext): void {
  const { openRequests } = context;
  const known = new KnownCallers(context.service);
  app.addHook("onClose", async () => known.clear());
  app.decorateRequest("admitted");
  app.addHook("onRequest", ({ method }, { raw: response }, done) => {
    openRequests.check(response);
    // A pipelined read waits for the replies before it. Its page would hold memory that they may need to finish.
    if (response.socket === null && isSafe(method)) response.once("socket", () => setImmediate(done));
    else done();
  });
  app.addHook("onRoute", (route) => {
    const { handler, config = {} } = route;
    if (config.isOpen || route.method === "OPTIONS") return;
    route.handler = function (request, reply) {
      const lifetime = openRequests.of(reply.raw);
      const serve = (admitted: AdmittedRequest): unknown => {
        request.admitted = admitted;
        return handler.call(this, request, reply);
      };
      return lifetime.handle(() => {
        const admitted = admitKnown(context, known, request, lifetime, config.needs);
        if (admitted !== undefined) return serve(admitted);
        const once = (): Promise<AdmittedRequest> => admit(context, known, request, lifetime, config.needs);
        return (config.retriesForClient?.(request.raw) ? retryThroughOutage(lifetime.signal, once) : once()).then(
          serve,
        );
      });
    };
  });
  app.addHook("onSend", ({ admitted }, _reply, payload, done) => {
    if (admitted !== undefined && (typeof payload === "string" || payload instanceof Uint8Array)) {
      admitted.lifetime.take(admitted.budgets.replies, payload.length);
    }
    done();
  });
}

/** Admits a known caller with no wait. Any other request, and any that must be refused, is left to `admit`. */
function admitKnown(
  context: HttpContext,
  known: KnownCallers,
  request: FastifyRequest,
  lifetime: RequestLifetime,
  needs?: Needs,
): AdmittedRequest | undefined {
  const caller = known.find(request.raw.headers.authorization ?? "");
  if (caller === undefined) return undefined;
  try {
    const query = queryOf(request.raw);
    return query.has("access_token") ? undefined : admitCaller(context, caller, query, request, lifetime, needs);
  } catch {
    // `admit` fails in the same way, and reports the log's current position.
    return undefined;
  }
}

async function admit(
  context: HttpContext,
  known: KnownCallers,
  request: FastifyRequest,
  lifetime: RequestLifetime,
  needs?: Needs,
): Promise<AdmittedRequest> {
  const found = findToken(request.raw);
  const identity = await context.service.authenticate(found.token);
  if (found.isInUrl && !identity.readOnly) {
    throw forbidden("only a read-only token may stand in a URL; send this one as Authorization");
  }
  // The budgets keep the token as a key, and a part of a string would keep the whole header or URL alive.
  const token = structuredClone(found.token);
  const rights = identity.access === undefined ? Rights.ADMIN : new Rights(identity.access);
  const name = (request.params as AdmittedPath).tenant?.slice(0, MAX_NAME_BYTES) ?? "";
  const budgets = context.memory.forCaller(token, identity, name);
  const caller = { token, identity, rights, budgets, lane: undefined };
  if (!found.isInUrl) known.add(request.raw.headers.authorization!, caller);
  return admitCaller(context, caller, found.query, request, lifetime, needs);
}

/** Checks the caller's tenant and rights, and charges the request to its budget. */
function admitCaller(
  context: HttpContext,
  { token, identity, rights: granted, budgets, lane }: Caller,
  query: UrlQuery,
  { raw, method, params }: FastifyRequest,
  lifetime: RequestLifetime,
  needs?: Needs,
): AdmittedRequest {
  const path = params as AdmittedPath;
  context.connections.claim(raw.socket, identity);
  // The error is the same whether or not the tenant in the path exists.
  if ((identity.tenant ?? path.tenant) !== (path.tenant ?? identity.tenant)) {
    throw forbidden("the token is not for this tenant");
  }
  const rights = granted.isService && path.tenant !== undefined ? granted.inTenant(path.tenant) : granted;
  if (rights === undefined) throw granted.outOfReach();
  try {
    if (needs !== undefined) needs(rights, path);
    else if (identity.readOnly && !isSafe(method)) throw forbidden("the token can only read");
  } catch (error) {
    const position = path.tenant === undefined ? undefined : identity.position;
    if (error instanceof WeftlogError && position !== undefined) error.details.position = position;
    throw error;
  }
  const headBytes = raw.rawHeaders.reduce((sum, text) => sum + text.length, raw.url!.length);
  lifetime.keep(budgets.requests, chargeRequest(budgets, headBytes));
  return { token, identity, rights, budgets, lane, query, lifetime };
}

function queryOf({ url = "" }: IncomingMessage): UrlQuery {
  // Node reads a URL's raw bytes as Latin-1, which would turn a UTF-8 name into a different name.
  if (/[^ -~]/.test(url)) throw invalid("URL", "must be percent-encoded UTF-8");
  return parseQuery(url);
}

function findToken(request: IncomingMessage): { token: string; isInUrl: boolean; query: UrlQuery } {
  const query = queryOf(request);
  const inUrl = query.get("access_token");
  query.delete("access_token");
  const { authorization } = request.headers;
  if (inUrl !== undefined && (inUrl.length > 1 || authorization !== undefined)) {
    throw invalid("access_token", "must be the request's only token");
  }
  const token = inUrl?.[0] ?? /^Bearer +(\S+)$/i.exec(authorization ?? "")?.[1];
  if (token === undefined) throw new WeftlogError("unauthenticated", "send a token, as Authorization: Bearer TOKEN");
  return { token, isInUrl: inUrl !== undefined, query };
}

export function pageSourceOf({ service }: HttpContext, { token, budgets, lifetime }: AdmittedRequest): PageSource {
  return { service, token, replies: budgets.replies, signal: lifetime.signal };
}

function isSafe(method: string): boolean {
  return method === "GET" || method === "HEAD";
}
