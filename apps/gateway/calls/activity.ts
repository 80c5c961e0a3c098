/** What tenants have been doing, from the ledgers of all gateways. */
import { activityOf, historyOf, type NamedCounts, type NamedHistory } from "../../../packages/vlog/contract.ts";
import { type Ranking, type RankingOptions, TENANT_SORTS } from "../../../packages/wire/calls.ts";
import { hasCode, invalid } from "../../../packages/wire/errors.ts";
import type { Activity, ActivityHistory } from "../../../packages/wire/interference.ts";
import { DEFAULT_LIST_ITEMS, MAX_LIST_ITEMS } from "../../../packages/wire/limits.ts";
import { Rights } from "../../../packages/wire/rights.ts";
import { addressOf } from "../auth/tokens.ts";
import { REPLIES } from "../contract/replies.ts";
import { choice, OF_TENANT, optional, PAGING, TEXT } from "../contract/schemas.ts";
import { askLog, type GatewayLogs } from "../log/logs.ts";
import { orderOf } from "../log/ranking.ts";
import { adminCall, ANY_TOKEN, type CallsOf, type GatewayContext, route, TENANT_PATH } from "./call.ts";

export const ACTIVITY_CALLS: CallsOf<"activity"> = {
  "activity.get": {
    params: {},
    needs: ANY_TOKEN,
    routes: [route("GET", "/v1/activity", REPLIES.activity, "Show tenants' recent rates, latency and waits")],
    forAdmin: async ({ logs }) => ({ result: await activity(logs) }),
    forToken: async (context) => ({ result: await activity(context.logs, await ownId(context, context.tenant)) }),
  },
  "activity.history": adminCall(
    {},
    (logs) => history(logs),
    route("GET", "/v1/activity/history", REPLIES.history, "Show all tenants' rates and latency over the last minutes"),
  ),
  "activity.ofTenant": {
    params: OF_TENANT,
    needs: ANY_TOKEN,
    routes: [
      route(
        "GET",
        `${TENANT_PATH}/activity`,
        REPLIES.tenantHistory,
        "Show a tenant's rates and latency over the last minutes",
      ),
    ],
    async forAdmin({ logs, directory }, { tenant }) {
      return { result: await tenantHistory(logs, (await directory.currentRow(tenant)).id) };
    },
    forToken: async (context, { tenant }) => ({
      result: await tenantHistory(context.logs, await ownId(context, tenant)),
    }),
  },
  "activity.rank": {
    ...adminCall<"activity.rank">(
      { search: optional(TEXT), sort: optional(choice(TENANT_SORTS)), ...PAGING },
      rank,
      route("GET", "/v1/usage", REPLIES.ranking, "Search all tenants, and sort them by load or by their fullest quota"),
    ),
    answerSize: "list",
  },
};

/** The id of the token's tenant, if that is the named one and the token may see its activity. */
async function ownId({ logs, directory, service, token }: GatewayContext, tenant: string): Promise<number> {
  const { result } = await service.call(token, { name: "tenant.access", params: { tenant } });
  new Rights(result).requireOverview("activity");
  await logs.scheduler.queueUp(tenant);
  return addressOf(token)?.tenant ?? (await directory.currentRow(tenant)).id;
}

/** Of every tenant, or `only` of the one with that id. */
async function activity(logs: GatewayLogs, only?: number): Promise<Activity> {
  return activityOf((await logs.askLedgers({ about: "counts", only })) as NamedCounts[]);
}

async function history(logs: GatewayLogs, only?: number): Promise<ActivityHistory> {
  const nowMs = Date.now();
  return historyOf((await logs.askLedgers({ about: "history", only })) as NamedHistory[], nowMs);
}

async function tenantHistory(logs: GatewayLogs, id: number): Promise<Omit<ActivityHistory, "tenants">> {
  const { stepSeconds, points } = await history(logs, id);
  return { stepSeconds, points };
}

async function rank(logs: GatewayLogs, options: RankingOptions): Promise<Ranking> {
  const { after = "0", limit = DEFAULT_LIST_ITEMS } = options;
  if (!/^\d+$/.test(after)) throw invalid("after", "must be the next of the page before");
  const end = Number(after) + limit;
  if (end > MAX_LIST_ITEMS)
    throw invalid("after", `and limit reach past the first ${MAX_LIST_ITEMS} tenants; search, or use /v1/tenants`);
  const { tenants: active } = await activity(logs);
  const names = [...logs.names];
  const parts = await Promise.all(
    names.map((_, log) =>
      askLog(logs, log, "rankTenants", options, end, active).catch((error: unknown) => {
        if (!hasCode(error, "unavailable", "outcome_unknown")) throw error;
      }),
    ),
  );
  const total = parts.reduce((sum, part) => sum + (part?.total ?? 0), 0);
  const ranked = parts.flatMap((part) => part?.tenants ?? []).sort(orderOf(options.sort));
  return {
    tenants: ranked.slice(Number(after), end),
    ...(end < Math.min(total, MAX_LIST_ITEMS) && { next: String(end) }),
    total,
    absent: names.filter((_, log) => parts[log] === undefined),
  };
}
