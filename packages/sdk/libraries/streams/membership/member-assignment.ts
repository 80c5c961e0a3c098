import { invariant } from "../../../../primitives/invariant.ts";
import { checkBytes } from "../../bookkeeping/checks.ts";
import { isConflict, retryOutages } from "../../bookkeeping/retry.ts";
import { inNextTask } from "../../handlers/next-task.ts";
import type { Assignment, CommitExtras, CursorProgress, Cursors } from "./assignment.ts";
import type { ControlBook } from "./control-book.ts";
import { selectionOf } from "./control.ts";
import type { ControlEntry, CursorMark, PartitionSlot, Trial } from "./group-state.ts";
import type { Membership } from "./membership.ts";

/** The most that all partitions' notes may take together, so that a commit and a snapshot each fit in a record. */
const ALL_NOTES_BYTES = 512 * 1024;
/** Handlers yield to the event loop this often. If they never waited for I/O, they would block the heartbeats. */
const TIME_SLICE_MS = 5;

type Commit = Extract<ControlEntry, { type: "commit" }>;

/** A member's partitions as of when this is constructed, and the commits that it makes for them. */
export class MemberAssignment implements Assignment {
  readonly of: number;
  readonly selection: Assignment["selection"];
  readonly fixed: Assignment["fixed"];
  readonly cursors: Map<number, number> = new Map();
  readonly notes: Map<number, unknown> = new Map();
  readonly noteBytes: number;
  readonly terms: ReadonlyMap<number, number>;
  readonly began: number;
  readonly crashed: Map<number, Pick<PartitionSlot, "crashes" | "blamed">> = new Map();
  trial: Trial | undefined;
  private readonly log: ControlBook;
  private readonly membership: Membership;
  private readonly basis: number;
  private readonly leavingController: AbortController = new AbortController();
  private readonly lostController: AbortController = new AbortController();
  readonly leaving: AbortSignal = this.leavingController.signal;
  readonly lost: AbortSignal = this.lostController.signal;
  private sliceEndsAtMs: number = 0;
  private nextSlice: Promise<void> | undefined;
  private commits: Promise<unknown> = Promise.resolve();
  private lastCommit: number = 0;
  private progress: (() => CursorProgress) | undefined;

  constructor(log: ControlBook, membership: Membership) {
    const { state } = log;
    this.log = log;
    this.membership = membership;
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

  leave(): void {
    this.sliceEndsAtMs = 0;
    this.leavingController.abort();
  }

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

  mayStart(): boolean {
    return performance.now() < this.sliceEndsAtMs;
  }

  async ready(): Promise<void> {
    while (!this.leaving.aborted && !this.mayStart()) await (this.nextSlice ??= this.awaitSlice());
  }

  commit(cursors: Cursors, extras: CommitExtras = {}): Promise<number> {
    const done = this.commits.then(async () => {
      const progress = cursors.size > 0 ? { cursors, notes: extras.notes } : await this.unchanged();
      return this.write(this.entryOf(progress), extras.records);
    });
    this.commits = done.catch(() => {});
    return done;
  }

  setFinalProgress(progress: () => CursorProgress): void {
    this.progress = progress;
  }

  /** The commit to make on leaving. It needs no condition: it has only cursors, and the fold ignores a non-owner's. */
  finalCommit(): ControlEntry[] {
    return this.progress === undefined || this.lost.aborted ? [] : [this.entryOf(this.progress())];
  }

  /** Waits until the state includes every commit of this assignment. */
  async settled(signal: AbortSignal): Promise<void> {
    await this.commits;
    await this.log.reach(this.lastCommit, signal);
  }

  private async awaitSlice(): Promise<void> {
    const { membership, leaving } = this;
    await this.log.changes.until(() => performance.now() < membership.leaseEndsAtMs, leaving).catch(() => {});
    await new Promise<void>(inNextTask);
    if (!leaving.aborted) this.sliceEndsAtMs = Math.min(performance.now() + TIME_SLICE_MS, membership.leaseEndsAtMs);
    this.nextSlice = undefined;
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
