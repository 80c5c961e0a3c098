import { Type } from "typebox";
import { MAX_COUNTED_RECORDS, MAX_GROUP_PARTITIONS } from "../../../packages/wire/limits.ts";
import { longerPrefix } from "../../../packages/wire/names.ts";
import { forbidden } from "../../../packages/wire/rights.ts";
import { REPLIES } from "../contract/replies.ts";
import {
  FILTER,
  LISTING,
  OF_TENANT,
  optional,
  removable,
  TENANT_MERGE,
  TENANT_SETTINGS,
  TEXT,
  whole,
} from "../contract/schemas.ts";
import { isMissingTenant } from "../log/directory.ts";
import { tenantInfo } from "../log/open-log.ts";
import { usageOf } from "../log/usage.ts";
import { clearAux } from "../records/auxiliary.ts";
import { commandAsCaller } from "../records/command-quota.ts";
import { serveCount } from "../records/read.ts";
import { ANY_TOKEN, type CallsOf, may, route, TENANT_PATH } from "./call.ts";
import { TENANT_ERASE } from "./erase.ts";
import { TENANT_MOVE } from "./move.ts";

const ONLY_ADMIN = "only the admin token may make, change or delete a tenant";

export const TENANT_CALLS: CallsOf<"tenant"> = {
  "tenant.list": {
    params: LISTING,
    needs: ANY_TOKEN,
    routes: [route("GET", "/v1/tenants", REPLIES.tenants, "List tenants")],
    answerSize: "list",
    forAdmin: async ({ directory }, params) => ({ result: await directory.list(params) }),
    async forService({ directory, rights }, params) {
      const prefix = longerPrefix(params.prefix ?? "", rights.grant.tenantPrefix!);
      return { result: prefix === undefined ? { tenants: [] } : await directory.list({ ...params, prefix }) };
    },
    async forToken({ service, token, tenant }, { prefix = "", after = "" }) {
      const { result, position } = await service.call(token, { name: "tenant.get", params: { tenant } });
      const isListed = tenant.startsWith(prefix) && Buffer.compare(Buffer.from(tenant), Buffer.from(after)) > 0;
      return { result: { tenants: isListed ? [result] : [] }, position };
    },
  },
  "tenant.create": {
    params: { ...OF_TENANT, ...TENANT_SETTINGS, log: optional(TEXT) },
    needs: ANY_TOKEN,
    routes: [route("PUT", TENANT_PATH, REPLIES.madeTenant, "Make a tenant, unless it exists", "maybe")],
    forAdmin: ({ directory, rights }, params) => directory.create(params, rights.actor),
    // Creating is idempotent, so that a program which starts with it also runs under a token that reaches the tenant.
    async forService({ service, token }, { tenant, ...settings }) {
      if (Object.keys(settings).length > 0) throw forbidden(ONLY_ADMIN);
      const { result, position } = await service
        .call(token, { name: "tenant.get", params: { tenant } })
        .catch((error: unknown) => Promise.reject(isMissingTenant(error) ? forbidden(ONLY_ADMIN) : (error as Error)));
      return { result: { ...result, created: false }, position };
    },
    inTenant({ log, tenant }, { tenant: _name, ...settings }) {
      if (Object.keys(settings).length > 0) throw forbidden(ONLY_ADMIN);
      return { ...tenantInfo(log, tenant), created: false };
    },
  },
  "tenant.get": {
    params: OF_TENANT,
    needs: ANY_TOKEN,
    routes: [route("GET", TENANT_PATH, REPLIES.tenant, "Show a tenant")],
    waitsForIndex: true,
    inTenant: ({ log, tenant }) => tenantInfo(log, tenant),
  },
  "tenant.update": {
    params: { ...OF_TENANT, ...removable(TENANT_SETTINGS), merge: TENANT_MERGE },
    needs: may("manage"),
    routes: [route("PATCH", TENANT_PATH, REPLIES.tenant, "Change a tenant's settings")],
    async inTenant(context, { weight, quota, retention, merge }) {
      const { log, rights } = context;
      // A tenant's own token may change only the retention, and only if it reaches all the books.
      if ([weight, quota, merge?.quota].some((each) => each !== undefined) || rights.isService || !rights.isWhole)
        rights.requireAdmin("change this of a tenant");
      const { tenant } = await commandAsCaller(context, {
        type: "updateTenant",
        changes: { weight, quota, retention },
        merge,
      });
      return tenantInfo(log, tenant!);
    },
  },
  "tenant.delete": {
    params: OF_TENANT,
    needs: ANY_TOKEN,
    routes: [route("DELETE", TENANT_PATH, REPLIES.nothing, "Delete a tenant with its books and tokens")],
    forAdmin: ({ directory, rights }, { tenant }) =>
      directory.delete(tenant, rights.actor).then(() => ({ result: {} })),
    inTenant: () => Promise.reject(forbidden(ONLY_ADMIN)),
  },
  "tenant.erase": TENANT_ERASE,
  "tenant.move": TENANT_MOVE,
  "tenant.usage": {
    params: OF_TENANT,
    needs: (rights) => rights.requireOverview("usage"),
    routes: [route("GET", `${TENANT_PATH}/usage`, REPLIES.usage, "Show what a tenant uses, and its quota")],
    waitsForIndex: true,
    inTenant: ({ log, tenant }) => usageOf(log, tenant, true),
  },
  "tenant.access": {
    params: OF_TENANT,
    needs: ANY_TOKEN,
    routes: [route("GET", `${TENANT_PATH}/access`, REPLIES.access, "Show what the caller's token may do in a tenant")],
    inTenant: ({ rights }) => rights.access,
  },
  // As for a read, the rights that it needs depend on its filter, so the handler checks them.
  "tenant.count": {
    params: {
      ...FILTER,
      limit: optional(whole(1, MAX_COUNTED_RECORDS)),
      cursors: optional(Type.Array(whole(), { minItems: 1, maxItems: MAX_GROUP_PARTITIONS })),
      trimsAfter: optional(whole()),
    },
    needs: ANY_TOKEN,
    waitsForIndex: true,
    inTenant: serveCount,
  },
  "tenant.clearAux": {
    params: OF_TENANT,
    needs: may("manage"),
    routes: [route("DELETE", `${TENANT_PATH}/aux`, REPLIES.nothing, "Drop a tenant's auxiliary data")],
    inTenant: clearAux,
  },
};
