/** One partition's keyed state. All of it is in memory, and its book has a snapshot and the changes since. */
import type { Book } from "../../index.ts";
import { type KeyedEntry, packEntries, unpackEntries } from "../bookkeeping/entries.ts";
import { replay, type ReplayBase } from "../bookkeeping/replay.ts";

export const CHANGES_TAG: string = "changes";
/** What a record costs a replay beyond its data, so that many small changes lead to a snapshot too. */
const RECORD_WEIGHT_BYTES = 128;

/** What each commit stores with a partition's cursor: where its replay starts, and event time's progress. */
export interface StateNote extends ReplayBase {
  mark?: unknown;
  fired?: number | undefined;
}

/** Each partition has its own book, so a trim leaves nothing in the index. It is deleted with the control book. */
export function stateBookOf(controlBook: Book, partition: number): Book {
  return controlBook.tenant.book(`${controlBook.name}/$state/${partition}`);
}

/** Plays the entries that make up a partition's committed state. A later one replaces an earlier one of its key. */
export async function replayEntries(
  book: Book,
  base: ReplayBase,
  visit: (...entry: KeyedEntry) => void,
  signal: AbortSignal | undefined,
): Promise<{ changedBytes: number }> {
  let changedBytes = 0;
  const part = (bytes: Uint8Array): void => unpackEntries(book.name, bytes, visit);
  const change = ({ raw }: { raw: Uint8Array }): void => {
    changedBytes += raw.length + RECORD_WEIGHT_BYTES;
    part(raw);
  };
  await replay(book, CHANGES_TAG, base, { part, change }, signal);
  return { changedBytes };
}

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
  readonly book: Book;
  base: ReplayBase;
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

  private constructor(book: Book, index: number, { mark, fired, ...base }: StateNote) {
    this.index = index;
    this.book = book;
    this.base = base;
    this.mark = mark;
    this.fired = fired;
  }

  /** With no note nothing was ever committed, and whatever the book holds is from an earlier processor of the name. */
  static async recover(
    controlBook: Book,
    index: number,
    note: StateNote | undefined,
    signal: AbortSignal,
  ): Promise<PartitionState> {
    const book = stateBookOf(controlBook, index);
    if (note === undefined) {
      await book.create({ signal });
      return new PartitionState(book, index, { after: (await book.tail({ signal })).position });
    }
    const state = new PartitionState(book, index, note);
    const restore = (space: string, key: string, text: string | undefined): void => {
      const cell = state.cell(space, key);
      state.store(cell, text);
      state.dropIfEmpty(cell);
    };
    state.changedBytes = (await replayEntries(book, note, restore, signal)).changedBytes;
    return state;
  }

  get note(): StateNote {
    return { ...this.base, mark: this.mark, fired: this.fired };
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

  /** The last value of each key that changed, as the data of records. */
  takeChanges(): Uint8Array[] {
    const parts = [...packEntries(this.changes())];
    for (const part of parts) this.changedBytes += part.length + RECORD_WEIGHT_BYTES;
    return parts;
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
