import { listAt } from "../../../primitives/list-at.ts";
import { type KeyLookup, MAX_LOOKUP_KEYS, type StoreBook } from "./store-book.ts";
import type { KeyVersion } from "./versions.ts";

/** A key of one store. */
export interface KeyRef {
  /** Identifies the key across all handles on the store. */
  id: string;
  storeBook: StoreBook;
  key: string;
}

export function refOf(storeBook: StoreBook, key: string): KeyRef {
  return { id: `${storeBook.book.name}\n${key}`, storeBook, key };
}

/** Some keys of a tenant's stores, all as they were at one position. */
export class ReadView {
  readonly position: number;
  /** By the key's `id`. A value of `undefined` means that the key is known to be absent. */
  readonly versions: Map<string, KeyVersion | undefined> = new Map();
  /** By book: its floor at `position`, where that is known. */
  readonly floors: Map<string, number> = new Map();

  private constructor(position: number) {
    this.position = position;
  }

  /** A view of the present. `refs` must not be empty. */
  static async now(refs: readonly KeyRef[], linearizable: boolean): Promise<ReadView> {
    const [first, ...rest] = requestsFor(refs) as [KeyRef[], ...KeyRef[][]];
    const { storeBook } = first[0]!;
    for (;;) {
      const lookup = await storeBook.now(keysOf(first), linearizable);
      const view = new ReadView(lookup.position);
      view.floors.set(storeBook.book.name, lookup.floor);
      first.forEach((ref, index) => view.versions.set(ref.id, lookup.versions[index]));
      if (rest.length === 0 || (await view.extend(rest.flat()))) return view;
    }
  }

  /** Adds keys to the view. Gives false if compaction has trimmed what one of them held at the view's position. */
  async extend(refs: readonly KeyRef[]): Promise<boolean> {
    const outcomes = await Promise.all(requestsFor(refs).map((request) => this.add(request)));
    return outcomes.every(Boolean);
  }

  private async add(refs: KeyRef[]): Promise<boolean> {
    const { storeBook } = refs[0]!;
    // Most keys are unchanged. Reading the present lets transactions share a request, and finds compaction's copies.
    const now = await storeBook.now(keysOf(refs), false);
    const changed = this.accept(refs, now, (version) => (version?.writtenAt ?? now.floor) <= this.position);
    if (changed.length === 0) return true;
    const then = await storeBook.at(keysOf(changed), this.position);
    // Once the floor has moved, a key with no record may have lost it to the trim.
    const isWhole = then.floor === (this.floors.get(storeBook.book.name) ?? 0);
    return this.accept(changed, then, (version) => isWhole || version !== undefined).length === 0;
  }

  /** Keeps the versions that are sure to be those at the view's position, and gives the other keys. */
  private accept(refs: KeyRef[], { versions }: KeyLookup, isSure: (version?: KeyVersion) => boolean): KeyRef[] {
    const doubtful: KeyRef[] = [];
    refs.forEach((ref, index) => {
      if (isSure(versions[index])) this.versions.set(ref.id, versions[index]);
      else doubtful.push(ref);
    });
    return doubtful;
  }
}

function keysOf(refs: readonly KeyRef[]): string[] {
  return refs.map(({ key }) => key);
}

/** Splits the keys into groups that are each of one book, and small enough for one request. */
function requestsFor(refs: readonly KeyRef[]): KeyRef[][] {
  const requests: KeyRef[][] = [];
  const open = new Map<string, KeyRef[]>();
  for (const ref of refs) {
    const { name } = ref.storeBook.book;
    if (open.get(name)?.length === MAX_LOOKUP_KEYS) open.delete(name);
    const request = listAt(open, name);
    if (request.push(ref) === 1) requests.push(request);
  }
  return requests;
}
