/** The Durable Streams protocol, at `/v1/tenants/{tenant}/streams/{path…}`. */
import type { FastifyInstance } from "fastify";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { type Action, onlyTags } from "../../../packages/wire/rights.ts";
import type { Needs } from "../calls/call.ts";
import type { HttpContext } from "../http/context.ts";
import { METHODS, REPLY_HEADERS, sendPreflight } from "./conventions.ts";
import { StreamHandlers, type StreamTimes } from "./handlers.ts";
import { checkSupported, dropInvalidContentType, isFromProducer } from "./parse-request.ts";

const URL_PATTERN = "/v1/tenants/:tenant/streams/*";

const ACTIONS: Record<(typeof METHODS)[number], Action> = {
  GET: "read",
  HEAD: "read",
  PUT: "create",
  POST: "append",
  DELETE: "manage",
};

export function addStreamRoutes(app: FastifyInstance, context: HttpContext, times: StreamTimes): void {
  const handlers = new StreamHandlers(context, times);
  app.addHook("onClose", async () => handlers.close());

  app.options(URL_PATTERN, { config: { cors: false } }, (_request, reply) => sendPreflight(reply));
  for (const method of METHODS) {
    const needs: Needs = (rights, path) => {
      // A stream's records carry no tags, and some of the handlers go on with the gateway's own token.
      if (rights.grant.tags !== undefined) throw WeftlogError.from(onlyTags("use a Durable Stream"));
      rights.require(ACTIONS[method], path["*"]);
    };
    app.route<{ Params: { tenant: string; "*": string } }>({
      method,
      url: URL_PATTERN,
      config: { cors: false, needs, retriesForClient: isFromProducer },
      // This hook runs before Fastify parses the content type, and would reject a malformed one.
      onRequest: (request, _reply, done) => {
        if (method === "POST") dropInvalidContentType(request.raw.headers);
        done();
      },
      async handler({ params: { tenant, "*": path }, headers, admitted }, reply) {
        checkSupported(path, headers);
        await handlers[method]({ ...admitted, tenant, path, reply: reply.headers(REPLY_HEADERS) });
        return reply.sent ? reply : reply.send();
      },
    });
  }
}
