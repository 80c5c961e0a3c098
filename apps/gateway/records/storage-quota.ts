import type { BookRow } from "../../../packages/vlog/index/catalog.ts";
import type { Command } from "../../../packages/vlog/index/commands.ts";
import { DecodedAppends } from "../../../packages/vlog/index/frame-header.ts";
import { overQuota } from "../../../packages/vlog/index/refusals.ts";
import { streamKey, streamOfTag } from "../../../packages/vlog/index/store/keys.ts";
import { hasFreshTag, hasTag } from "../../../packages/vlog/index/tag-counts.ts";
import { isProgressBook, metadataBytesOf, quotaOf, usageOf } from "../../../packages/vlog/index/usage.ts";
/** The quotas of stored bytes and of tags. The gateway judges them, so that a refused append's body is never stored. */
import type { Admitted } from "../../../packages/vlog/write/admit.ts";
import { ByteReader } from "../../../packages/wire/bytes.ts";
import type { Quota } from "../../../packages/wire/calls.ts";
import { type Problem, WeftlogError } from "../../../packages/wire/errors.ts";
import type { Overdraft } from "../../../packages/wire/frame.ts";
import { HIDDEN_MARK } from "../../../packages/wire/names.ts";
import { inSlices, type TenantContext } from "../auth/tenant-context.ts";

/** Groups' cursors and streams' renewals are never refused while a tenant has less of them than this. */
const PROGRESS_BYTES = 64 * 1024 * 1024;

/**
 * How far past the quotas each overdraft reaches. A library has to write, such as an acknowledgement, before it can
 * trim. Draining may keep what it writes, so it must leave room for that.
 */
const OVERDRAFT_SIZES: Record<Overdraft, { storedBytes: number; tags: number }> = {
  drain: { storedBytes: 32 * 1024 * 1024, tags: 32_768 },
  upkeep: { storedBytes: 64 * 1024 * 1024, tags: 65_536 },
};

/** A frame with a larger header may have too many tags to look them all up in one go. */
const QUICK_HEADER_BYTES = 4096;
const SLICE_TAGS = 256;
/** Other gateways' frames may never stop coming. */
const MOST_RECOUNTS = 4;

const decoded = new DecodedAppends();

/** A tag of one book. `parent` is the book's stream. */
interface BookTag {
  book: BookRow;
  parent: string;
  tag: string;
}

/** What an append, or a command, would add. */
interface Need {
  bytes: number;
  /** The tags that are not in use yet, by their streams. */
  tags: Map<string, BookTag>;
}

interface AppendNeed extends Need {
  append: number;
  /** Whether it writes only groups' cursors and streams' renewals. */
  isProgress: boolean;
  /** The one that it asks for, if it writes only to hidden books. */
  overdraft: Overdraft | undefined;
}

export interface Room {
  /** By the index of the append. */
  refusals: Map<number, Problem>;
  /** To be called when the frame has its verdict. Until then the room of the other appends is kept for them. */
  release(): void;
}

export function limitsRoom({ log, tenant }: TenantContext): boolean {
  const { storedBytes, tags } = quotaOf(log.catalog, tenant);
  return storedBytes !== undefined || tags !== undefined;
}

