/** One partition's keyed state. All of it is in memory, and its book has a snapshot and the changes since. */
import type { Book, NewRecord } from "../../index.ts";
import { type KeyedEntry, packEntries, unpackEntries } from "../bookkeeping/entries.ts";
import { changesTag, type StateBase, type StateBooks, type StateNote } from "./state-books.ts";

/** What a record costs a replay beyond its data, so that many small changes lead to a snapshot too. */
const RECORD_WEIGHT_BYTES = 128;
/** What memory a key takes beyond its text. */
const CELL_BYTES = 128;

/** A key's value. The last cell found is cached, so a step that reads and then sets a key looks it up once. */
interface Cell {
  readonly space: string;
  readonly key: string;
  /** JSON text, so a handler can change it only by `set`. A deleted key keeps its cell until `takeChanges`. */
  text: string | undefined;
  isChanged: boolean;
}

export type Partitions = ReadonlyMap<number, PartitionState>;

export class PartitionState {
  readonly index: number;
  /** Unset until the partition has had a change. */
  base: StateBase | undefined;
  isLoaded: boolean;
  /** Small JSON that every commit saves with the cursor. Assign it a new value; do not change the old one. */
  mark: unknown;
  /** The event time of the latest timer that has fired. Every commit saves it too. */
  fired: number | undefined;
  /** About what a snapshot would take, and what the changes since the last one take. */
  heldBytes: number = 0;
  changedBytes: number = 0;
  private readonly spaces: Map<string, Map<string, Cell>> = new Map();
  /** The cells that have changed since the last `takeChanges`. */
  private readonly changed: Cell[] = [];
  private lastFound: Cell | undefined;
  private readonly books: StateBooks;
  private readonly basis: number;

  /** `basis` is a position of the log. Whatever a new partition's book holds up to there is an earlier processor's. */
  constructor(books: StateBooks, index: number, note: StateNote | undefined, basis: number) {
    const { after, snapshot, isSmall, mark, fired } = note ?? {};
    this.index = index;
    this.base = after === undefined ? undefined : { after, snapshot, isSmall };
    this.isLoaded = after === undefined;
    this.mark = mark;
    this.fired = fired;
    this.books = books;
    this.basis = basis;
    if (this.base !== undefined) books.exists(this.book);
  }

  get book(): Book {
    return this.books.bookOf(this.index, this.base);
  }

  get note(): StateNote | undefined {
    const { base, mark, fired } = this;
    if ((base ?? mark ?? fired) === undefined) return undefined;
    return { after: base?.after, snapshot: base?.snapshot, isSmall: base?.isSmall, mark, fired };
  }

  /** Whether it has a book of its own, which a commit has made. */
  get mayTakeSnapshot(): boolean {
    return this.base?.isSmall !== true && this.books.has(this.book);
  }

  get memoryBytes(): number {
    let bytes = this.heldBytes;
    for (const cells of this.spaces.values()) bytes += CELL_BYTES * cells.size;
    return bytes;
  }

  /** Takes a part of the committed state. `StateBooks.load` calls it, before any key is used. */
  restore(part: Uint8Array, isChange: boolean): void {
    if (isChange) this.changedBytes += part.length + RECORD_WEIGHT_BYTES;
    unpackEntries(this.book.name, part, (space, key, text) => {
      const cell = this.cell(space, key);
      this.store(cell, text);
      this.dropIfEmpty(cell);
    });
  }

  get(space: string, key: string): string | undefined {
    return this.find(space, key)?.text;
  }

  *entries(space: string): Generator<[key: string, text: string], void> {
    for (const { key, text } of this.spaces.get(space)?.values() ?? []) if (text !== undefined) yield [key, text];
  }

  /** Sets or deletes a key. Gives the length of the uncommitted change that this one replaces, or 0. */
  put(space: string, key: string, text: string | undefined): number {
    const cell = this.cell(space, key);
    const replaced = cell.isChanged ? key.length + (cell.text?.length ?? 0) : 0;
    if (!cell.isChanged) this.changed.push(cell);
    cell.isChanged = true;
    this.store(cell, text);
    return replaced;
  }

  /**
   * The last value of each key that changed, as records. Take `note` afterwards. A state that outgrows the shared book
   * moves to its own, so then the records have every key.
   */
  takeChanges(): (NewRecord & { book: string })[] {
    if (this.changed.length === 0) return [];
    let entries = this.changes();
    this.base ??= { after: this.basis, isSmall: true };
    if (this.base.isSmall && this.changedBytes + this.heldBytes >= this.books.smallBytes) {
      // The deletions go too, so that even an empty state has a record, for which its book is made.
      if (this.changedBytes > 0) entries = [...entries.filter((entry) => entry[2] === undefined), ...this.everything()];
      this.base = { after: this.basis };
      this.changedBytes = 0;
    }
    const [book, tags] = [this.book.name, [changesTag(this.index, this.base)]];
    return Array.from(packEntries(entries), (data) => {
      this.changedBytes += data.length + RECORD_WEIGHT_BYTES;
      return { book, tags, data };
    });
  }

  /**
   * Yields every entry, while steps go on. A key that changes meanwhile may show either value, or none, since its
   * change is replayed over the snapshot. A map yields older keys first, so the count keeps new ones from prolonging
   * the loop.
   */
  *everything(): Generator<KeyedEntry, void> {
    for (const cells of this.spaces.values()) {
      let left = cells.size;
      for (const { space, key, text } of cells.values()) {
        if (left-- === 0) break;
        if (text !== undefined) yield [space, key, text];
      }
    }
  }

  private changes(): KeyedEntry[] {
    return this.changed.splice(0).map((cell) => {
      cell.isChanged = false;
      this.dropIfEmpty(cell);
      return [cell.space, cell.key, cell.text];
    });
  }

  private store(cell: Cell, text: string | undefined): void {
    if (cell.text !== undefined) this.heldBytes -= cell.key.length + cell.text.length;
    if (text !== undefined) this.heldBytes += cell.key.length + text.length;
    cell.text = text;
  }

  private dropIfEmpty({ space, key, text }: Cell): void {
    if (text !== undefined) return;
    this.spaces.get(space)!.delete(key);
    this.lastFound = undefined;
  }

  private find(space: string, key: string): Cell | undefined {
    const last = this.lastFound;
    if (last?.key === key && last.space === space) return last;
    return (this.lastFound = this.spaces.get(space)?.get(key));
  }

  private cell(space: string, key: string): Cell {
    const found = this.find(space, key);
    if (found !== undefined) return found;
    const cell = { space, key, text: undefined, isChanged: false };
    this.spaces.set(space, (this.spaces.get(space) ?? new Map<string, Cell>()).set(key, cell));
    return cell;
  }
}
