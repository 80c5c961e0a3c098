import type { NewRecord } from "../../../index.ts";
import type { ControlSettings } from "./control.ts";
import type { PartitionSlot, Trial } from "./group-state.ts";

export type Cursors = ReadonlyMap<number, number>;

/** The cursors to commit, by partition. A partition that is given a cursor and no note loses its old note. */
export interface CursorProgress {
  cursors: Cursors;
  notes?: ReadonlyMap<number, unknown> | undefined;
}

export interface CommitExtras {
  notes?: CursorProgress["notes"];
  /** Appended atomically with the commit's own record, which takes its notes and about 30 bytes a partition. */
  records?: readonly (NewRecord & { book: string })[] | undefined;
}

/** The partitions that a member owns. It has one assignment at a time, and gets a new one whenever they change. */
export interface Assignment {
  /** How many partitions there are in all. */
  readonly of: number;
  /** The read options that select the source's records, as they were fixed at the creation. */
  readonly selection: { tag?: string[]; bookPrefix?: string };
  readonly fixed: ControlSettings["fixed"];
  /** Each partition's committed cursor when the assignment began. */
  readonly cursors: Cursors;
  /** The JSON that the last commit left with each cursor. */
  readonly notes: ReadonlyMap<number, unknown>;
  /** The most that one note may take, as JSON. */
  readonly noteBytes: number;
  /** The seq of each partition's last claim or rewind. While it is unchanged, no other member has committed there. */
  readonly terms: ReadonlyMap<number, number>;
  /** The log's position at the creation or the last rewind. It is the `trimsAfter` of reads. */
  readonly began: number;
  /** The partitions whose last owner crashed, as of when the assignment began. */
  readonly crashed: ReadonlyMap<number, Pick<PartitionSlot, "crashes" | "blamed">>;
  /** Set during a crash search, and written in each commit. */
  trial: Trial | undefined;
  /** Aborted when the member stops or its partitions change, and with `lost`. The work should commit and return. */
  readonly leaving: AbortSignal;
  /** Aborted when no commit can succeed any more. The work should stop at once, and what it throws is ignored. */
  readonly lost: AbortSignal;
  /** Aborts `leaving`, for work that has failed in one of its tasks and must wake the others. */
  leave(): void;
  /** Check before each handler. False if the lease may have expired, the event loop needs a turn, or on `leaving`. */
  mayStart(): boolean;
  /** Resolves once a handler may start, or `leaving` is aborted. */
  ready(): Promise<void>;
  /**
   * Appends the cursors and any other records of the tenant, atomically and fenced. It is written at most once, however
   * long an outage lasts. Calls run in order. It gives the seq of the commit, which directly follows `records`, and
   * rejects if the assignment is lost.
   */
  commit(cursors: Cursors, extras?: CommitExtras): Promise<number>;
  /** Sets how to get the cursors that the member commits as it leaves, whether or not the work has returned. */
  setFinalProgress(progress: () => CursorProgress): void;
}
