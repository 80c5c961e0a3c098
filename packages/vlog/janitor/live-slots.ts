import type { LiveParts } from "../../log/messages.ts";
import { type Task, wait } from "../../log/task.ts";
import { varintBytes } from "../../wire/bytes.ts";
import { Piece } from "../cache/body-cache.ts";
import { type BookRow, SYSTEM_TENANT } from "../index/catalog.ts";
import { originsIn, TenantTimeline } from "../index/imported-seqs.ts";
import type { Place } from "../index/places.ts";
import type { PostingVisitor } from "../index/postings/posting.ts";
import { keyOfName, streamKey, WHOLE_TENANT } from "../index/store/keys.ts";
import type { JanitorContext } from "./context.ts";

/** An upper bound on the size of a batch's own fields and checksums. */
const BATCH_OVERHEAD_BYTES = 48;

/** A record whose book has trimmed tags. It is dead if all its tags are trimmed past it. */
interface Candidate {
  tenant: number;
  seq: number;
  slot: number;
  book: BookRow;
}

/** The size of each slot's record, or 0 if it is not live. A typed array, since a batch may have thousands. */
type Sizes = Uint32Array;

/**
 * What storage must keep of a batch, or `undefined` if the index has not reached it. A dead record stays dead, so the
 * answer is safe to act on at any later time.
 */
export function* findLiveSlots(context: JanitorContext, segment: number, number: number): Task<LiveParts | undefined> {
  const { index } = context;
  // Storage may not know of the drop yet, and would otherwise copy the whole batch into a new file.
  if (index.state.isDropped(segment))
    return { slots: [], header: false, bytes: BATCH_OVERHEAD_BYTES, erasedAt: index.catalog.facts.erasureAskedAt };
  const place = index.places.ofBatch({ segment, number });
  if (place === undefined) return undefined;
  const header = place.first + place.slots - 1 > (index.state.olderCheckpoint?.seq ?? 0);
  const headBytes = BATCH_OVERHEAD_BYTES + (header ? place.headerBytes : 0);
  if (isUntouched(context, place)) return { slots: "all", header, bytes: headBytes + place.bodyBytes, erasedAt: 0 };
  const sizes: Sizes = new Uint32Array(place.slots);
  const candidates = place.tenants.flatMap((tenant) => markLiving(context, place, tenant, sizes));
  if (candidates.length > 0) yield* clearTagTrimmed(context, place, candidates, sizes);
  const hasDead = sizes.includes(0);
  const bytes = headBytes + bodyBytesOf(sizes);
  return { slots: hasDead ? slotsOf(sizes) : "all", header, bytes, erasedAt: erasedAtOf(context, place, hasDead) };
}

/**
 * See `LiveParts.erasedAt`. A dead slot no longer says whose it was, so it counts for each of the batch's tenants. That
 * also covers a person's records that a trim had taken before they were erased.
 */
function erasedAtOf({ index: { catalog } }: JanitorContext, { tenants }: Place, hasDead: boolean): number {
  const { erasures, erasureAskedAt } = catalog.facts;
  let latest = hasDead ? erasures.fullAt : 0;
  for (const id of tenants) {
    const { erasedAt = id === SYSTEM_TENANT ? erasureAskedAt : 0, hasForeignConditions } = catalog.tenants.of(id) ?? {};
    if (hasDead || hasForeignConditions) latest = Math.max(latest, erasedAt);
  }
  return latest;
}

/** Whether the batch holds only tenants' records, and nothing in the whole log has died since it was ordered. */
function isUntouched({ index }: JanitorContext, { first, tenants }: Place): boolean {
  return index.catalog.facts.diedAt < first && tenants.length > 0 && !tenants.includes(SYSTEM_TENANT);
}

function slotsOf(sizes: Sizes): number[] {
  const slots: number[] = [];
  for (let slot = 0; slot < sizes.length; slot++) if (sizes[slot] !== 0) slots.push(slot);
  return slots;
}

/** The size of the body once it is compacted. A hole takes a byte, except at the end. */
function bodyBytesOf(sizes: Sizes): number {
  let bytes = 0;
  for (let slot = sizes.findLastIndex((size) => size > 0); slot >= 0; slot--)
    bytes += varintBytes(sizes[slot]!) + sizes[slot]!;
  return bytes;
}

/** Sets the sizes of one tenant's live records in the batch. Returns those that trims of tags may have removed. */
function markLiving({ index }: JanitorContext, place: Place, tenant: number, sizes: Sizes): Candidate[] {
  const { catalog, postings, state } = index;
  const row = catalog.tenant(tenant);
  if (tenant !== SYSTEM_TENANT && row === undefined) return [];
  const timeline = new TenantTimeline(index, tenant);
  const books = new Map<number, BookRow | undefined>();
  // Books are looked up only if the tenant has trimmed or deleted since, as with many books that is most of the cost.
  const mayHaveDied = (row?.diedAt ?? 0) >= place.first;
  const candidates: Candidate[] = [];
  const mark: PostingVisitor = (seq, size, _keyHash, id) => {
    if (mayHaveDied && !books.has(id)) books.set(id, catalog.bookById(tenant, id));
    const book = mayHaveDied ? books.get(id) : undefined;
    if (tenant === SYSTEM_TENANT && !state.needsChunk(seq, place.segment)) return true;
    if (mayHaveDied && (book === undefined || seq <= book.floor)) return true;
    const slot = (timeline.origin(seq)?.slot ?? seq) - place.first;
    sizes[slot] = size;
    if (book?.hasTagFloors) candidates.push({ tenant, seq, slot, book });
    return true;
  };
  const stream = streamKey(tenant, WHOLE_TENANT);
  const markBetween = (first: number, last: number): void =>
    void postings.scan({ stream, after: first - 1, before: last + 1, backward: false }, mark);
  const end = place.first + place.slots;
  const imported = row?.importedThrough === undefined ? [] : originsIn(catalog, tenant, place.first, end);
  for (const { seqs } of imported) markBetween(seqs[0]!, seqs.at(-1)!);
  // Seqs up to the end of an import are those of another log, and do not name slots of this one.
  markBetween(Math.max(place.first, (row?.importedThrough ?? 0) + 1), end - 1);
  return candidates;
}

/** Only a record's body lists all its tags, so this reads the bodies. A record that cannot be read counts as live. */
function* clearTagTrimmed(context: JanitorContext, place: Place, candidates: Candidate[], sizes: Sizes): Task {
  const { index, bodies } = context;
  const slots = candidates.sort((a, b) => a.slot - b.slot).map(({ slot }) => slot);
  const need = { place, slots, bytes: slots.reduce((sum, slot) => sum + sizes[slot]!, 0) };
  const piece = yield* wait<unknown>((done) => bodies.load([need], ([loaded]) => done(loaded)));
  if (!(piece instanceof Piece) || piece.reclaimedAt > index.position) return;
  for (const [at, { seq, slot, tenant, book }] of candidates.entries()) {
    const tags = piece.tagsAt(piece.isWhole ? slot : at);
    const isTrimmed = (tag: string): boolean => seq <= index.catalog.floorOf(tenant, book, keyOfName(tag));
    if (tags === undefined || (tags.length > 0 && tags.every(isTrimmed))) sizes[slot] = 0;
  }
}
