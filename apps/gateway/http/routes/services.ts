/** The routes of services: groups, processors, queues and functions that run across tenants. */
import type { FastifyInstance } from "fastify";
import { Type } from "typebox";
import type { ServiceAddress } from "../../../../packages/sdk/libraries/any-service.ts";
import type {
  ServiceDescription,
  ServiceInfo,
  TenantLag,
  TenantSetAside,
} from "../../../../packages/sdk/libraries/streams/index.ts";
import type { ListOptions } from "../../../../packages/wire/calls.ts";
import { invalid } from "../../../../packages/wire/errors.ts";
import { MAX_DESCRIBED_TENANTS, SERVICE_KINDS } from "../../../../packages/wire/shared-books.ts";
import { notAcross } from "../../auth/across-tenants.ts";
import type { Needs } from "../../calls/call.ts";
import { choice, closed, type Fields, FLAG, optional, PAGING, TEXT, TIME, whole } from "../../contract/schemas.ts";
import { BudgetChain, ByteBudget } from "../../fairness/byte-budget.ts";
import { tooManyOpen } from "../../fairness/request-cost.ts";
import { type ObserverWork, observing } from "../../services/observer.ts";
import type { HttpContext } from "../context.ts";
import { firstMillisecondFrom } from "../read-query.ts";
import { HEALTH, MEMBER, pageOf, REWIND } from "./groups.ts";
import { addJsonRoute, type JsonRoute } from "./json-route.ts";

/** A description makes up to a few thousand requests. A caller's further ones wait for their turn. */
const AT_ONCE_PER_CALLER = 2;

interface ServiceRoute<Params = unknown> extends JsonRoute {
  answer(params: Params): ObserverWork<object>;
}

const COUNT = whole();
const MAYBE_TEXT = optional(TEXT);
const SOURCE = { book: MAYBE_TEXT, bookPrefix: MAYBE_TEXT, log: MAYBE_TEXT };
const ADDRESS = { function: MAYBE_TEXT, ...SOURCE };
const INFO: Fields<ServiceInfo> = {
  kind: choice(SERVICE_KINDS),
  name: TEXT,
  ...ADDRESS,
  tenantPrefix: TEXT,
  createdAt: TIME,
  controlBook: TEXT,
};
const BEHIND: Fields<TenantLag> = { tenant: TEXT, health: HEALTH, lag: COUNT, since: TIME, function: MAYBE_TEXT };
const SET_ASIDE: Fields<TenantSetAside> = {
  tenant: TEXT,
  error: closed({ name: TEXT, message: TEXT, code: MAYBE_TEXT }),
  failures: COUNT,
  retryAt: TIME,
  function: MAYBE_TEXT,
};
const DESCRIPTION: Fields<ServiceDescription> = {
  name: TEXT,
  health: HEALTH,
  members: Type.Array(closed({ ...MEMBER, function: MAYBE_TEXT })),
  behind: Type.Array(closed(BEHIND)),
  setAside: Type.Array(closed(SET_ASIDE)),
  behindCount: COUNT,
  setAsideCount: COUNT,
  lag: COUNT,
  lagCapped: FLAG,
  since: optional(TIME),
};

const readsAcross: Needs = (rights) => {
  if (!rights.isAdmin && !rights.isService) throw notAcross();
  rights.require("read");
};

const LIST: ServiceRoute<ListOptions & { tenantPrefix?: string }> = {
  method: "GET",
  path: "/v1/services",
  id: "service.list",
  summary: "List the groups, processors, queues and functions that run across tenants",
  needs: readsAcross,
  query: { tenantPrefix: MAYBE_TEXT, ...PAGING },
  reply: closed({ services: Type.Array(closed(INFO)), next: MAYBE_TEXT }),
  answer:
    ({ tenantPrefix: prefix, after, limit }) =>
    (client, { listServices }, signal) =>
      pageOf("services", listServices(client.allTenants({ prefix }), { after, signal }), limit),
};

const SHOW: ServiceRoute<ServiceAddress & { limit?: number }> = {
  method: "GET",
  path: "/v1/services/:kind/:name",
  id: "service.get",
  summary: "Show a service's workers, the tenants furthest behind, and those set aside",
  needs: readsAcross,
  query: { ...ADDRESS, tenantPrefix: MAYBE_TEXT, limit: optional(whole(1, MAX_DESCRIBED_TENANTS)) },
  reply: closed(DESCRIPTION),
  answer({ limit, ...address }) {
    if (!SERVICE_KINDS.includes(address.kind)) throw invalid("kind", `must be one of ${SERVICE_KINDS.join(", ")}`);
    return (client, { describeAnyService }, signal) => describeAnyService(client, address, { limit, signal });
  },
};

const REWIND_GROUP: ServiceRoute<ServiceAddress & { after?: number; since?: string }> = {
  method: "POST",
  path: "/v1/services/group/:name/rewind",
  id: "service.rewind",
  summary: "Move the cursors of a group, in every tenant, to a seq or a time",
  needs: readsAcross,
  query: { ...SOURCE, tenantPrefix: MAYBE_TEXT },
  body: REWIND,
  reply: closed({ tenants: COUNT }),
  answer({ after, since: time, ...address }) {
    const since = time === undefined ? undefined : firstMillisecondFrom(time);
    return (client, { rewindService }, signal) => rewindService(client, address, { after, since, signal });
  },
};

export const SERVICE_ROUTES: readonly ServiceRoute[] = [LIST, SHOW, REWIND_GROUP];

export function addServiceRoutes(app: FastifyInstance, context: HttpContext): void {
  const underWay = new ByteBudget(Infinity, AT_ONCE_PER_CALLER);
  for (const route of SERVICE_ROUTES) {
    addJsonRoute(app, context, route, async (params, reply) => {
      reply.header("Cache-Control", "no-store");
      const work = route.answer(params);
      const { token, identity, lifetime, budgets } = reply.request.admitted;
      const { signal } = lifetime;
      const hold = (bytes: number): void => {
        if (!budgets.requests.hasRoom) throw tooManyOpen();
        lifetime.take(budgets.requests, bytes);
      };
      const turns = new BudgetChain(underWay, identity.service ?? "");
      await turns.reserve(1, signal);
      const isChange = route.method !== "GET";
      return observing({ service: context.service, token, signal, hold, isChange }, work).finally(() => turns.give(1));
    });
  }
}
