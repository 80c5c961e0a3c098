import type { NewRecord } from "../../../index.ts";
import type { ControlSettings } from "./control.ts";
import type { PartitionSlot, Trial } from "./group-state.ts";

export type Cursors = ReadonlyMap<number, number>;

/** How far some partitions have come. A partition that is given a cursor and no note loses its old note. */
export interface CursorProgress {
  cursors: Cursors;
  notes?: ReadonlyMap<number, unknown> | undefined;
}

export interface CommitExtras {
  notes?: CursorProgress["notes"];
  /** The commit adds one record to these, of its notes and some 30 bytes a partition. */
  records?: readonly (NewRecord & { book: string })[] | undefined;
}

/** The partitions that a member holds. It has one share at a time, and a new one whenever they change. */
export interface Assignment {
  /** How many partitions there are in all. */
  readonly of: number;
  /** The options of a read that pick the source's records, as they were fixed. */
  readonly selection: { tag?: string[]; bookPrefix?: string };
  readonly fixed: ControlSettings["fixed"];
  /** As committed when the share began. */
  readonly cursors: Cursors;
  /** The JSON that the last commit left with each cursor. */
  readonly notes: ReadonlyMap<number, unknown>;
  /** The most that one note may take, as JSON. */
  readonly noteBytes: number;
  /** The seq of each partition's claim or rewind. While it stays the same, nobody else has committed. */
  readonly terms: ReadonlyMap<number, number>;
  /** The log's position at the creation or the last rewind. It is the `trimsAfter` of reads. */
  readonly began: number;
  /** The partitions whose last owner crashed, as the roster had them when the share began. */
  readonly crashed: ReadonlyMap<number, Pick<PartitionSlot, "crashes" | "blamed">>;
  /** Goes with each commit, for as long as it is set. */
  trial: Trial | undefined;
  /** Finish what is begun, commit and return: the member stops, or its partitions change. Aborted with `lost` too. */
  readonly leaving: AbortSignal;
  /** No commit can succeed any more: stop now. What the work throws from here on is ignored. */
  readonly lost: AbortSignal;
  /** Aborts `leaving`, for work that has failed in one of its tasks and must wake the others. */
  leave(): void;
  /** Ask before each handler. False while the lease is in doubt, when the event loop is due a turn, and on leaving. */
  mayStart(): boolean;
  /** Resolves once a handler may start, or the share is leaving. */
  ready(): Promise<void>;
  /**
   * One atomic, fenced append of the cursors and any other records of the tenant, written at most once however long
   * the server is away. Calls run in order. It gives the seq of the commit, which directly follows `records`, and
   * rejects if the share is lost.
   */
  commit(cursors: Cursors, extras?: CommitExtras): Promise<number>;
  /** Names what to commit in the append by which the member leaves, whether or not the work has returned. */
  setFinalProgress(progress: () => CursorProgress): void;
}
