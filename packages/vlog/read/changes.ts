import type { ChangesPage, ChangesQuery, ListedTenant, TenantChange, WatchedStream } from "../../wire/changes.ts";
import { MAX_CHANGED_TENANTS } from "../../wire/limits.ts";
/** The feed of changes. It looks only at the index, and at two postings for each stream of a tenant that moved. */
import type { WithinBooks } from "../../wire/requests.ts";
import type { Catalog, TenantRow } from "../index/catalog.ts";
import { isElsewhere } from "../index/refusals.ts";
import { keyOfId, keyOfSeq } from "../index/store/keys.ts";
import { SEEK_COST, tenantFilter, tenantsBetween, type Work } from "./log-tenants.ts";
import { PostingScan, type ScanContext, SHORT_STEP } from "./posting-scan.ts";

const SLICE_LOSSES = 64;

export interface FeedQuery extends Omit<ChangesQuery, "waitMs"> {
  streams: (WatchedStream & WithinBooks)[];
  tenantPrefix: string | undefined;
}

interface Moved {
  tenant: TenantRow;
  first: number;
}

export function listedTenant({ id, name, settings }: TenantRow): ListedTenant {
  return { id, name, weight: settings.weight ?? 1 };
}

/** One page, as of the index's position when it starts. It lists `most` tenants at most. */
export function* findChanges(
  context: ScanContext,
  { after, streams, tenantPrefix, partition }: FeedQuery,
  most: number = MAX_CHANGED_TENANTS,
): Work<ChangesPage> {
  const { index } = context;
  const { catalog, position } = index;
  const isWanted = tenantFilter(tenantPrefix, partition);
  const moved: Moved[] = [];
  let before = position + 1;
  const sortAndCut = (): void => {
    moved.sort((a, b) => a.first - b.first);
    before = moved.splice(most)[0]?.first ?? before;
  };
  const ids = new Set(yield* tenantsBetween(index, after, before, { withDropped: true }));
  catalog.importEnds.scan("", keyOfSeq(after + 1), (_key, { tenant }) => Boolean(ids.add(tenant)));
  for (const id of ids) {
    const tenant = catalog.tenant(id);
    yield 1;
    if (tenant === undefined || tenant.importingAt !== undefined || isElsewhere(tenant) || !isWanted(tenant)) continue;
    // Imported records have the seqs of another log. They count as appended when the import ends.
    const isImport = importEndOf(tenant) > after;
    // A tenant that has moved lacks its trimmed records, and may have work due later, so it is listed in any case.
    const hasMoved = isImport && tenant.isCopy && streams.some(({ book }) => !book || catalog.book(id, book));
    const seq = hasMoved ? 1 : yield* edgeOf(context, id, streams, isImport ? 0 : after, before, "forward");
    const first = Math.max(seq, importEndOf(tenant));
    if (seq > 0 && first < before && moved.push({ tenant, first }) >= 2 * most) sortAndCut();
  }
  sortAndCut();
  const tenants: TenantChange[] = [];
  for (const { tenant, first } of moved) {
    const { id, name, weight } = listedTenant(tenant);
    const last = yield* edgeOf(context, id, streams, first, before, "backward");
    tenants.push({
      id,
      name,
      weight,
      seq: Math.max(first, last),
      time: Math.min(index.places.timeFrom(first), index.state.time),
    });
  }
  return { tenants, cursor: Math.max(after, before - 1), more: before <= position };
}

/** 0 if it was not imported. For an import of format 1, a seq between the imported ones and the tenant's later ones. */
function importEndOf({ importedAt, importedThrough }: TenantRow): number {
  return importedAt ?? (importedThrough === undefined ? 0 : importedThrough + 1);
}

/**
 * The tenant's first or last seq in any of the streams between two seqs, both exclusive; or 0 if it has none. Trimmed
 * records count, since a consumer that is not woken for them would never report their loss.
 */
function* edgeOf(
  context: ScanContext,
  tenant: number,
  streams: FeedQuery["streams"],
  after: number,
  before: number,
  direction: "forward" | "backward",
): Work<number> {
  const { catalog } = context.index;
  let edge = 0;
  const offer = (seq: number): void => {
    if (seq <= after || seq >= before) return;
    edge = seq;
    if (direction === "backward") after = seq;
    else before = seq;
  };
  for (const { book, bookPrefix, books, tags } of streams) {
    if (after + 1 >= before) break;
    const scan = new PostingScan(context, { tenant, book, bookPrefix, books, tags, after, before, direction });
    if (book !== undefined && scan.book === undefined) continue;
    for (let count = 1; !scan.isAtEnd; count = Math.min(8 * count, SHORT_STEP.postings)) {
      const found = scan.step(count, Infinity).find((each) => scan.bookOf(each.book) !== undefined);
      yield SEEK_COST * (tags?.length || 1) + count / 4;
      if (found === undefined) continue;
      offer(found.seq);
      break;
    }
    // A purge notes a loss before it removes the postings, so this order misses none that runs meanwhile.
    for (const floor of yield* purgedFloors(catalog, tenant, scan, after)) offer(floor);
  }
  return edge;
}

/** The floors past `after` of the scan's books whose trimmed postings were purged. Their tags are not known any more. */
function* purgedFloors(catalog: Catalog, tenant: number, scan: PostingScan, after: number): Work<number[]> {
  const floors: number[] = [];
  if ((scan.book?.floor ?? catalog.tenant(tenant)?.diedAt ?? 0) <= after) return floors;
  const key = keyOfId(tenant);
  for (const rows of catalog.losses.slices(SLICE_LOSSES, key, key + keyOfSeq(after + 1))) {
    for (const [, { book, floor }] of rows) if (floor > after && scan.bookOf(book)?.id === book) floors.push(floor);
    yield SEEK_COST + 4 * rows.length;
  }
  return floors;
}
