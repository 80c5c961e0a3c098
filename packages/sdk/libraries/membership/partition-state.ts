/** One partition's keyed state. All of it is in memory, and its book has a snapshot and the changes since. */
import { mapConcurrently } from "../../../primitives/map-concurrently.ts";
import type { Book, NewRecord } from "../../index.ts";
import { type KeyedEntry, packEntries, unpackEntries } from "../bookkeeping/entries.ts";
import { replay, type ReplayBase } from "../bookkeeping/replay.ts";
import { retryOutages } from "../bookkeeping/retry.ts";
import type { Assignment } from "./assignment.ts";

const CHANGES_TAG = "changes";
/** What a record costs a replay beyond its data, so that many small changes lead to a snapshot too. */
const RECORD_WEIGHT_BYTES = 128;

/** What memory a key takes beyond its text. */
const CELL_BYTES = 128;
/** How many partitions load at once, each with a page in memory. */
const LOADS_AT_ONCE = 16;

/**
 * What each commit stores with a partition's cursor: where its replay starts, and event time's progress. With no
 * `after`, the partition has never had state, and its book may not exist.
 */
export interface StateNote extends Partial<ReplayBase> {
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
  { after, snapshot }: StateNote,
  visit: (...entry: KeyedEntry) => void,
  signal: AbortSignal | undefined,
): Promise<{ changedBytes: number }> {
  let changedBytes = 0;
  const part = (bytes: Uint8Array): void => unpackEntries(book.name, bytes, visit);
  const change = ({ raw }: { raw: Uint8Array }): void => {
    changedBytes += raw.length + RECORD_WEIGHT_BYTES;
    part(raw);
  };
  if (after !== undefined) await replay(book, CHANGES_TAG, { after, snapshot }, { part, change }, signal);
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
  /** Unset until the partition has had a change. */
  base: ReplayBase | undefined;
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

  /** Set from the first change until the book is known to exist. */
  private creating: Promise<unknown> | "due" | undefined;
  private readonly basis: number;

  /** `basis` is a position of the log. Whatever a new partition's book holds up to there is an earlier processor's. */
  constructor(controlBook: Book, index: number, note: StateNote | undefined, basis: number) {
    const { after, snapshot, mark, fired } = note ?? {};
    this.index = index;
    this.book = stateBookOf(controlBook, index);
    this.base = after === undefined ? undefined : { after, snapshot };
    this.isLoaded = after === undefined;
    this.mark = mark;
    this.fired = fired;
    this.basis = basis;
  }

  get note(): StateNote | undefined {
    const { base, mark, fired } = this;
    return (base ?? mark ?? fired) === undefined
      ? undefined
      : { after: base?.after, snapshot: base?.snapshot, mark, fired };
  }

  get memoryBytes(): number {
    let bytes = this.heldBytes;
    for (const cells of this.spaces.values()) bytes += CELL_BYTES * cells.size;
    return bytes;
  }

  /** Reads the committed state. It must have resolved before any key is used, and may be repeated after a failure. */
  async load(signal: AbortSignal | undefined): Promise<void> {
    if (this.isLoaded) return;
    const restore = (space: string, key: string, text: string | undefined): void => {
      const cell = this.cell(space, key);
      this.store(cell, text);
      this.dropIfEmpty(cell);
    };
    this.changedBytes = (await replayEntries(this.book, this.base!, restore, signal)).changedBytes;
    this.isLoaded = true;
  }

  /** Creates the book if the partition has had its first change. Gives `undefined` if there is nothing to wait for. */
  createBook(signal: AbortSignal): Promise<unknown> | undefined {
    if (this.creating !== "due") return this.creating;
    const created = retryOutages(signal, () => this.book.create({ signal }));
    return (this.creating = created.then(() => (this.creating = undefined)));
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

  /** The last value of each key that changed, as records. Take `note` afterwards, and `createBook` before the append. */
  takeChanges(): (NewRecord & { book: string })[] {
    if (this.changed.length === 0) return [];
    if (this.base === undefined) [this.base, this.creating] = [{ after: this.basis }, "due"];
    return Array.from(packEntries(this.changes()), (data) => {
      this.changedBytes += data.length + RECORD_WEIGHT_BYTES;
      return { book: this.book.name, tags: [CHANGES_TAG], data };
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

/** A partition of an assignment, not loaded yet. */
export function stateOf({ log, notes, basis }: Assignment, index: number): PartitionState {
  return new PartitionState(log.book, index, notes.get(index) as StateNote | undefined, basis);
}

export async function loadStates(states: Iterable<PartitionState>, signal: AbortSignal): Promise<void> {
  const missing = [...states].filter(({ isLoaded }) => !isLoaded);
  await mapConcurrently(missing, LOADS_AT_ONCE, (state) => retryOutages(signal, () => state.load(signal)));
}

export async function createStateBooks(states: Iterable<PartitionState>, signal: AbortSignal): Promise<void> {
  await Promise.all([...states].flatMap((state) => state.createBook(signal) ?? []));
}
