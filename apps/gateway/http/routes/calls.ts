import type { FastifyInstance, FastifyReply } from "fastify";
import type { TProperties } from "typebox";
import type { CallName } from "../../../../packages/wire/calls.ts";
import type { Needs, Route } from "../../calls/call.ts";
import { CALLS, checkCall } from "../../calls/calls.ts";
import { checkFields, NO_FIELDS } from "../../contract/schemas.ts";
import { holdAnswer, openRequest } from "../../fairness/request-cost.ts";
import type { Context } from "../caller.ts";
import { parseFields } from "../json-body.ts";
import { POSITION_HEADER } from "../problem.ts";
import { typedQuery } from "../query.ts";
import { JSON_TYPE, mediaTypeOf, readBody } from "../request-body.ts";

const MAX_CALL_BYTES = 256 * 1024;
/** A larger body takes long enough to parse, and to use, that each takes a turn. */
const SMALL_CALL_BYTES = 4096;

/** A route that takes and gives small JSON. */
export interface JsonRoute extends Route {
  id: string;
  /** The params that are not in the path. */
  query: TProperties;
  body?: TProperties | undefined;
  needs?: Needs | undefined;
}

export const CALL_ROUTES: readonly (JsonRoute & { call: CallName })[] = (Object.keys(CALLS) as CallName[]).flatMap(
  (call) => {
    const { params, needs, routes = [] } = CALLS[call];
    return routes.map((route) => {
      const rest: TProperties = { ...params };
      for (const name of namesInPath(route.path)) delete rest[name];
      const hasBody = route.method !== "GET" && route.method !== "DELETE";
      const fields = hasBody ? { query: {}, body: rest } : { query: renamed(rest, "tags", "tag") };
      // A GET has no body to refuse early, so the service's own check is enough.
      return { id: call, ...route, ...fields, call, needs: route.method === "GET" ? undefined : needs };
    });
  },
);

export function namesInPath(path: string): string[] {
  return Array.from(path.matchAll(/:(\w+)/g), (match) => match[1]!);
}

/** A list is a repeated parameter in a query, where its name is singular. */
function renamed<Value>(fields: Record<string, Value>, from: string, to: string): Record<string, Value> {
  return Object.fromEntries(Object.entries(fields).map(([name, value]) => [name === from ? to : name, value]));
}

export async function bodyFields(
  { scheduler }: Context,
  { body = NO_FIELDS }: Pick<JsonRoute, "body">,
  reply: FastifyReply,
): Promise<unknown> {
  mediaTypeOf(reply.request.raw, [JSON_TYPE]);
  const text = await readBody(reply, MAX_CALL_BYTES);
  const { allowance, exchange, identity } = reply.request.admitted;
  exchange.keep(allowance.requests, openRequest(allowance, text.length));
  if (text.length > SMALL_CALL_BYTES) await scheduler().queueUp(identity.tenant ?? "");
  const fields = parseFields(text, body);
  checkFields(body, fields, "body");
  if (text.length > SMALL_CALL_BYTES) await scheduler().queueUp(identity.tenant ?? "");
  return fields;
}

export function isCreation({ creates }: Pick<JsonRoute, "creates">, result: object): boolean {
  return creates === "always" || ("created" in result && result.created === true);
}

export function addCallRoutes(app: FastifyInstance, context: Context): void {
  const { service } = context;
  for (const { method, path, call, creates, query, body, needs } of CALL_ROUTES) {
    app.route<{ Params: Record<string, string> }>({
      method,
      url: path,
      exposeHeadRoute: true,
      config: { needs },
      async handler(request, reply) {
        const { token, allowance, exchange } = request.admitted;
        const params = renamed(typedQuery(request.admitted.query, query), "tag", "tags");
        if (method !== "GET") Object.assign(params, await bodyFields(context, { body }, reply));
        const checked = checkCall(call, { ...params, ...request.params });
        exchange.keep(...(await holdAnswer(allowance, CALLS[call].answerSize, exchange.signal)));
        const { result, position } = await service.call(token, checked, { signal: exchange.signal });
        if (position !== undefined) reply.header(POSITION_HEADER, position);
        if (isCreation({ creates }, result)) reply.code(201);
        reply.header("Cache-Control", "no-store");
        return result;
      },
    });
  }
}
