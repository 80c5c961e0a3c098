/**
 * The books that hold partitions' states. They are made on first use, and deleted with the control book. A partition
 * has a book of its own, so that a trim leaves nothing in the index. But most of a service's tenants have little state,
 * so there a partition starts in one book that all share, which takes one command to make and one read to load.
 */
import { mapConcurrently } from "../../../primitives/map-concurrently.ts";
import type { Book } from "../../index.ts";
import { HIDDEN_MARK } from "../../internal.ts";
import { replay, type ReplayBase, type Replayer } from "../bookkeeping/replay.ts";
import { retryOutages } from "../bookkeeping/retry.ts";

export interface StateBase extends ReplayBase {
  /** Set while the state is in the shared book. It then has no snapshot. */
  isSmall?: true | undefined;
}

/**
 * What each commit stores with a partition's cursor: where its replay starts, and event time's progress. With no
 * `after`, the partition has never had state.
 */
export interface StateNote extends Partial<StateBase> {
  mark?: unknown;
  fired?: number | undefined;
}

/** A service's partition moves to a book of its own once its state and changes take this much. */
export const SMALL_STATE_BYTES: number = 16 * 1024;
/** How many partitions load at once, each with a page in memory. */
const LOADS_AT_ONCE = 16;

export function changesTag(partition: number, base: StateBase): string {
  return base.isSmall ? `changes:${partition}` : "changes";
}

export class StateBooks {
  /** With 0, no new state goes into the shared book. */
  readonly smallBytes: number;
  private readonly controlBook: Book;
  private readonly handles: Map<number | "small", Book> = new Map();
  private readonly known: Set<string> = new Set();

  constructor(controlBook: Book, smallBytes: number = 0) {
    this.controlBook = controlBook;
    this.smallBytes = smallBytes;
  }

  bookOf(partition: number, base: StateBase | undefined): Book {
    const { handles, controlBook } = this;
    const key = base?.isSmall ? "small" : partition;
    if (!handles.has(key)) handles.set(key, controlBook.tenant.book(`${controlBook.name}${HIDDEN_MARK}state/${key}`));
    return handles.get(key)!;
  }

  has({ name }: Book): boolean {
    return this.known.has(name);
  }

  exists({ name }: Book): void {
    this.known.add(name);
  }

  /** Call before a commit, with its records. It creates the state books among theirs that may be missing. */
  async create(records: readonly { book: string }[], signal: AbortSignal): Promise<void> {
    const unknown = [...this.handles.values()].filter((book) => !this.has(book));
    const missing = unknown.filter(({ name }) => records.findLast(({ book }) => book === name));
    await Promise.all(missing.map((book) => retryOutages(signal, () => book.create({ signal }))));
    for (const book of missing) this.exists(book);
  }

  /** Call once a partition's move to its own book is committed, at `seq`. If this fails, 16 KiB stay behind. */
  trimSmall(partition: number, seq: number): void {
    const base: StateBase = { after: 0, isSmall: true };
    this.bookOf(partition, base)
      .trim({ tag: changesTag(partition, base), through: seq })
      .catch(() => {});
  }

  /** Plays the parts of one partition's committed state. A later entry replaces an earlier one of its key. */
  async replay(partition: number, base: StateBase, restore: Restore, signal: AbortSignal | undefined): Promise<void> {
    const replayer: Replayer = { part: (bytes) => restore(bytes, false), change: ({ raw }) => restore(raw, true) };
    await replay(this.bookOf(partition, base), changesTag(partition, base), base, replayer, signal);
  }

  /** Loads those that are not loaded. It may be called again after a failure. */
  async load(states: Iterable<LoadableState>, signal: AbortSignal | undefined): Promise<void> {
    const missing = [...states].filter(({ isLoaded }) => !isLoaded);
    const small = missing.filter(({ base }) => base!.isSmall);
    const loadOwn = async (state: LoadableState): Promise<void> => {
      await this.replay(state.index, state.base!, (part, isChange) => state.restore(part, isChange), signal);
      state.isLoaded = true;
    };
    if (small.length > 0) await this.loadSmall(small, signal);
    await mapConcurrently(
      missing.filter(({ isLoaded }) => !isLoaded),
      LOADS_AT_ONCE,
      loadOwn,
    );
  }

  private async loadSmall(states: LoadableState[], signal: AbortSignal | undefined): Promise<void> {
    const byTag = new Map(states.map((state) => [changesTag(state.index, state.base!), state]));
    const after = Math.min(...states.map(({ base }) => base!.after));
    const options = { tag: [...byTag.keys()], after, onTrimmed: "fail", linearizable: true, signal } as const;
    for await (const { records } of this.bookOf(0, states[0]!.base).pages(options)) {
      for (const { tags, seq, raw } of records) {
        const state = byTag.get(tags[0]!)!;
        if (seq > state.base!.after) state.restore(raw, true);
      }
    }
    for (const state of states) state.isLoaded = true;
  }
}

type Restore = (part: Uint8Array, isChange: boolean) => void;

interface LoadableState {
  readonly index: number;
  readonly base: StateBase | undefined;
  isLoaded: boolean;
  restore: Restore;
}
