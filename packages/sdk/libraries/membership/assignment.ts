import { invariant } from "../../../primitives/invariant.ts";
import type { NewRecord } from "../../index.ts";
import { checkBytes } from "../bookkeeping/checks.ts";
import { isConflict, retryOutages } from "../bookkeeping/retry.ts";
import { inNextTask } from "../handlers/next-task.ts";
import { TIME_SLICE_MS } from "../pool/fair-pool.ts";
import type { Visit } from "../pool/visit.ts";
import type { ControlBook } from "./control-book.ts";
import { type ControlSettings, selectionOf, type SourceSelection } from "./control.ts";
import type { ControlEntry, Crashes, CursorMark, Trial } from "./group-state.ts";
import type { Membership } from "./membership.ts";

/** The most that all partitions' notes may take together, so that a commit and a snapshot each fit in a record. */
const ALL_NOTES_BYTES = 512 * 1024;

type Commit = Extract<ControlEntry, { type: "commit" }>;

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

/**
 * The partitions that a member owns when this is constructed, and the commits that it makes for them. A member has one
 * assignment at a time, and gets a new one whenever its partitions change.
 */
export class Assignment {
  /** How many partitions there are in all. */
  readonly of: number;
  /** The read options that select the source's records, as they were fixed at the creation. */
  readonly selection: SourceSelection;
  readonly fixed: ControlSettings["fixed"];
  /** Each partition's committed cursor when the assignment began. */
  readonly cursors: Map<number, number> = new Map();
  /** The JSON that the last commit left with each cursor. */
  readonly notes: Map<number, unknown> = new Map();
  /** The most that one note may take, as JSON. */
  readonly noteBytes: number;
  /** The seq of each partition's last claim or rewind. While it is unchanged, no other member has committed there. */
  readonly terms: ReadonlyMap<number, number>;
  /** The log's position at the creation or the last rewind. It is the `trimsAfter` of reads. */
  readonly began: number;
  /** The partitions whose last owner crashed, as of when the assignment began. */
  readonly crashed: Map<number, { crashes: Crashes; blamed: string[] | undefined }> = new Map();
  /** Set during a crash search, and written in each commit. */
  trial: Trial | undefined;
  /** Set by the work. Gives the cursors that the member commits as it leaves, whether or not the work has returned. */
  finalProgress: (() => CursorProgress) | undefined;
  readonly log: ControlBook;
  readonly membership: Membership;
  /** Set if the member works for a service across tenants. */
  readonly visit: Visit | undefined;
  /** The control book's position when the assignment began. */
  readonly basis: number;
  /** The seq of the last record that the work was given. */
  lastRead: number = 0;
  /** Set by the work, for a visit: see `VisitState`. */
  hasBacklog: boolean = false;
  dueAtMs: () => number = () => Infinity;
  stateBytes: () => number = () => 0;
  private readonly leavingController: AbortController = new AbortController();
  private readonly lostController: AbortController = new AbortController();
  /** Aborted when the member stops or its partitions change, and with `lost`. The work should commit and return. */
  readonly leaving: AbortSignal = this.leavingController.signal;
  /** Aborted when no commit can succeed any more. The work should stop at once, and what it throws is ignored. */
  readonly lost: AbortSignal = this.lostController.signal;
  private sliceEndsAtMs: number = 0;
  private nextSlice: Promise<void> | undefined;
  private commits: Promise<unknown> = Promise.resolve();
  private lastCommit: number = 0;

  constructor(log: ControlBook, membership: Membership, visit?: Visit) {
    const { state } = log;
    this.log = log;
    this.membership = membership;
    this.visit = visit;
    this.of = state.slots.length;
    this.selection = selectionOf(log.settings);
    this.fixed = log.settings.fixed;
    this.noteBytes = Math.floor(ALL_NOTES_BYTES / this.of);
    this.terms = membership.terms(state);
    this.began = state.began;
    this.basis = state.position;
    invariant(this.terms.size > 0, "a member works only while it owns a partition");
    for (const partition of this.terms.keys()) {
      const { cursor, note, crashes, blamed } = state.slots[partition]!;
      if (crashes !== undefined) this.crashed.set(partition, { crashes, blamed });
      this.cursors.set(partition, cursor);
      if (note !== undefined) this.notes.set(partition, structuredClone(note));
    }
  }

  /** Aborts `leaving`, for work that has failed in one of its tasks and must wake the others. */
  leave(): void {
    this.sliceEndsAtMs = 0;
    this.leavingController.abort();
  }

  /** Aborts `lost`, and `leaving` with it. */
  lose(): void {
    this.lostController.abort();
    this.leave();
  }

  /** Ends the assignment if the member has lost a partition, has gained one, or should claim or release some. */
  review(): void {
    const { membership, log } = this;
    if (!membership.holds(log.state, this.terms)) this.lose();
    else if (membership.move(log.state) !== undefined) this.leave();
    else if (membership.terms(log.state).size > this.terms.size) this.leave();
  }

  /** Check before each handler. False if the lease may have expired, the event loop needs a turn, or on `leaving`. */
  mayStart(): boolean {
    const nowMs = performance.now();
    return nowMs < this.sliceEndsAtMs && (this.visit === undefined || this.visit.seat.mayRun(nowMs));
  }

