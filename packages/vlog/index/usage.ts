/** What each tenant uses, as the fold counts it, and which quota holds for it. */
import type { Quota } from "../../wire/calls.ts";
import { hiddenBookHas } from "../../wire/hidden-books.ts";
import { PRODUCER_IDLE_MS } from "../../wire/limits.ts";
import { SERVICES_TENANT } from "../../wire/names.ts";
import type { Catalog, StoredBookSettings, TenantRow, UsageRow } from "./catalog.ts";

const HOUR_MS = 3_600_000;
const RECLAIMABLE_SHARE = 1 / 256;
const RECLAIMABLE_BYTES = 16 * 1024 * 1024;
const NO_QUOTA: Quota = {};
const UNUSED: UsageRow = {
  appendedRecords: 0,
  appendedBytes: 0,
  readBytes: 0,
  storedBytes: 0,
  progressBytes: 0,
  metadataBytes: 0,
  books: 0,
  tokens: 0,
  producers: [],
};

type Amounts = Partial<Omit<UsageRow, "producers">>;

/** The tenant's quota: its own limits, and the server's defaults for those that it does not set. */
export function quotaOf({ facts }: Catalog, { name, settings }: TenantRow): Quota {
  if (name === SERVICES_TENANT) return NO_QUOTA;
  const { quota: own } = settings;
  return own && facts.defaultQuota ? { ...facts.defaultQuota, ...own } : (own ?? facts.defaultQuota ?? NO_QUOTA);
}

/** The row changes in place, so copy what must outlast the next frame. */
export function usageOf(catalog: Catalog, tenant: number): UsageRow {
  return catalog.usage.of(tenant) ?? UNUSED;
}

export function addUsage(catalog: Catalog, tenant: number, amounts: Amounts, producers?: UsageRow["producers"]): void {
  const usage = catalog.usage.edit(tenant, UNUSED);
  catalog.facts.storedBytes += amounts.storedBytes ?? 0;
  usage.appendedRecords += amounts.appendedRecords ?? 0;
  usage.appendedBytes += amounts.appendedBytes ?? 0;
  usage.readBytes += amounts.readBytes ?? 0;
  usage.storedBytes += amounts.storedBytes ?? 0;
  usage.progressBytes += amounts.progressBytes ?? 0;
  usage.metadataBytes += amounts.metadataBytes ?? 0;
  usage.books += amounts.books ?? 0;
  usage.tokens += amounts.tokens ?? 0;
  if (producers !== undefined) usage.producers = producers;
}

/**
 * Call this after setting `facts.diedAt`. Storage has to search all its files for dead records, so it is told only once
 * enough bytes have died to be worth that.
 */
export function addDeadBytes({ facts }: Catalog, bytes: number): void {
  facts.deadBytes += bytes;
  if (facts.deadBytes < Math.min(facts.storedBytes * RECLAIMABLE_SHARE, RECLAIMABLE_BYTES)) return;
  facts.deadBytes = 0;
  facts.reclaimableAt = facts.diedAt;
}

export function metadataBytesOf(settings: StoredBookSettings | undefined): number {
  return typeof settings?.metadata === "string" ? Buffer.byteLength(settings.metadata) : 0;
}

export function isProgressBook(name: string): boolean {
  return hiddenBookHas(name, "holdsProgress");
}

/** Producers are counted by the hour of their last use. So the count needs no sweep, and verdicts can depend on it. */
export function countProducers(catalog: Catalog, tenant: number, steadyTime: number): number {
  return recentHours(catalog, tenant, steadyTime).reduce((sum, [, count]) => sum + count, 0);
}

/** Moves a producer from the hour in which it was last used, if it ever was, to this one. */
export function useProducer(catalog: Catalog, tenant: number, usedAt: number | undefined, steadyTime: number): void {
  const from = usedAt === undefined ? undefined : hourOf(usedAt);
  const to = hourOf(steadyTime);
  if (from === to) return;
  const hours = new Map(recentHours(catalog, tenant, steadyTime));
  if (from !== undefined) hours.set(from, (hours.get(from) ?? 0) - 1);
  hours.set(to, (hours.get(to) ?? 0) + 1);
  const producers = [...hours].filter(([, count]) => count > 0);
  addUsage(catalog, tenant, {}, producers);
}

function recentHours(catalog: Catalog, tenant: number, steadyTime: number): UsageRow["producers"] {
  return usageOf(catalog, tenant).producers.filter(([hour]) => hour >= hourOf(steadyTime - PRODUCER_IDLE_MS));
}

function hourOf(steadyTime: number): number {
  return Math.floor(steadyTime / HOUR_MS);
}
