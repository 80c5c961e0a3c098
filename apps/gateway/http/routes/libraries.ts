import type { FastifyInstance } from "fastify";
import type { Tenant } from "../../../../packages/sdk/index.ts";
import type { Context } from "../caller.ts";
import { typedQuery } from "../query.ts";
import { asCaller } from "./as-caller.ts";
import { bodyFields, isCreation, type JsonRoute } from "./calls.ts";
import { FUNCTION_ROUTES } from "./functions.ts";
import { GROUP_ROUTES } from "./groups.ts";

/** A route within a tenant that a library of the SDK answers. */
export interface LibraryRoute<Params = unknown> extends JsonRoute {
  /** `params` has the fields of the path, and those of the query and the body, checked. */
  answer(tenant: Tenant, params: Params, signal: AbortSignal): Promise<object>;
}

export const LIBRARY_ROUTES: readonly LibraryRoute[] = [...GROUP_ROUTES, ...FUNCTION_ROUTES];

export function addLibraryRoutes(app: FastifyInstance, context: Context): void {
  for (const route of LIBRARY_ROUTES) {
    app.route<{ Params: { tenant: string } }>({
      method: route.method,
      url: route.path,
      exposeHeadRoute: true,
      config: { needs: route.needs },
      async handler(request, reply) {
        const { token, query } = request.admitted;
        const params = typedQuery(query, route.query);
        if (route.method !== "GET") Object.assign(params, await bodyFields(context, route, reply));
        reply.header("Cache-Control", "no-store");
        const result = await asCaller(context, { token, tenant: request.params.tenant }, reply, (tenant, signal) =>
          route.answer(tenant, { ...params, ...request.params }, signal),
        );
        if (isCreation(route, result)) reply.code(201);
        return result;
      },
    });
  }
}