/** Nothing is refused on a stale count. A tenant's frames wait in one line, and so keep their order. */
export async function findRoom(context: TenantContext, admitted: Admitted): Promise<Room> {
  const { log, tenant } = context;
  const { trimmedBytes, tagCounts } = log.role.index;
  const { promised } = log.accounts.of(tenant.id);
  const quota = quotaOf(log.catalog, tenant);
  const countsTags = quota.tags !== undefined;
  const isLarge = countsTags && admitted.header.length > QUICK_HEADER_BYTES;
  const tryNow = (needs: AppendNeed[]): Room | undefined => {
    if (countsTags && tagCounts.of(tenant.id).tags === undefined) return undefined;
    const room = takeRoom(context, quota, needs);
    if (room.refusals.size === 0) return room;
    if (!trimmedBytes.isOwed(tenant.id) && !(countsTags && tagCounts.of(tenant.id).isStale)) return room;
    room.release();
    return undefined;
  };
  const lookUp = async (): Promise<AppendNeed[]> =>
    isLarge ? inSlices(context, findNeeds(context, quota, admitted)) : needsOf(context, quota, admitted);
  const inTurn = async (): Promise<Room> => {
    const room = tryNow(await lookUp());
    if (room !== undefined) return room;
    // The large frames that were ahead of this one may have been folded while the tags were counted.
    for (
      let counts = 0;
      counts === 0 || (counts < MOST_RECOUNTS && countsTags && tagCounts.of(tenant.id).hasGuessed);
      counts++
    ) {
      await log.recount(tenant.id, countsTags);
    }
    return takeRoom(context, quota, await lookUp());
  };
  const quick = promised.waiting === 0 && !isLarge ? tryNow(needsOf(context, quota, admitted)) : undefined;
  if (quick !== undefined) return quick;
  promised.waiting++;
  return promised.line.join("", inTurn).finally(() => promised.waiting--);
}

export function needsOf(context: TenantContext, quota: Quota, admitted: Admitted): AppendNeed[] {
  const steps = findNeeds(context, quota, admitted);
  for (let step = steps.next(); ; step = steps.next()) if (step.done) return step.value;
}

/** Each tag may take a search of the index, so it yields between slices of them. */
function* findNeeds({ log, tenant }: TenantContext, quota: Quota, admitted: Admitted): Generator<void, AppendNeed[]> {
  const { header, slots, overdrafts } = admitted;
  decode(header, slots);
  const names = Array.from({ length: decoded.books }, (_, book) => decoded.nameKey(book));
  const isProgress = names.map(isProgressBook);
  const needs: AppendNeed[] = [];
  // Taken out before the first yield, since other frames will use the decoder meanwhile.
  const tagged: { need: Need; name: string; tags: string[] }[] = [];
  for (let append = 0; append < decoded.appends; append++) {
    if (decoded.stubs.has(append)) continue;
    const need: AppendNeed = {
      append,
      bytes: 0,
      tags: new Map(),
      isProgress: true,
      overdraft: overdrafts?.get(append),
    };
    for (let record = decoded.firstRecord[append]!; record < decoded.firstRecord[append + 1]!; record++) {
      const [book, tags] = [decoded.book[record]!, decoded.tags[record]];
      need.bytes += decoded.size[record]!;
      need.isProgress &&= isProgress[book]!;
      if (need.overdraft !== undefined && !names[book]!.includes(HIDDEN_MARK)) need.overdraft = undefined;
      if (tags !== undefined && quota.tags !== undefined) tagged.push({ need, name: names[book]!, tags });
    }
    needs.push(need);
  }
  const isNew = new Map<string, boolean>();
  for (const { need, name, tags } of tagged) {
    const book = log.catalog.bookByKey(tenant.id, name);
    if (book === undefined) continue;
    const parent = streamKey(tenant.id, book.id);
    for (const tag of tags) {
      const stream = streamOfTag(parent, tag);
      if (!isNew.has(stream)) {
        isNew.set(stream, !hasTag(log.role.index, tenant.id, book, tag));
        if (isNew.size % SLICE_TAGS === 0) yield;
      }
      if (isNew.get(stream)) need.tags.set(stream, { book, parent, tag });
    }
  }
  return needs;
}

/** Keeps room for what a command adds to a book's metadata, until the function that it gives is called. */
export async function roomForMetadata(context: TenantContext, command: Command): Promise<() => void> {
  const { log, tenant } = context;
  const { storedBytes } = quotaOf(log.catalog, tenant);
  const isOfBook = command.type === "createBook" || command.type === "updateBook";
  if (!isOfBook || storedBytes === undefined || tenant.importingAt !== undefined) return () => {};
  const metadata = (command.type === "createBook" ? command.settings : command.changes).metadata ?? undefined;
  const old = log.catalog.book(tenant.id, command.book)?.settings ?? {};
  const need: Need = { bytes: metadataBytesOf({ metadata }) - metadataBytesOf(old), tags: new Map() };
  if (need.bytes <= 0) return () => {};
  await log.recount(tenant.id, false);
  const { promised } = log.accounts.of(tenant.id);
  const { progressBytes, metadataBytes } = usageOf(log.catalog, tenant.id);
  const isProgress = isProgressBook(command.book) && progressBytes + metadataBytes + promised.bytes < PROGRESS_BYTES;
  const problem = isProgress ? undefined : refusalOf(context, { storedBytes }, need);
  if (problem !== undefined) throw WeftlogError.from(problem);
  promised.bytes += need.bytes;
  return () => void (promised.bytes -= need.bytes);
}

