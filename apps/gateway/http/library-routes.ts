import type { FastifyInstance } from "fastify";
import type { Tenant } from "../../../packages/sdk/index.ts";
import { asCaller } from "./as-caller.ts";
import { bodyFields, type JsonRoute } from "./call-routes.ts";
import { callerOf, type Context } from "./caller.ts";
import { typedQuery } from "./query.ts";

/** A route within a tenant that a library of the SDK answers. */
export interface LibraryRoute<Params = unknown> extends JsonRoute {
  /** `params` has the fields of the path, and those of the query and the body, checked. */
  answer(tenant: Tenant, params: Params, signal: AbortSignal): Promise<object>;
}

export function addLibraryRoutes(app: FastifyInstance, context: Context, routes: readonly LibraryRoute[]): void {
  for (const route of routes) {
    app.route<{ Params: { tenant: string } }>({
      method: route.method,
      url: route.path,
      async handler(request, reply) {
        const { token, identity, query } = await callerOf(context.service, request.raw);
        const params = typedQuery(query, route.query);
        if (route.method !== "GET") Object.assign(params, await bodyFields(context, route, identity, reply));
        reply.header("Cache-Control", "no-store");
        return asCaller(context, { token, tenant: request.params.tenant }, reply, (tenant, signal) =>
          route.answer(tenant, { ...params, ...request.params }, signal),
        );
      },
    });
  }
}