  /** Runs a handler. Across tenants it takes one of the worker's slots, for which it waits unless `mayStart`. */
  inSlot<Result>(handler: () => Result | Promise<Result>): Result | Promise<Result> {
    const { visit, leaving } = this;
    const nowMs = performance.now();
    if (visit === undefined) return handler();
    if (nowMs < this.sliceEndsAtMs && visit.seat.mayRun(nowMs)) return visit.seat.run(nowMs, handler);
    return this.ready().then(() => (leaving.throwIfAborted(), this.inSlot(handler)));
  }

  /** The lowest cursor of its partitions that has been committed. */
  get committedThrough(): number {
    return Math.min(...Array.from(this.terms.keys(), (partition) => this.log.state.slots[partition]!.cursor));
  }

  /** Resolves once a handler may start, or `leaving` is aborted. */
  async ready(): Promise<void> {
    while (!this.leaving.aborted && !this.mayStart()) await (this.nextSlice ??= this.awaitSlice());
  }

  /**
   * Appends the cursors and any other records of the tenant, atomically and fenced. It is written at most once, however
   * long an outage lasts. Calls run in order. It gives the seq of the commit, which directly follows `records`, and
   * rejects if the assignment is lost.
   */
  commit(cursors: Cursors, extras: CommitExtras = {}): Promise<number> {
    const done = this.commits.then(async () => {
      const progress = cursors.size > 0 ? { cursors, notes: extras.notes } : await this.unchanged();
      return this.write(this.entryOf(progress), extras.records);
    });
    this.commits = done.catch(() => {});
    return done;
  }

  /** The commit to make on leaving. It needs no condition: it has only cursors, and the fold ignores a non-owner's. */
  finalCommit(): ControlEntry[] {
    return this.finalProgress === undefined || this.lost.aborted ? [] : [this.entryOf(this.finalProgress())];
  }

  /** Waits until the state includes every commit of this assignment. */
  async settled(signal: AbortSignal): Promise<void> {
    await this.commits;
    await this.log.reach(this.lastCommit, signal);
  }

  private async awaitSlice(): Promise<void> {
    const { membership, visit, log, leaving } = this;
    try {
      if (log.isFollowing || visit === undefined)
        await log.changes.until(() => performance.now() < membership.leaseEndsAtMs, leaving);
      if (visit === undefined) await new Promise<void>(inNextTask);
      else await takeTurn(visit, leaving);
      const ownEndMs = log.isFollowing || visit === undefined ? membership.leaseEndsAtMs : Infinity;
      // A visit's pool keeps the time slices, for all its tenants together.
      const endMs = visit?.lease.endsAtMs ?? performance.now() + TIME_SLICE_MS;
      if (!leaving.aborted) this.sliceEndsAtMs = Math.min(endMs, ownEndMs);
    } catch (error) {
      if (!leaving.aborted) throw error;
    } finally {
      this.nextSlice = undefined;
    }
  }

  /** A commit is recognised by the slots that it sets, so one that moves no cursor repeats a present one. */
  private async unchanged(): Promise<CursorProgress> {
    await this.log.reach(this.lastCommit, this.lost);
    const [partition = 0] = this.terms.keys();
    const { cursor, note } = this.log.state.slots[partition]!;
    return { cursors: new Map([[partition, cursor]]), notes: new Map([[partition, note]]) };
  }

  private entryOf({ cursors, notes }: CursorProgress): Commit {
    const marks = [...cursors].map(([partition, cursor]): CursorMark => {
      const note = notes?.get(partition);
      if (note === undefined) return [partition, cursor];
      checkBytes("a partition's note", JSON.stringify(note), this.noteBytes);
      return [partition, cursor, note];
    });
    const { membership, basis, trial } = this;
    return { type: "commit", member: membership.id, n: membership.nextCommit(), basis, marks, trial };
  }

  /** Each try carries the fence tag that it is conditional on, so at most one try of a commit is accepted. */
  private write(entry: Commit, records: CommitExtras["records"] = []): Promise<number> {
    const { log, membership, lost: signal } = this;
    const overdraft = records.length > 0 ? "drain" : "upkeep";
    return retryOutages(signal, async () => {
      for (;;) {
        const landed = log.state.slots.find(({ commit }) => commit?.member === entry.member && commit.n === entry.n);
        if (landed !== undefined) return (this.lastCommit = landed.commit!.seq);
        if (!membership.holds(log.state, this.terms)) this.lose();
        signal.throwIfAborted();
        const fence = membership.fence(Math.max(log.state.position, this.lastCommit));
        const unless = fence.map((condition) => ({ ...condition, book: log.book.name }));
        try {
          if (!log.isFollowing) return (this.lastCommit = await log.appendNext([entry], { records, signal }));
          const all = [...records, log.record(entry)];
          return (this.lastCommit = (await log.book.tenant.append(all, { unless, overdraft, signal })).last);
        } catch (error) {
          if (!isConflict(error)) throw error;
        }
        await log.sync(signal);
      }
    });
  }
}

/** The slot stays reserved for this task, in which the handlers that waited for it go on. */
async function takeTurn(visit: Visit, signal: AbortSignal): Promise<void> {
  const { lease, seat } = visit;
  if (performance.now() >= lease.endsAtMs) await lease.whenValid(signal);
  const reservation = await seat.reserve(1, signal);
  visit.onOpened();
  inNextTask(() => reservation.end());
}
