/**
 * The durable part of a service: how far it has followed each log's feed, and which tenants still need a visit. It is
 * kept as a processor keeps its state, by partition. It holds tenants' ids, and nothing else of theirs.
 *
 * A commit has both the cursors and the listings, so a cursor passes a wake-up only together with its tenant's listing,
 * or after the tenant has caught up. A crash therefore loses no wake-up, and a restart visits no idle tenant.
 */
import type { Book } from "../../index.ts";
import { retryOutages } from "../bookkeeping/retry.ts";
import type { Assignment } from "../membership/assignment.ts";
import { PartitionState } from "../membership/partition-state.ts";
import { StateBooks, type StateNote } from "../membership/state-books.ts";
import { isSnapshotDue, takeSnapshot } from "../membership/state-snapshots.ts";

/** What is stored for a tenant that is behind, has something due later, or is set aside. Times are log times. */
export interface Listing {
  log: string;
  /** When to visit it. 0 means at once. */
  dueAtMs: number;
  /** Since when it has had work waiting. Absent if it has none. */
  sinceMs?: number | undefined;
  /** If it is set aside: how many visits in a row failed, and the code of the last error, if that had one. */
  failures?: number | undefined;
  code?: string | undefined;
}

/** A partition's `mark`, which every worker sees in the control book. */
interface RosterMark {
  cursors: [log: string, cursor: number][];
  /** The tenants that have more work than this partition's owner keeps up with. */
  help: [id: number, log: string][];
}

/** The mark in a partition's note or state. A partition that was never committed has an empty one. */
export function markOf(holder: unknown): RosterMark {
  const { cursors = [], help = [] } = ((holder as StateNote | undefined)?.mark ?? {}) as Partial<RosterMark>;
  return { cursors, help };
}

export interface Listed extends Listing {
  id: number;
  partition: number;
}

const SPACE = "";
const SNAPSHOT_BYTES = 32 * 1024;
/** This many listings fit in one append. */
export const MAX_COMMIT_LISTINGS: number = 20_000;

interface HeldPartition {
  term: number;
  state: PartitionState;
  cursors: Map<string, number>;
}

export class Roster {
  snapshotting: Promise<void> | undefined;
  private readonly partitions: Map<number, HeldPartition> = new Map();
  /** The changes since the last commit, by tenant. `undefined` removes a listing. */
  private readonly changes: Map<number, { partition: number; listing: Listing | undefined }> = new Map();
  private books: StateBooks | undefined;
  private hasMoved: boolean = false;

  get uncommitted(): number {
    return this.changes.size;
  }

  /** Whether a commit would record anything, if only a cursor. */
  get isStale(): boolean {
    return this.hasMoved || this.changes.size > 0;
  }

  has(partition: number): boolean {
    return this.partitions.has(partition);
  }

  /** Loads the assignment's partitions that it lacks, and gives their tenants. */
  async adopt(assignment: Assignment): Promise<Listed[]> {
    const { terms, notes, basis, log, leaving } = assignment;
    const books = (this.books ??= new StateBooks(log.book));
    const added = [...terms.keys()]
      .filter((index) => !this.has(index))
      .map((index) => new PartitionState(books, index, notes.get(index) as StateNote | undefined, basis));
    await retryOutages(leaving, () => books.load(added, leaving));
    leaving.throwIfAborted();
    for (const state of added) {
      const cursors = new Map(markOf(state).cursors);
      this.partitions.set(state.index, { term: terms.get(state.index)!, state, cursors });
    }
    return added.flatMap((state) => Array.from(state.entries(SPACE), ([id, text]) => listedOf(state.index, id, text)));
  }

  /** Forgets the partitions that are not held under these terms. Gives whether there were any. */
  keepOnly(terms: ReadonlyMap<number, number>): boolean {
    const before = this.partitions.size;
    for (const [index, { term }] of this.partitions) if (terms.get(index) !== term) this.partitions.delete(index);
    if (this.partitions.size === before) return false;
    for (const [id, { partition }] of this.changes) if (!this.has(partition)) this.changes.delete(id);
    return true;
  }

  /** The listing is read at the next commit, so it may go on changing. */
  set(id: number, partition: number, listing: Listing | undefined): void {
    if (listing === undefined && this.partitions.get(partition)!.state.get(SPACE, String(id)) === undefined) {
      this.changes.delete(id);
    } else this.changes.set(id, { partition, listing });
  }

  /** How far a partition has followed a log's feed; or with none, how far all have. */
  cursorOf(log: string, partition?: number): number {
    if (partition !== undefined) return this.partitions.get(partition)?.cursors.get(log) ?? 0;
    return Math.min(...Array.from(this.partitions.keys(), (each) => this.cursorOf(log, each)));
  }

  /** Call once every wake-up up to `cursor` has been given to `set`. */
  advance(log: string, cursor: number): void {
    for (const { cursors } of this.partitions.values()) {
      if (cursor <= (cursors.get(log) ?? 0)) continue;
      cursors.set(log, cursor);
      this.hasMoved = true;
    }
  }

  /** Follows a log from its start again. */
  reset(log: string): void {
    for (const { cursors } of this.partitions.values()) cursors.delete(log);
  }

  /** One call at a time. If it fails, the state in memory is ahead of the log, and every partition must be dropped. */
  async commit(assignment: Assignment, helped: readonly Listed[]): Promise<void> {
    let left = MAX_COMMIT_LISTINGS;
    for (const [id, { partition, listing }] of this.changes) {
      if (left-- === 0) break;
      this.changes.delete(id);
      const { state } = this.partitions.get(partition)!;
      const text = listing && textOfListing(listing);
      if (text !== state.get(SPACE, String(id))) state.put(SPACE, String(id), text);
    }
    const isWhole = this.changes.size === 0;
    this.hasMoved &&= !isWhole;
    const states = Array.from(this.partitions, ([index, { state, cursors }]) => {
      const help = helped.filter(({ partition }) => partition === index).map(({ id, log }) => [id, log]);
      state.mark = { cursors: isWhole ? [...cursors] : markOf(state).cursors, help };
      return state;
    });
    const records = states.flatMap((state) => state.takeChanges());
    const notes = new Map(states.map(({ index, note }) => [index, note]));
    await this.books!.create(records, assignment.lost);
    await assignment.commit(new Map(states.map(({ index }) => [index, 0])), { notes, records });
  }

  /** Takes a snapshot in the background, if one is due. `commit` must commit the notes as they are when it is called. */
  compact(commit: () => Promise<void>, signal: AbortSignal): Promise<void> | undefined {
    if (this.snapshotting !== undefined) return undefined;
    const due = [...this.partitions.values()].find(({ state }) => isSnapshotDue(state, SNAPSHOT_BYTES));
    return (this.snapshotting =
      due && takeSnapshot(due.state, commit, signal).finally(() => (this.snapshotting = undefined)));
  }
}

/** Reads a partition's committed listings, without owning it. */
export async function readListings(
  controlBook: Book,
  partition: number,
  note: StateNote | undefined,
  signal: AbortSignal | undefined,
): Promise<Listed[]> {
  const books = new StateBooks(controlBook);
  const state = new PartitionState(books, partition, note, 0);
  await books.load([state], signal);
  return Array.from(state.entries(SPACE), ([id, text]) => listedOf(partition, id, text));
}

function textOfListing({ log, dueAtMs, sinceMs, failures, code }: Listing): string {
  return JSON.stringify({ log, dueAtMs, sinceMs, failures, code });
}

function listedOf(partition: number, id: string, text: string): Listed {
  return { ...(JSON.parse(text) as Listing), id: Number(id), partition };
}