/** Judges on the counts as they stand. */
export function takeRoom(context: TenantContext, quota: Quota, needs: AppendNeed[]): Room {
  const { log, tenant } = context;
  const { index } = log.role;
  const { promised } = log.accounts.of(tenant.id);
  const refusals = new Map<number, Problem>();
  const taken: Need = { bytes: 0, tags: new Map() };
  for (const need of needs) {
    // Another frame may have brought a tag into use since the needs were found.
    for (const [stream, { book, parent, tag }] of need.tags)
      if (hasFreshTag(index, book, parent, tag)) need.tags.delete(stream);
    const problem = refusalOf(context, quota, need);
    if (problem !== undefined && !isExempt(context, quota, need)) {
      refusals.set(need.append, problem);
      continue;
    }
    taken.bytes += need.bytes;
    promised.bytes += need.bytes;
    for (const [stream, tag] of need.tags) {
      if (!taken.tags.has(stream)) promised.tags.set(stream, (promised.tags.get(stream) ?? 0) + 1);
      taken.tags.set(stream, tag);
    }
  }
  const release = (): void => {
    promised.bytes -= taken.bytes;
    for (const [stream, tag] of taken.tags) {
      const frames = (promised.tags.get(stream) ?? 0) - 1;
      // Once the index counts a tag, the other frames that bring it must not count it again.
      if (frames <= 0 || isInUse(context, tag)) promised.tags.delete(stream);
      else promised.tags.set(stream, frames);
    }
  };
  return { refusals, release };
}

/** Whether an append that the quota has no room for is taken all the same. */
function isExempt(
  context: TenantContext,
  { storedBytes = Infinity, tags = Infinity }: Quota,
  need: AppendNeed,
): boolean {
  if (need.isProgress && usageOf(context.log.catalog, context.tenant.id).progressBytes < PROGRESS_BYTES) return true;
  if (need.overdraft === undefined) return false;
  const more = OVERDRAFT_SIZES[need.overdraft];
  return (
    refusalOf(context, { storedBytes: storedBytes + more.storedBytes, tags: tags + more.tags }, need) === undefined
  );
}

function isInUse({ log, tenant }: TenantContext, { book: { id }, tag }: BookTag): boolean {
  const book = log.catalog.bookById(tenant.id, id);
  return book !== undefined && hasTag(log.role.index, tenant.id, book, tag);
}

function decode(header: Uint8Array, slots: number): void {
  const reader = new ByteReader(header);
  // The tenant, the slots, the length and the kind.
  for (let field = 0; field < 4; field++) reader.varint();
  decoded.decode(reader, slots);
}

function refusalOf({ log, tenant }: TenantContext, { storedBytes, tags }: Quota, need: Need): Problem | undefined {
  const { promised } = log.accounts.of(tenant.id);
  const usage = usageOf(log.catalog, tenant.id);
  if (usage.storedBytes + usage.metadataBytes + promised.bytes + need.bytes > (storedBytes ?? Infinity)) {
    return overQuota("storedBytes", storedBytes!);
  }
  let added = 0;
  for (const stream of need.tags.keys()) if (!promised.tags.has(stream)) added++;
  if (added === 0) return undefined;
  const inUse = (log.role.index.tagCounts.of(tenant.id).tags ?? 0) + promised.tags.size;
  return inUse + added > tags! ? overQuota("tags", tags!) : undefined;
}
