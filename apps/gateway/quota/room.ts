/** The quotas of stored bytes and of tags. The gateway judges them, so that a refused append's body is never stored. */
import type { Admitted } from "../../../packages/vlog/admit.ts";
import { DecodedAppends } from "../../../packages/vlog/frame-header.ts";
import type { Command } from "../../../packages/vlog/index/commands.ts";
import { idOfKey, streamKey, tagOfStream } from "../../../packages/vlog/index/keys.ts";
import { overQuota } from "../../../packages/vlog/index/refusals.ts";
import { hasTag } from "../../../packages/vlog/index/tag-counts.ts";
import { isProgressBook, metadataBytesOf, quotaOf, usageOf } from "../../../packages/vlog/index/usage.ts";
import { ByteReader } from "../../../packages/wire/bytes.ts";
import type { Quota } from "../../../packages/wire/calls.ts";
import { type Problem, WeftlogError } from "../../../packages/wire/errors.ts";
import type { Visit } from "../service/visit.ts";

/** Groups' cursors and streams' renewals are never refused while a tenant has less of them than this. */
const PROGRESS_BYTES = 64 * 1024 * 1024;

const decoded = new DecodedAppends();

/** What some appends would add. */
interface Need {
  bytes: number;
  /** The streams of tags that are not in use yet. */
  tags: Set<string>;
}

export interface Room {
  /** By the index of the append. */
  refusals: Map<number, Problem>;
  /** To be called when the frame has its verdict. Until then the room of the other appends is kept for them. */
  release(): void;
}

export function limitsRoom({ log, tenant }: Visit): boolean {
  const { storedBytes, tags } = quotaOf(log.catalog, tenant);
  return storedBytes !== undefined || tags !== undefined;
}

/** Nothing is refused on a count that misses a trim. A tenant's frames wait for the same count, and so keep their order. */
export async function findRoom(visit: Visit, admitted: Admitted): Promise<Room> {
  const { log, tenant } = visit;
  const { refunds, tagCounts } = log.role.index;
  const { promised } = log.accounts.of(tenant.id);
  const quota = quotaOf(log.catalog, tenant);
  const countsTags = quota.tags !== undefined;
  if (promised.recount === undefined && (!countsTags || tagCounts.of(tenant.id).tags !== undefined)) {
    const room = takeRoom(visit, quota, admitted);
    const isStale = (): boolean => refunds.isOwed(tenant.id) || (countsTags && tagCounts.of(tenant.id).isStale);
    if (room.refusals.size === 0 || !isStale()) return room;
    room.release();
  }
  await (promised.recount ??= log.recount(tenant.id, countsTags).finally(() => (promised.recount = undefined)));
  return takeRoom(visit, quota, admitted);
}

/** Keeps room for what a command adds to a book's metadata, until the function that it gives is called. */
export async function roomForMetadata(visit: Visit, command: Command): Promise<() => void> {
  const { log, tenant } = visit;
  const { storedBytes } = quotaOf(log.catalog, tenant);
  const isOfBook = command.type === "createBook" || command.type === "updateBook";
  if (!isOfBook || storedBytes === undefined || tenant.importingAt !== undefined) return () => {};
  const metadata = (command.type === "createBook" ? command.settings : command.changes).metadata ?? undefined;
  const old = log.catalog.book(tenant.id, command.book)?.settings ?? {};
  const need: Need = { bytes: metadataBytesOf({ metadata }) - metadataBytesOf(old), tags: new Set() };
  if (need.bytes <= 0) return () => {};
  await log.recount(tenant.id, false);
  const { promised } = log.accounts.of(tenant.id);
  const { progressBytes, metadataBytes } = usageOf(log.catalog, tenant.id);
  const isProgress = isProgressBook(command.book) && progressBytes + metadataBytes + promised.bytes < PROGRESS_BYTES;
  const problem = isProgress ? undefined : refusalOf(visit, { storedBytes }, need);
  if (problem !== undefined) throw WeftlogError.from(problem);
  promised.bytes += need.bytes;
  return () => void (promised.bytes -= need.bytes);
}

