import type { FastifyInstance, FastifyReply } from "fastify";
import type { TProperties } from "typebox";
import { JsonText } from "../../../../packages/sdk/model/data.ts";
import { textOf } from "../../../../packages/wire/bytes.ts";
import type { Needs, Route } from "../../calls/call.ts";
import { NO_FIELDS } from "../../contract/schemas.ts";
import { validateFields } from "../../contract/validation.ts";
import { chargeRequest } from "../../fairness/request-cost.ts";
import type { HttpContext } from "../context.ts";
import { idempotencyKeyOf } from "../idempotency-key.ts";
import { JsonBody, parseFields } from "../json-body.ts";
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
  /** The headers that it honours. They become the parameters `idempotencyKey` and `traceparent`. */
  headers?: readonly ("Idempotency-Key" | "traceparent")[] | undefined;
  /** A field of the body that is given as a `JsonText`, so that its numbers keep every digit. */
  verbatim?: string | undefined;
  needs?: Needs | undefined;
}

/** `answer` gets the parameters of the query, the body and the path in one object. */
export function addJsonRoute(
  app: FastifyInstance,
  context: HttpContext,
  { method, path, needs, query, body = NO_FIELDS, headers = [], verbatim, creates }: JsonRoute,
  answer: (params: Record<string, unknown>, reply: FastifyReply) => Promise<object>,
  readFields = (reply: FastifyReply): Promise<object> => readBodyFields(context, body, verbatim, reply),
): void {
  app.route({
    method,
    url: path,
    exposeHeadRoute: true,
    config: { needs },
    async handler(request, reply) {
      const params = typedQuery(request.admitted.query, query);
      if (method !== "GET") Object.assign(params, await readFields(reply));
      const { "idempotency-key": key, traceparent } = request.headers;
      if (headers.includes("Idempotency-Key")) params.idempotencyKey = idempotencyKeyOf(key);
      if (headers.includes("traceparent")) params.traceparent = traceparent?.toString();
      const result = await answer(Object.assign(params, request.params), reply);
      if (creates === "always" || ("created" in result && result.created === true)) reply.code(201);
      return result;
    },
  });
}

async function readBodyFields(
  { scheduler }: HttpContext,
  schemas: TProperties,
  verbatim: string | undefined,
  reply: FastifyReply,
): Promise<object> {
  mediaTypeOf(reply.request.raw, [JSON_TYPE]);
  const text = await readBody(reply, MAX_BODY_BYTES);
  const { budgets, lifetime, identity } = reply.request.admitted;
  lifetime.keep(budgets.requests, chargeRequest(budgets, text.length));
  if (text.length > SMALL_BODY_BYTES) await scheduler().queueUp(identity.tenant ?? "");
  const fields = parseFields(text, schemas);
  validateFields(schemas, fields, "body");
  if (verbatim !== undefined && verbatim in fields) fields[verbatim] = sourceOf(text, verbatim);
  if (text.length > SMALL_BODY_BYTES) await scheduler().queueUp(identity.tenant ?? "");
  return fields;
}

function sourceOf(body: Uint8Array, field: string): JsonText | undefined {
  const json = new JsonBody(body);
  for (const name of json.fields("")) {
    const source = json.source(name);
    if (name === field) return new JsonText(textOf(source));
  }
  return undefined;
}
