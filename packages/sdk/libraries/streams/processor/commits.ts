import { ChangeNotifier } from "../../../internal.ts";
import type { Assignment } from "../../membership/assignment.ts";
import type { Partitions } from "../../membership/partition-state.ts";
import type { StateBooks, StateNote } from "../../membership/state-books.ts";
import type { Output } from "./output.ts";
import { MAX_COMMIT_BYTES, MAX_COMMIT_OUTPUTS, type StepTransaction } from "./transaction.ts";
/**
 * Gathers finished steps and commits them, one append at a time and in order, while further steps run. The state in
 * memory is ahead of the log by what is gathered here, so if a commit fails, that state must be thrown away.
 */

/** Bounds the results that wait for a commit, and the work that a crash repeats. */
const MAX_COMMIT_STEPS = 50_000;
/** How often to commit a cursor that passed no record. Each commit moves the log, so doing it at once would loop. */
const IDLE_COMMIT_MS = 10_000;
/** How long a step waits for others to share its commit, while more records are at hand. */
const GATHER_MS = 100;

interface Batch<Result> {
  records: Output[];
  results: Result[];
  steps: number;
  bytes: number;
}

interface Sealed<Result> extends Batch<Result> {
  cursors: Map<number, number>;
  notes: Map<number, StateNote | undefined>;
  /** The partitions whose state it moves out of the shared book. */
  moved: number[];
}

export interface CommitListener<Result> {
  committed(results: readonly Result[]): void;
  failed(error: unknown): void;
}

export class Commits<Result> {
  /** Every partition has handled all records up to here. Some may have begun from a later cursor. */
  cursor: number = 0;
  private readonly assignment: Assignment;
  private readonly partitions: Partitions;
  private readonly books: StateBooks;
  private readonly listener: CommitListener<Result>;
  private readonly changes: ChangeNotifier = new ChangeNotifier();
  /** The batches that are closed to more steps. The first is being committed. */
  private readonly sealed: Sealed<Result>[] = [];
  private open: Batch<Result> = emptyBatch();
  private committedBatches: number = 0;
  private last = { cursor: 0, atMs: performance.now() };
  private isDue: boolean = false;
  /** Whether `flush` was called while a commit was in flight. */
  private isUrgent: boolean = false;
  private timer: ReturnType<typeof setTimeout> | undefined;
  private failure: { error: unknown } | undefined;

  constructor(assignment: Assignment, partitions: Partitions, books: StateBooks, listener: CommitListener<Result>) {
    this.assignment = assignment;
    this.partitions = partitions;
    this.books = books;
    this.listener = listener;
  }

  /** Whether a full commit already waits behind the one in flight. */
  get isBehind(): boolean {
    return this.sealed.length > 1;
  }

  caughtUp(): Promise<void> {
    return this.until(() => !this.isBehind);
  }

  /** Applies a step to the state. A commit never splits one, so a step that does not fit starts the next. */
  add({ partition, writes, outputs, bytes }: StepTransaction): void {
    const isFull =
      this.open.steps >= MAX_COMMIT_STEPS ||
      this.open.bytes + bytes > MAX_COMMIT_BYTES ||
      this.open.records.length + outputs.length > MAX_COMMIT_OUTPUTS;
    if (isFull) this.seal();
    const { open } = this;
    for (const write of writes) open.bytes -= partition.put(write[0], write[1], write[2]);
    for (const output of outputs) open.records.push(output);
    open.bytes += bytes;
    open.steps++;
    this.want();
  }

  addResult(result: Result): void {
    this.open.results.push(result);
  }

  advance(cursor: number): void {
    if (cursor > this.cursor) this.cursor = cursor;
  }

  /** Marks a commit as due. If a backlog or a slow handler delays `flush`, a timer calls it. */
  want(): void {
    this.isDue = true;
    this.timer ??= setTimeout(() => {
      this.timer = undefined;
      this.flush();
    }, GATHER_MS);
  }

  /** Commits what is due now, or else as soon as the commit in flight ends. */
  flush(): void {
    this.isUrgent = this.sealed.length > 0;
    if (this.isUrgent) return;
    const isStale = this.cursor > this.last.cursor && performance.now() - this.last.atMs > IDLE_COMMIT_MS;
    if (this.isDue || isStale) this.seal();
  }

  /** Resolves once the state and the notes as they are now have been committed. */
  commitAll(): Promise<void> {
    const count = this.committedBatches + this.sealed.length + 1;
    this.want();
    this.flush();
    return this.until(() => this.committedBatches >= count);
  }

  /** Commits whatever is left, and waits for that. */
  async finish(): Promise<void> {
    if (this.isDue || this.cursor > this.last.cursor) this.seal();
    await this.until(() => this.sealed.length === 0);
  }

  /** Stops committing, and rejects every wait with the error. */
  stop(error: unknown): void {
    this.failure ??= { error };
    clearTimeout(this.timer);
    this.changes.notify();
  }

  private seal(): void {
    const batch: Sealed<Result> = { ...this.open, cursors: new Map(), notes: new Map(), moved: [] };
    for (const [index, partition] of this.partitions) {
      const wasSmall = partition.base?.isSmall;
      for (const record of partition.takeChanges()) batch.records.push(record);
      if (wasSmall && !partition.base!.isSmall) batch.moved.push(index);
      batch.cursors.set(index, Math.max(this.assignment.cursors.get(index)!, this.cursor));
      batch.notes.set(index, partition.note);
    }
    this.open = emptyBatch();
    this.isDue = this.isUrgent = false;
    clearTimeout(this.timer);
    this.timer = undefined;
    this.last = { cursor: this.cursor, atMs: performance.now() };
    if (this.sealed.push(batch) === 1) void this.send();
  }

  private async send(): Promise<void> {
    try {
      while (this.sealed.length > 0 && this.failure === undefined) {
        const { cursors, notes, records, results, moved } = this.sealed[0]!;
        await this.books.create(records, this.assignment.lost);
        const seq = await this.assignment.commit(cursors, { notes, records });
        for (const index of moved) this.books.trimSmall(index, seq);
        this.listener.committed(results);
        this.sealed.shift();
        this.committedBatches++;
        this.changes.notify();
      }
      if (this.isUrgent) this.flush();
    } catch (error) {
      this.stop(error);
      this.listener.failed(error);
    }
  }

  private async until(isMet: () => boolean): Promise<void> {
    await this.changes.until(() => this.failure !== undefined || isMet());
    if (this.failure !== undefined) throw this.failure.error;
  }
}

function emptyBatch<Result>(): Batch<Result> {
  return { records: [], results: [], steps: 0, bytes: 0 };
}