/** Judges on the counts as they stand. */
export function takeRoom(visit: Visit, quota: Quota, { header, slots }: Admitted): Room {
  const { promised } = visit.log.accounts.of(visit.tenant.id);
  const refusals = new Map<number, Problem>();
  const taken: Need = { bytes: 0, tags: new Set() };
  decode(header, slots);
  const isProgress = Array.from({ length: decoded.books }, (_, book) => isProgressBook(decoded.nameKey(book)));
  for (let append = 0; append < decoded.appends; append++) {
    if (decoded.stubs.has(append)) continue;
    const [start, end] = [decoded.firstRecord[append]!, decoded.firstRecord[append + 1]!];
    const need = needOf(visit, start, end, quota.tags !== undefined);
    const problem = refusalOf(visit, quota, need);
    if (problem !== undefined && !isSpared(visit, isProgress, start, end)) {
      refusals.set(append, problem);
      continue;
    }
    taken.bytes += need.bytes;
    promised.bytes += need.bytes;
    for (const stream of need.tags) {
      if (!taken.tags.has(stream)) promised.tags.set(stream, (promised.tags.get(stream) ?? 0) + 1);
      taken.tags.add(stream);
    }
  }
  const release = (): void => {
    promised.bytes -= taken.bytes;
    for (const stream of taken.tags) {
      const frames = (promised.tags.get(stream) ?? 0) - 1;
      // Once the index counts a tag, the other frames that bring it must not count it again.
      if (frames <= 0 || isInUse(visit, stream)) promised.tags.delete(stream);
      else promised.tags.set(stream, frames);
    }
  };
  return { refusals, release };
}

function isInUse({ log, tenant }: Visit, stream: string): boolean {
  const book = log.catalog.bookById(tenant.id, idOfKey(stream, 4));
  return book !== undefined && hasTag(log.role.index, tenant.id, book, tagOfStream(stream));
}

function decode(header: Uint8Array, slots: number): void {
  const reader = new ByteReader(header);
  // The tenant, the slots, the length and the kind.
  for (let field = 0; field < 4; field++) reader.varint();
  decoded.decode(reader, slots);
}

function needOf({ log, tenant }: Visit, start: number, end: number, countsTags: boolean): Need {
  const need: Need = { bytes: 0, tags: new Set() };
  for (let record = start; record < end; record++) {
    need.bytes += decoded.size[record]!;
    const tags = countsTags ? decoded.tags[record] : undefined;
    const book = tags && log.catalog.bookByKey(tenant.id, decoded.nameKey(decoded.book[record]!));
    if (book === undefined) continue;
    for (const tag of tags!) {
      if (!hasTag(log.role.index, tenant.id, book, tag)) need.tags.add(streamKey(tenant.id, book.id, tag));
    }
  }
  return need;
}

function refusalOf({ log, tenant }: Visit, { storedBytes, tags }: Quota, need: Need): Problem | undefined {
  const { promised } = log.accounts.of(tenant.id);
  const usage = usageOf(log.catalog, tenant.id);
  if (usage.storedBytes + usage.metadataBytes + promised.bytes + need.bytes > (storedBytes ?? Infinity)) {
    return overQuota("storedBytes", storedBytes!);
  }
  let added = 0;
  for (const stream of need.tags) if (!promised.tags.has(stream)) added++;
  if (added === 0) return undefined;
  const inUse = (log.role.index.tagCounts.of(tenant.id).tags ?? 0) + promised.tags.size;
  return inUse + added > tags! ? overQuota("tags", tags!) : undefined;
}

function isSpared({ log, tenant }: Visit, isProgress: boolean[], start: number, end: number): boolean {
  const isAllProgress = decoded.book.subarray(start, end).every((book) => isProgress[book]);
  return isAllProgress && usageOf(log.catalog, tenant.id).progressBytes < PROGRESS_BYTES;
}
