import type { FastifyInstance, FastifyReply } from "fastify";
import type { TProperties } from "typebox";
import type { Needs, Route } from "../../calls/call.ts";
import { NO_FIELDS } from "../../contract/schemas.ts";
import { validateFields } from "../../contract/validation.ts";
import { chargeRequest } from "../../fairness/request-cost.ts";
import type { HttpContext } from "../context.ts";
import { parseFields } from "../json-body.ts";
import { JSON_TYPE, mediaTypeOf } from "../media-types.ts";
import { typedQuery } from "../query.ts";
import { readBody } from "../request-body.ts";

const MAX_BODY_BYTES = 256 * 1024;
/** A larger body waits for its tenant's turn before it is parsed, and again before it is used. */
const SMALL_BODY_BYTES = 4096;

/** A route whose request and reply are small JSON. `query` and `body` have a schema for each parameter. */
export interface JsonRoute extends Route {
  id: string;
  query: TProperties;
  body?: TProperties | undefined;
  needs?: Needs | undefined;
}

/** `answer` gets the parameters of the query, the body and the path in one object. */
export function addJsonRoute(
  app: FastifyInstance,
  context: HttpContext,
  { method, path, needs, query, body = NO_FIELDS, creates }: JsonRoute,
  answer: (params: Record<string, unknown>, reply: FastifyReply) => Promise<object>,
  readFields = (reply: FastifyReply): Promise<object> => readBodyFields(context, body, reply),
): void {
  app.route({
    method,
    url: path,
    exposeHeadRoute: true,
    config: { needs },
    async handler(request, reply) {
      const params = typedQuery(request.admitted.query, query);
      if (method !== "GET") Object.assign(params, await readFields(reply));
      const result = await answer(Object.assign(params, request.params), reply);
      if (creates === "always" || ("created" in result && result.created === true)) reply.code(201);
      return result;
    },
  });
}

async function readBodyFields({ scheduler }: HttpContext, schemas: TProperties, reply: FastifyReply): Promise<object> {
  mediaTypeOf(reply.request.raw, [JSON_TYPE]);
  const text = await readBody(reply, MAX_BODY_BYTES);
  const { budgets, lifetime, identity } = reply.request.admitted;
  lifetime.keep(budgets.requests, chargeRequest(budgets, text.length));
  if (text.length > SMALL_BODY_BYTES) await scheduler().queueUp(identity.tenant ?? "");
  const fields = parseFields(text, schemas);
  validateFields(schemas, fields, "body");
  if (text.length > SMALL_BODY_BYTES) await scheduler().queueUp(identity.tenant ?? "");
  return fields;
}
