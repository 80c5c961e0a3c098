/** One partition's keyed state: whole in memory, and in a book as a snapshot and the changes since. */
import { type Entry, packEntries, unpackEntries } from "../bookkeeping/entries.ts";
import { type Base, type Journal, replay } from "../bookkeeping/replay.ts";
import type { Book } from "../index.ts";

/** What a record costs a replay beyond its data, so that many small changes lead to a snapshot too. */
const RECORD_WEIGHT_BYTES = 128;

/** What each commit leaves with a partition's cursor. */
export interface Note extends Base {
  mark?: unknown;
}

/** A book for each partition, so that a trim leaves nothing in the index. They are deleted with the control book. */
export function journalOf(controlBook: Book, partition: number): Journal {
  const book = controlBook.tenant.book(`${controlBook.name}/$state/${partition}`);
  return { book, changesTag: "changes", snapshotTag: "snapshot" };
}

/** Plays the entries that make up a partition's committed state. A later one replaces an earlier one of its key. */
export async function replayEntries(
  journal: Journal,
  base: Base,
  visit: (...entry: Entry) => void,
  signal: AbortSignal | undefined,
): Promise<{ changedBytes: number }> {
  let changedBytes = 0;
  const part = (bytes: Uint8Array): void => unpackEntries(journal.book.name, bytes, visit);
  const change = ({ raw }: { raw: Uint8Array }): void => {
    changedBytes += raw.length + RECORD_WEIGHT_BYTES;
    part(raw);
  };
  await replay(journal, base, { part, change }, signal);
  return { changedBytes };
}

interface Space {
  /** JSON text, so that no handler can change a value but by setting it. */
  values: Map<string, string>;
  /** The keys changed since `takeChanges`. */
  changed: Set<string>;
}

export class PartitionState {
  readonly index: number;
  readonly journal: Journal;
  base: Base;
  /** Small JSON that every commit saves with the cursor. Assign it a new value; do not change the old one. */
  mark: unknown;
  /** Whatever is derived from the state. It lives in memory for as long as the state does. */
  kept: unknown;
  /** About what a snapshot would take, and what the changes since the last one take. */
  heldBytes: number = 0;
  changedBytes: number = 0;
  private readonly spaces: Map<string, Space> = new Map();

  private constructor(journal: Journal, index: number, { mark, ...base }: Note) {
    this.index = index;
    this.journal = journal;
    this.base = base;
    this.mark = mark;
  }

  /** With no note nothing was ever committed, and whatever the book holds is from an earlier processor of the name. */
  static async recover(
    controlBook: Book,
    index: number,
    note: Note | undefined,
    signal: AbortSignal,
  ): Promise<PartitionState> {
    const journal = journalOf(controlBook, index);
    if (note === undefined) {
      await journal.book.create({ signal });
      return new PartitionState(journal, index, { after: (await journal.book.tail({ signal })).position });
    }
    const state = new PartitionState(journal, index, note);
    const restore = (space: string, key: string, text: string | undefined): void =>
      void state.store(state.space(space), key, text);
    state.changedBytes = (await replayEntries(state.journal, note, restore, signal)).changedBytes;
    return state;
  }

  get note(): Note {
    return { ...this.base, mark: this.mark };
  }

  get(space: string, key: string): string | undefined {
    return this.spaces.get(space)?.values.get(key);
  }

  entries(space: string): Iterable<[key: string, text: string]> {
    return this.space(space).values;
  }

  /** Gives the length of the change not yet taken that this one replaces, or 0. */
  put(name: string, key: string, text: string | undefined): number {
    const space = this.space(name);
    const old = this.store(space, key, text);
    const count = space.changed.size;
    return space.changed.add(key).size === count ? key.length + (old?.length ?? 0) : 0;
  }

  /** The last value of each key that changed, as the data of records. */
  takeChanges(): Uint8Array[] {
    const parts = [...packEntries(this.changes())];
    for (const part of parts) this.changedBytes += part.length + RECORD_WEIGHT_BYTES;
    return parts;
  }

  /**
   * Every entry, while steps go on. A key that changes meanwhile may show either value, or none, since its change is
   * replayed over the snapshot. A map yields its older keys first, so the count stops new ones from prolonging this.
   */
  *everything(): Generator<Entry, void> {
    for (const [name, { values }] of this.spaces) {
      let left = values.size;
      for (const [key, text] of values) {
        if (left-- === 0) break;
        yield [name, key, text];
      }
    }
  }

  private *changes(): Generator<Entry, void> {
    for (const [name, { values, changed }] of this.spaces) {
      for (const key of changed) yield [name, key, values.get(key)];
      changed.clear();
    }
  }

  private store({ values }: Space, key: string, text: string | undefined): string | undefined {
    const old = values.get(key);
    if (old !== undefined) this.heldBytes -= key.length + old.length;
    if (text === undefined) {
      values.delete(key);
    } else {
      values.set(key, text);
      this.heldBytes += key.length + text.length;
    }
    return old;
  }

  private space(name: string): Space {
    let space = this.spaces.get(name);
    if (space === undefined) this.spaces.set(name, (space = { values: new Map(), changed: new Set() }));
    return space;
  }
}
