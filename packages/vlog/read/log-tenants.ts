/** Finds the tenants that have records in a range of the log. No index lists the records of all tenants together. */
import { SERVICES_TENANT } from "../../wire/names.ts";
import { hashText, type Partition, partitionOfHash } from "../../wire/partition.ts";
import type { TenantRow } from "../index/catalog.ts";
import type { LogIndex } from "../index/log-index.ts";
import { maskOf } from "./posting-scan.ts";

/** Long work. It yields the cost of each of its parts, in about microseconds, and may be paused there. */
export type Work<Result> = Generator<number, Result, void>;

/** The cost of finding a stream in the index. */
export const SEEK_COST: number = 20;
/** How much work goes before others have a turn, while several tenants are active and otherwise. */
const SHARED_SLICE_COST = 300;
const SLICE_COST = 4000;
const WALK_COST = 256;

/** Does one slice of the work. */
export function workSlice<Result>(work: Work<Result>, isShared: boolean): IteratorResult<number, Result> {
  for (let left = isShared ? SHARED_SLICE_COST : SLICE_COST; ;) {
    const step = work.next();
    if (step.done || (left -= step.value) <= 0) return step;
  }
}

/** Gives the test of whether a read is about a tenant. None is about the reserved one. */
export function tenantFilter(prefix: string = "", partition?: Partition): (tenant: TenantRow) => boolean {
  const mask = partition && maskOf(partition);
  return ({ name }) =>
    name.startsWith(prefix) &&
    name !== SERVICES_TENANT &&
    (mask === undefined || mask[partitionOfHash(hashText(name), mask.length)] === 1);
}

/**
 * The ids of all tenants with a record between two seqs, both exclusive, and perhaps of others. They rise, as the
 * index is sorted by them, so that small tenants are found in the block that was read last.
 *
 * Each place names its batch's tenants. But a long range may have millions of places, and then it is cheaper to try
 * every tenant. So it walks the places and lists the tenants side by side, at about the ratio of their costs to the
 * caller, and takes whichever ends first.
 *
 * The places of dropped segments are gone. `withDropped` also asks for the tenants of those, which may be any.
 */
export function* tenantsBetween(
  { places, catalog }: LogIndex,
  after: number,
  before: number,
  { withDropped = false }: { withDropped?: boolean } = {},
): Work<number[]> {
  if (after + 1 >= before) return [];
  const ids = new Set<number>();
  const size = Math.ceil(WALK_COST / SEEK_COST);
  const everyTenant = catalog.tenants.slices(size);
  const listed: number[] = [];
  for (let next = after + 1, cost = 0; ;) {
    const place = places.from(next);
    if (withDropped && (place === undefined || place.first > next)) break;
    if (place === undefined || place.first >= before) return sorted(ids);
    for (const id of place.tenants) ids.add(id);
    next = place.first + place.slots;
    if (next >= before) return sorted(ids);
    cost += 1 + place.tenants.length / 16;
    if (cost < WALK_COST) continue;
    const rows = everyTenant.next().value as [string, TenantRow][];
    for (const [, { id }] of rows) listed.push(id);
    if (rows.length < size) return listed;
    yield cost + size;
    cost = 0;
  }
  for (const rows of everyTenant) {
    for (const [, { id }] of rows) listed.push(id);
    yield size;
  }
  return listed;
}

function sorted(ids: Set<number>): number[] {
  return [...Uint32Array.from(ids).sort()];
}
