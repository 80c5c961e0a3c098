import type { FastifyInstance } from "fastify";
import type { Tenant } from "../../../../packages/sdk/index.ts";
import type { HttpContext } from "../context.ts";
import { asCaller } from "./as-caller.ts";
import { FUNCTION_ROUTES } from "./functions.ts";
import { GROUP_ROUTES } from "./groups.ts";
import { addJsonRoute, type JsonRoute } from "./json-route.ts";
import { SCHEDULE_ROUTES } from "./schedules.ts";

/** A route of a tenant that is answered by calling one of the SDK's libraries, with the caller's token. */
export interface LibraryRoute<Params = unknown> extends JsonRoute {
  /** `params` has the parameters of the path, and the checked ones of the query and the body. */
  answer(tenant: Tenant, params: Params, signal: AbortSignal): Promise<object>;
}

export const LIBRARY_ROUTES: readonly LibraryRoute[] = [...GROUP_ROUTES, ...FUNCTION_ROUTES, ...SCHEDULE_ROUTES];

export function addLibraryRoutes(app: FastifyInstance, context: HttpContext): void {
  for (const route of LIBRARY_ROUTES) {
    addJsonRoute(app, context, route, (params, reply) => {
      reply.header("Cache-Control", "no-store");
      return asCaller(context, String(params.tenant), reply, (tenant, signal) => route.answer(tenant, params, signal));
    });
  }
}
