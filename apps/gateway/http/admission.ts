import type { IncomingMessage } from "node:http";
import type { FastifyInstance, FastifyRequest } from "fastify";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_NAME_BYTES } from "../../../packages/wire/limits.ts";
import { forbidden, Rights } from "../../../packages/wire/rights.ts";
import type { Needs } from "../calls/call.ts";
/**
 * Every route passes through here unless it declares itself open, so that a new one cannot forget a check. In order:
 * the token, its tenant, its rights, and the cost of an open request (`request-cost.ts`). No body has been read yet.
 */
import { type Allowance, openRequest } from "../fairness/request-cost.ts";
import { callerOf, type Context, type HttpCaller } from "./caller.ts";
import type { Exchange } from "./open-requests.ts";
import { throughOutage } from "./patience.ts";

export interface Admitted extends HttpCaller {
  rights: Rights;
  allowance: Allowance;
  exchange: Exchange;
}

declare module "fastify" {
  interface FastifyContextConfig {
    /** It needs no token, and its reply is small or is shared by all requests. */
    isOpen?: boolean;
    /** The service checks again, and in full. By default a token that can only read may use only GET and HEAD. */
    needs?: Needs | undefined;
    /** Whether this client would never send its request again, so that a passing failure must not refuse it. */
    mustPersist?: (request: IncomingMessage) => boolean;
    /** The server's `--cors` does not apply to it. */
    cors?: false;
  }
  interface FastifyRequest {
    /** Set on every route that is not open. */
    admitted: Admitted;
  }
}

/** To be called before any route is added. */
export function admitRequests(app: FastifyInstance, context: Context): void {
  const { exchanges } = context;
  app.decorateRequest("admitted");
  app.addHook("onRequest", ({ method }, { raw: response }, done) => {
    exchanges.check(response);
    // A reply that waited behind others would hold memory that they may need in order to finish.
    if (response.socket === null && isSafe(method)) response.once("socket", () => setImmediate(done));
    else done();
  });
  app.addHook("onRoute", (route) => {
    const { handler, config = {} } = route;
    if (config.isOpen || route.method === "OPTIONS") return;
    route.handler = function (request, reply) {
      const exchange = exchanges.of(reply.raw);
      return exchange.handle(async () => {
        const once = (): Promise<Admitted> => admit(context, request, exchange, config.needs);
        request.admitted = await (config.mustPersist?.(request.raw) ? throughOutage(exchange.signal, once) : once());
        return handler.call(this, request, reply);
      });
    };
  });
  app.addHook("onSend", ({ admitted }, _reply, payload, done) => {
    if (admitted !== undefined && (typeof payload === "string" || payload instanceof Uint8Array)) {
      admitted.exchange.take(admitted.allowance.replies, payload.length);
    }
    done();
  });
}

async function admit(context: Context, request: FastifyRequest, exchange: Exchange, needs?: Needs): Promise<Admitted> {
  const { raw, method } = request;
  const path = request.params as { tenant?: string; book?: string };
  const { token, identity, query } = await callerOf(context.service, raw);
  context.connections.claim(raw.socket, identity);
  // The same words whether or not the other tenant exists.
  if ((identity.tenant ?? path.tenant) !== (path.tenant ?? identity.tenant)) {
    throw forbidden("the token is not for this tenant");
  }
  const rights = identity.access === undefined ? Rights.ADMIN : new Rights(identity.access);
  try {
    if (needs !== undefined) needs(rights, path);
    else if (identity.readOnly && !isSafe(method)) throw forbidden("the token can only read");
  } catch (error) {
    const position = path.tenant === undefined ? undefined : identity.position;
    if (error instanceof WeftlogError && position !== undefined) error.details.position = position;
    throw error;
  }
  const allowance = context.budgets.allowanceOf(token, identity, path.tenant?.slice(0, MAX_NAME_BYTES) ?? "");
  const headBytes = raw.rawHeaders.reduce((sum, text) => sum + text.length, raw.url!.length);
  exchange.keep(allowance.requests, openRequest(allowance, headBytes));
  return { token, identity, query, rights, allowance, exchange };
}

function isSafe(method: string): boolean {
  return method === "GET" || method === "HEAD";
}
