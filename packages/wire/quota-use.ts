import type { Quota, QuotaUse, Usage } from "./calls.ts";
import type { ActivityFigures } from "./interference.ts";

export function usedOf(quota: keyof Quota, usage: Usage, activity: ActivityFigures | undefined): number {
  if (quota === "storedBytes") return usage.storedBytes + usage.metadataBytes;
  return isRate(quota) ? (activity?.[quota] ?? 0) : usage[quota];
}

export function isRate(quota: keyof Quota): quota is keyof Quota & `${string}PerSecond` {
  return quota.endsWith("PerSecond");
}

/** What a tenant uses of each quota that it has, the fullest first. */
export function quotaUsesOf(usage: Usage, activity: ActivityFigures | undefined): QuotaUse[] {
  return (Object.entries(usage.quota) as [keyof Quota, number][])
    .map(([quota, limit]) => ({ quota, used: usedOf(quota, usage, activity), limit }))
    .sort((a, b) => shareOf(b) - shareOf(a));
}

/** A limit of 0 counts as full. */
export function shareOf({ used, limit }: Pick<QuotaUse, "used" | "limit">): number {
  return limit === 0 ? 1 : used / limit;
}
