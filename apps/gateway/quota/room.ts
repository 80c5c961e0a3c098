/** The quotas of stored bytes and of tags. The gateway judges them, so that a refused append's body is never stored. */
import type { Admitted } from "../../../packages/vlog/admit.ts";
import { DecodedAppends } from "../../../packages/vlog/frame-header.ts";
import type { BookRow } from "../../../packages/vlog/index/catalog.ts";
import type { Command } from "../../../packages/vlog/index/commands.ts";
import { idOfKey, streamKey, tagOfStream } from "../../../packages/vlog/index/keys.ts";
import { overQuota } from "../../../packages/vlog/index/refusals.ts";
import { hasFreshTag, hasTag } from "../../../packages/vlog/index/tag-counts.ts";
import { isProgressBook, metadataBytesOf, quotaOf, usageOf } from "../../../packages/vlog/index/usage.ts";
import { ByteReader } from "../../../packages/wire/bytes.ts";
import type { Quota } from "../../../packages/wire/calls.ts";
import { type Problem, WeftlogError } from "../../../packages/wire/errors.ts";
import { nextSlice, type Visit } from "../service/visit.ts";

/** Groups' cursors and streams' renewals are never refused while a tenant has less of them than this. */
const PROGRESS_BYTES = 64 * 1024 * 1024;

/** A frame with a larger header may have too many tags to look them all up in one go. */
const QUICK_HEADER_BYTES = 4096;
const SLICE_SEARCHES = 256;
/** Other gateways' frames may never stop coming. */
const MOST_RECOUNTS = 4;

const decoded = new DecodedAppends();

/** What some appends would add. */
interface Need {
  bytes: number;
  /** The streams of tags that are not in use yet. */
  tags: Set<string>;
}

type IsNew = (book: BookRow, tag: string, stream: string) => boolean;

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

/** Nothing is refused on a stale count. A tenant's frames wait in one line, and so keep their order. */
export async function findRoom(visit: Visit, admitted: Admitted): Promise<Room> {
  const { log, tenant } = visit;
  const { refunds, tagCounts } = log.role.index;
  const { promised } = log.accounts.of(tenant.id);
  const quota = quotaOf(log.catalog, tenant);
  const countsTags = quota.tags !== undefined;
  const isLarge = countsTags && admitted.header.length > QUICK_HEADER_BYTES;
  const tryNow = (unused?: Set<string>): Room | undefined => {
    if (countsTags && tagCounts.of(tenant.id).tags === undefined) return undefined;
    const room = takeRoom(visit, quota, admitted, unused);
    if (room.refusals.size === 0) return room;
    if (!refunds.isOwed(tenant.id) && !(countsTags && tagCounts.of(tenant.id).isStale)) return room;
    room.release();
    return undefined;
  };
  const inTurn = async (): Promise<Room> => {
    const unused = isLarge ? await unusedTags(visit, admitted) : undefined;
    const room = tryNow(unused);
    if (room !== undefined) return room;
    // The large frames that were ahead of this one may have been folded while the tags were counted.
    for (
      let counts = 0;
      counts === 0 || (counts < MOST_RECOUNTS && countsTags && tagCounts.of(tenant.id).hasGuessed);
      counts++
    ) {
      await log.recount(tenant.id, countsTags);
    }
    return takeRoom(visit, quota, admitted, isLarge ? await unusedTags(visit, admitted) : undefined);
  };
  const quick = promised.waiting === 0 && !isLarge ? tryNow() : undefined;
  if (quick !== undefined) return quick;
  promised.waiting++;
  return promised.line.join("", inTurn).finally(() => promised.waiting--);
}

/** The streams of the frame's tags that are not in use. Each may take a search of the index, so this goes in slices. */
async function unusedTags(visit: Visit, { header, slots }: Admitted): Promise<Set<string>> {
  await nextSlice(visit);
  decode(header, slots);
  const streams = new Set<string>();
  for (let append = 0; append < decoded.appends; append++) {
    if (decoded.stubs.has(append)) continue;
    const { tags } = needOf(visit, decoded.firstRecord[append]!, decoded.firstRecord[append + 1]!, () => true);
    for (const stream of tags) streams.add(stream);
  }
  let searches = 0;
  for (const stream of streams) {
    if (++searches % SLICE_SEARCHES === 0) await nextSlice(visit);
    if (isInUse(visit, stream)) streams.delete(stream);
  }
  return streams;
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

/** Judges on the counts as they stand. `unused` is what `unusedTags` gave a moment ago. */
export function takeRoom(visit: Visit, quota: Quota, { header, slots }: Admitted, unused?: Set<string>): Room {
  const { promised } = visit.log.accounts.of(visit.tenant.id);
  const refusals = new Map<number, Problem>();
  const taken: Need = { bytes: 0, tags: new Set() };
  const { index } = visit.log.role;
  const { id } = visit.tenant;
  const isNew: IsNew = (book, tag, stream) =>
    unused === undefined ? !hasTag(index, id, book, tag) : unused.has(stream) && !hasFreshTag(index, id, book, tag);
  decode(header, slots);
  const isProgress = Array.from({ length: decoded.books }, (_, book) => isProgressBook(decoded.nameKey(book)));
  for (let append = 0; append < decoded.appends; append++) {
    if (decoded.stubs.has(append)) continue;
    const [start, end] = [decoded.firstRecord[append]!, decoded.firstRecord[append + 1]!];
    const need = needOf(visit, start, end, quota.tags === undefined ? undefined : isNew);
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

function needOf({ log, tenant }: Visit, start: number, end: number, isNew: IsNew | undefined): Need {
  const need: Need = { bytes: 0, tags: new Set() };
  for (let record = start; record < end; record++) {
    need.bytes += decoded.size[record]!;
    const tags = isNew ? decoded.tags[record] : undefined;
    const book = tags && log.catalog.bookByKey(tenant.id, decoded.nameKey(decoded.book[record]!));
    if (book === undefined) continue;
    for (const tag of tags!) {
      const stream = streamKey(tenant.id, book.id, tag);
      if (isNew!(book, tag, stream)) need.tags.add(stream);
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
