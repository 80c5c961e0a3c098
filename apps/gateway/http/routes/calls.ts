import type { FastifyInstance } from "fastify";
import type { TProperties } from "typebox";
import type { CallName } from "../../../../packages/wire/calls.ts";
import { CALLS, checkCall } from "../../calls/calls.ts";
import { reserveAnswer } from "../../fairness/request-cost.ts";
import type { HttpContext } from "../context.ts";
import { POSITION_HEADER } from "../problem.ts";
import { addJsonRoute, type JsonRoute } from "./json-route.ts";

export const CALL_ROUTES: readonly (JsonRoute & { call: CallName })[] = (Object.keys(CALLS) as CallName[]).flatMap(
  (call) => {
    const { params, needs, routes = [] } = CALLS[call];
    return routes.map((route) => {
      const rest: TProperties = { ...params };
      for (const name of namesInPath(route.path)) delete rest[name];
      const hasBody = route.method !== "GET" && route.method !== "DELETE";
      const fields = hasBody ? { query: {}, body: rest } : { query: renamed(rest, "tags", "tag") };
      // Rights are checked early only to avoid reading a body. For a GET, the service's own check is enough.
      return { id: call, ...route, ...fields, call, needs: route.method === "GET" ? undefined : needs };
    });
  },
);

export function namesInPath(path: string): string[] {
  return Array.from(path.matchAll(/:(\w+)/g), (match) => match[1]!);
}

/** In a query, a list is a repeated parameter with a singular name: `tags` is written `tag=a&tag=b`. */
function renamed<Value>(fields: Record<string, Value>, from: string, to: string): Record<string, Value> {
  return Object.fromEntries(Object.entries(fields).map(([name, value]) => [name === from ? to : name, value]));
}

export function addCallRoutes(app: FastifyInstance, context: HttpContext): void {
  for (const route of CALL_ROUTES) {
    addJsonRoute(app, context, route, async (params, reply) => {
      const { token, budgets, lifetime } = reply.request.admitted;
      const call = checkCall(
        route.call,
        route.body ? params : renamed(params, "tag", "tags"),
        reply.request.headers.traceparent,
      );
      lifetime.keep(...(await reserveAnswer(budgets, CALLS[route.call].answerSize, lifetime.signal)));
      const { result, position } = await context.service.call(token, call, { signal: lifetime.signal });
      if (position !== undefined) reply.header(POSITION_HEADER, position);
      reply.header("Cache-Control", "no-store");
      return result;
    });
  }
}
