import type { Survival } from "../../log/messages.ts";
import { type Task, wait } from "../../log/task.ts";
import { varintBytes } from "../../wire/bytes.ts";
import { Piece } from "../cache/body-cache.ts";
import { type BookRow, SYSTEM_TENANT } from "../index/catalog.ts";
import { originsIn, Timeline } from "../index/imported-seqs.ts";
import type { Place } from "../index/places.ts";
import type { Visitor } from "../index/postings/posting.ts";
import { keyOfName, streamKey, WHOLE_TENANT } from "../index/store/keys.ts";
import type { JanitorContext } from "./context.ts";

/** A batch's own fields and checksums, at most. */
const BATCH_OVERHEAD_BYTES = 48;

/** A record that a trim of tags may have killed. */
interface Suspect {
  tenant: number;
  seq: number;
  slot: number;
  book: BookRow;
}

/** The size of each slot's record, or 0 where none lives. A batch may have thousands, so they get no objects. */
type Sizes = Uint32Array;

/**
 * What must be kept of a batch, as the index stands. The dead stay dead, so the answer is safe for ever after.
 * `undefined` if the index has not got to the batch.
 */
export function* survey(scene: JanitorContext, segment: number, number: number): Task<Survival | undefined> {
  const { index } = scene;
  const place = index.places.ofBatch({ segment, number });
  if (place === undefined) return undefined;
  const header = place.first + place.slots - 1 > (index.state.olderCheckpoint?.seq ?? 0);
  const headBytes = BATCH_OVERHEAD_BYTES + (header ? place.headerBytes : 0);
  if (isUntouched(scene, place)) return { slots: "all", header, bytes: headBytes + place.bodyBytes };
  const sizes: Sizes = new Uint32Array(place.slots);
  const suspects = place.tenants.flatMap((tenant) => markLiving(scene, place, tenant, sizes));
  if (suspects.length > 0) yield* clearTagTrimmed(scene, place, suspects, sizes);
  return { slots: sizes.includes(0) ? slotsOf(sizes) : "all", header, bytes: headBytes + bodyBytesOf(sizes) };
}

/** Whether it has tenants' records, and nothing in the whole log has died since it was ordered. */
function isUntouched({ index }: JanitorContext, { first, tenants }: Place): boolean {
  return index.catalog.facts.diedAt < first && tenants.length > 0 && !tenants.includes(SYSTEM_TENANT);
}

function slotsOf(sizes: Sizes): number[] {
  const slots: number[] = [];
  for (let slot = 0; slot < sizes.length; slot++) if (sizes[slot] !== 0) slots.push(slot);
  return slots;
}

/** A hole takes a byte, except at the end. */
function bodyBytesOf(sizes: Sizes): number {
  let bytes = 0;
  for (let slot = sizes.findLastIndex((size) => size > 0); slot >= 0; slot--)
    bytes += varintBytes(sizes[slot]!) + sizes[slot]!;
  return bytes;
}

function markLiving({ index }: JanitorContext, place: Place, tenant: number, sizes: Sizes): Suspect[] {
  const { catalog, postings, state } = index;
  const row = catalog.tenant(tenant);
  if (tenant !== SYSTEM_TENANT && row === undefined) return [];
  const timeline = new Timeline(index, tenant);
  const books = new Map<number, BookRow | undefined>();
  // Where there are many books, looking each up is most of the cost.
  const mayHaveDied = (row?.diedAt ?? 0) >= place.first;
  const suspects: Suspect[] = [];
  const mark: Visitor = (seq, size, _keyHash, id) => {
    if (mayHaveDied && !books.has(id)) books.set(id, catalog.bookById(tenant, id));
    const book = mayHaveDied ? books.get(id) : undefined;
    if (tenant === SYSTEM_TENANT && !state.needsChunk(seq, place.segment)) return true;
    if (mayHaveDied && (book === undefined || seq <= book.floor)) return true;
    const slot = (timeline.origin(seq)?.slot ?? seq) - place.first;
    sizes[slot] = size;
    if (book?.hasTagFloors) suspects.push({ tenant, seq, slot, book });
    return true;
  };
  const stream = streamKey(tenant, WHOLE_TENANT);
  const markBetween = (first: number, last: number): void =>
    void postings.scan({ stream, after: first - 1, before: last + 1, backward: false }, mark);
  const end = place.first + place.slots;
  const imported = row?.importedThrough === undefined ? [] : originsIn(catalog, tenant, place.first, end);
  for (const { seqs } of imported) markBetween(seqs[0]!, seqs.at(-1)!);
  // The seqs up to an import's end are another log's, and say nothing of the slots here.
  markBetween(Math.max(place.first, (row?.importedThrough ?? 0) + 1), end - 1);
  return suspects;
}

/** Only a record's body has all its tags. One that cannot be read now is taken to live. */
function* clearTagTrimmed({ index, bodies }: JanitorContext, place: Place, suspects: Suspect[], sizes: Sizes): Task {
  const slots = suspects.sort((a, b) => a.slot - b.slot).map(({ slot }) => slot);
  const need = { place, slots, bytes: slots.reduce((sum, slot) => sum + sizes[slot]!, 0) };
  const piece = yield* wait<unknown>((done) => bodies.load([need], ([loaded]) => done(loaded)));
  if (!(piece instanceof Piece) || piece.reclaimedAt > index.position) return;
  for (const [at, { seq, slot, tenant, book }] of suspects.entries()) {
    const tags = piece.tagsAt(piece.isWhole ? slot : at);
    const isTrimmed = (tag: string): boolean => seq <= index.catalog.floorOf(tenant, book, keyOfName(tag));
    if (tags === undefined || (tags.length > 0 && tags.every(isTrimmed))) sizes[slot] = 0;
  }
}
