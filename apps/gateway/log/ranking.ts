/** Searches and sorts all tenants. Each log ranks its own, and the gateway that was asked merges their best. */
import type { TenantRow } from "../../../packages/vlog/contract.ts";
import type { RankedTenant, RankingOptions } from "../../../packages/wire/calls.ts";
import type { ActivityFigures, TenantActivity } from "../../../packages/wire/interference.ts";
import { quotaUsesOf, shareOf } from "../../../packages/wire/quota-use.ts";
import type { OpenLog } from "./open-log.ts";
import { usageOf } from "./usage.ts";

const SLICE_TENANTS = 256;
const BY_NAME = new Intl.Collator("en", { numeric: true });

export interface LogRanking {
  tenants: RankedTenant[];
  total: number;
}

/** The first `count` of the log's tenants. It finds a tenant's usage only if the order or the reply needs it. */
export async function rankInLog(
  log: OpenLog,
  { search = "", sort }: RankingOptions,
  count: number,
  active: TenantActivity[],
): Promise<LogRanking> {
  const { vlog, scheduler } = log;
  const activities = new Map(active.map(({ tenant, ...figures }) => [tenant, figures]));
  const rowOf = async (tenant: TenantRow, at: number): Promise<RankedTenant> => {
    if (at % SLICE_TENANTS === SLICE_TENANTS - 1) await scheduler.queueUp("");
    const usage = await usageOf(log, tenant, vlog.quota(tenant).tags !== undefined);
    const activity = activities.get(tenant.name);
    const [fullest] = quotaUsesOf(usage, activity);
    const { storedBytes } = usage;
    return {
      name: tenant.name,
      log: log.name,
      storedBytes,
      ...(fullest && { fullest }),
      ...(activity && { activity }),
    };
  };
  const wanted = folded(search.trim());
  const found = (await vlog.listTenants()).filter(({ name }) => wanted === "" || folded(name).includes(wanted));
  const ranked = [];
  for (const [at, tenant] of found.entries()) {
    const isLimited = sort === "quota" && Object.keys(vlog.quota(tenant)).length > 0;
    const row = isLimited ? await rowOf(tenant, at) : { name: tenant.name, activity: activities.get(tenant.name) };
    ranked.push({ tenant, row });
  }
  const order = orderOf(sort);
  const tenants: RankedTenant[] = [];
  for (const { tenant, row } of ranked.sort((a, b) => order(a.row, b.row)).slice(0, count))
    tenants.push("log" in row ? row : await rowOf(tenant, tenants.length));
  return { tenants, total: found.length };
}

type Sortable = Pick<RankedTenant, "name" | "fullest"> & { activity?: ActivityFigures | undefined };

export function orderOf(sort: RankingOptions["sort"]): (a: Sortable, b: Sortable) => number {
  const scoreOf = ({ fullest, activity }: Sortable): number => {
    if (sort === "quota") return fullest ? shareOf(fullest) : -1;
    if (sort !== "load" || activity === undefined) return -1;
    return activity.appendBytesPerSecond + activity.readBytesPerSecond + (activity.refusedBy ? 2 ** 50 : 0);
  };
  return (a, b) => scoreOf(b) - scoreOf(a) || BY_NAME.compare(a.name, b.name) || (a.name < b.name ? -1 : 1);
}

function folded(text: string): string {
  return text.normalize("NFKC").toLowerCase();
}
