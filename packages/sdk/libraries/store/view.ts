import { listAt } from "../../../primitives/list-at.ts";
import { type Lookup, MAX_LOOKUP_KEYS, type Shelf } from "./store-book.ts";
import type { Version } from "./versions.ts";

/** A key of one store. */
export interface Slot {
  /** The same for every handle on the store. */
  id: string;
  shelf: Shelf;
  key: string;
}

export function slotOf(shelf: Shelf, key: string): Slot {
  return { id: `${shelf.book.name}\n${key}`, shelf, key };
}

/** Some keys of a tenant's stores, all as they were at one position. */
export class View {
  readonly position: number;
  /** By slot id. `undefined` is known to be absent. */
  readonly versions: Map<string, Version | undefined> = new Map();
  /** By book: its floor at `position`, where that is known. */
  readonly floors: Map<string, number> = new Map();

  private constructor(position: number) {
    this.position = position;
  }

  /** The present state of at least one slot. */
  static async now(slots: readonly Slot[], linearizable: boolean): Promise<View> {
    const [first, ...rest] = requestsFor(slots) as [Slot[], ...Slot[][]];
    const { shelf } = first[0]!;
    for (;;) {
      const lookup = await shelf.now(keysOf(first), linearizable);
      const view = new View(lookup.position);
      view.floors.set(shelf.book.name, lookup.floor);
      first.forEach((slot, index) => view.versions.set(slot.id, lookup.versions[index]));
      if (rest.length === 0 || (await view.extend(rest.flat()))) return view;
    }
  }

  /** Adds slots. Gives false if compaction has taken what one of them held at this position. */
  async extend(slots: readonly Slot[]): Promise<boolean> {
    const outcomes = await Promise.all(requestsFor(slots).map((request) => this.add(request)));
    return outcomes.every(Boolean);
  }

  private async add(slots: Slot[]): Promise<boolean> {
    const { shelf } = slots[0]!;
    // Most keys have not changed since. Asking for the present lets all transactions share a request, and finds copies.
    const now = await shelf.now(keysOf(slots), false);
    const changed = this.accept(slots, now, (version) => (version?.writtenAt ?? now.floor) <= this.position);
    if (changed.length === 0) return true;
    const then = await shelf.at(keysOf(changed), this.position);
    // Once the floor has moved, a key with no record may have lost it to the trim.
    const isWhole = then.floor === (this.floors.get(shelf.book.name) ?? 0);
    return this.accept(changed, then, (version) => isWhole || version !== undefined).length === 0;
  }

  /** Keeps what is sure, and gives the other slots. */
  private accept(slots: Slot[], { versions }: Lookup, isSure: (version: Version | undefined) => boolean): Slot[] {
    const doubtful: Slot[] = [];
    slots.forEach((slot, index) => {
      if (isSure(versions[index])) this.versions.set(slot.id, versions[index]);
      else doubtful.push(slot);
    });
    return doubtful;
  }
}

function keysOf(slots: readonly Slot[]): string[] {
  return slots.map(({ key }) => key);
}

/** Groups of one book, each small enough for a request. */
function requestsFor(slots: readonly Slot[]): Slot[][] {
  const requests: Slot[][] = [];
  const open = new Map<string, Slot[]>();
  for (const slot of slots) {
    const { name } = slot.shelf.book;
    if (open.get(name)?.length === MAX_LOOKUP_KEYS) open.delete(name);
    const request = listAt(open, name);
    if (request.push(slot) === 1) requests.push(request);
  }
  return requests;
}
