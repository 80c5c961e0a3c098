import type { Survival } from "../../log/messages.ts";
import { type Task, wait } from "../../log/task.ts";
import { varintBytes } from "../../wire/bytes.ts";
import { Piece } from "../bodies.ts";
import { type BookRow, SYSTEM_TENANT } from "../index/catalog.ts";
import { keyOfName, streamKey, WHOLE_TENANT } from "../index/keys.ts";
import { originsIn, Timeline } from "../index/origins.ts";
import type { Place } from "../index/places.ts";
import type { Posting } from "../index/posting.ts";
import type { JanitorScene } from "./scene.ts";

/** A batch's own fields and checksums, at most. */
const BATCH_OVERHEAD_BYTES = 48;

interface Living {
  tenant: number;
  seq: number;
  slot: number;
  size: number;
  /** Present if a trim of tags may have killed the record. */
  tagged?: BookRow | undefined;
}

/**
 * What must be kept of a batch, as the index stands. The dead stay dead, so the answer is safe for ever after.
 * `undefined` if the index has not got to the batch.
 */
export function* survey(scene: JanitorScene, segment: number, number: number): Task<Survival | undefined> {
  const { index } = scene;
  const place = index.places.ofBatch({ segment, number });
  if (place === undefined) return undefined;
  const living = yield* withoutTagTrimmed(
    scene,
    place,
    place.tenants.flatMap((tenant) => livingOf(scene, place, tenant)),
  );
  const slots = living.map(({ slot }) => slot).sort((a, b) => a - b);
  const header = place.first + place.slots - 1 > (index.state.olderCheckpoint?.seq ?? 0);
  const holes = (slots.at(-1) ?? -1) + 1 - slots.length;
  const bodyBytes = living.reduce((sum, { size }) => sum + varintBytes(size) + size, holes);
  const bytes = BATCH_OVERHEAD_BYTES + bodyBytes + (header ? place.headerBytes : 0);
  return { slots: slots.length === place.slots ? "all" : slots, header, bytes };
}

function livingOf({ index }: JanitorScene, place: Place, tenant: number): Living[] {
  const { catalog, postings, state } = index;
  const row = catalog.tenant(tenant);
  if (tenant !== SYSTEM_TENANT && row === undefined) return [];
  const stream = streamKey(tenant, WHOLE_TENANT);
  const between = (first: number, last: number): Posting[] =>
    postings.search({ stream, after: first - 1, before: last + 1, backward: false, limit: place.slots });
  const end = place.first + place.slots;
  const imported = row?.importedThrough === undefined ? [] : originsIn(catalog, tenant, place.first, end);
  // The seqs up to an import's end are another log's, and say nothing of the slots here.
  const own = between(Math.max(place.first, (row?.importedThrough ?? 0) + 1), end - 1);
  const found = [...imported.flatMap(({ seqs }) => between(seqs[0]!, seqs.at(-1)!)), ...own];
  const timeline = new Timeline(index, tenant);
  const books = new Map<number, BookRow | undefined>();
  // Where there are many books, looking each up is most of the cost.
  const mayHaveDied = (row?.diedAt ?? 0) >= place.first;
  const living: Living[] = [];
  for (const { seq, size, book: id } of found) {
    if (mayHaveDied && !books.has(id)) books.set(id, catalog.bookById(tenant, id));
    const book = books.get(id);
    if (tenant === SYSTEM_TENANT && !state.needsChunk(seq)) continue;
    if (mayHaveDied && (book === undefined || seq <= book.floor)) continue;
    const slot = (timeline.origin(seq)?.slot ?? seq) - place.first;
    living.push({ tenant, seq, slot, size, tagged: book?.hasTagFloors ? book : undefined });
  }
  return living;
}

/** Only a record's body has all its tags. One that cannot be read now is taken to live. */
function* withoutTagTrimmed({ index, bodies }: JanitorScene, place: Place, living: Living[]): Task<Living[]> {
  const suspects = living.filter(({ tagged }) => tagged !== undefined).sort((a, b) => a.slot - b.slot);
  if (suspects.length === 0) return living;
  const need = {
    place,
    slots: suspects.map(({ slot }) => slot),
    bytes: suspects.reduce((sum, { size }) => sum + size, 0),
  };
  const piece = yield* wait<unknown>((done) => bodies.load([need], ([loaded]) => done(loaded)));
  if (!(piece instanceof Piece) || piece.reclaimedAt > index.position) return living;
  const dead = new Set(
    suspects.filter(({ seq, slot, tenant, tagged }, at) => {
      const tags = piece.tagsAt(piece.isWhole ? slot : at);
      return (
        tags === undefined ||
        (tags.length > 0 && tags.every((tag) => seq <= index.catalog.floorOf(tenant, tagged!, keyOfName(tag))))
      );
    }),
  );
  return living.filter((record) => !dead.has(record));
}
