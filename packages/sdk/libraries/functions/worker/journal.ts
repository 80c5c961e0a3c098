/**
 * One invocation's records, as one worker knows them. Every append is conditional on the journal having no record that
 * the worker has not seen. So the first result of an operation wins, with the effects that share its append, and every
 * worker sees results in the same order. A trim also fails the condition, and the worker then reads the journal again.
 */
import { pause } from "../../../../primitives/abort.ts";
import type { Condition } from "../../../index.ts";
import type { TenantRecord } from "../../../internal.ts";
import { isConflict, isTransient, OUTAGE_PAUSE_MS, retryTransient } from "../../bookkeeping/retry.ts";
import type { Failure } from "../../handlers/failure.ts";
import type { App } from "../core/app.ts";
import { readJournal } from "../core/lookup.ts";
import { type JournalEntry, runTag, type StartEntry } from "../core/records.ts";

export interface Effects {
  records?: readonly TenantRecord[] | undefined;
  unless?: readonly Condition[] | undefined;
}

export interface JournalWrite extends Effects {
  entry: JournalEntry;
  /** Checked before each try, since the journal may have gained records meanwhile. */
  isWanted: () => boolean;
}

/** Exclusive use of the journal, so that a store transaction can put a journal record in its own append. */
export interface Reservation {
  record: TenantRecord;
  condition: Condition;
  /** Call after the append, with its last seq. `record` must have been its last record. */
  committed(last: number): void;
  release(): void;
}

interface Waiting extends JournalWrite {
  isAlone: boolean;
  resolve(isWritten: boolean): void;
  reject(error: unknown): void;
}

const MAX_BATCH_WRITES = 256;

export class Journal {
  start: StartEntry | undefined;
  /** Whether the invocation has ended. That includes one that ended so long ago that it was trimmed. */
  isOver: boolean = false;
  isSuspended: boolean = false;
  /** The ticket of the queue message that may run the invocation, and which delivery of that message does. */
  ticket: string;
  attempt: number = 1;
  /** How many workers have died in this invocation since it last made progress. */
  crashes: number = 0;
  /** How the last worker's code differed from the journal, if nothing has been logged since. */
  mismatch: Failure | undefined;
  /** Whether a caller cancelled the invocation while `mismatch` was set. It is cleared when `mismatch` is. */
  isCancelledInMismatch: boolean = false;
  /** The seq of the last retry, or 0. */
  retriedAt: number = 0;
  private readonly app: App;
  private readonly run: string;
  private readonly onEntry: (entry: JournalEntry, seq: number) => void;
  private readonly signal: AbortSignal;
  private position: number = 0;
  private waiting: Waiting[] = [];
  /** Reads and appends run one at a time, each after this promise. */
  private lastTask: Promise<unknown> = Promise.resolve();
  private nextRefresh: Promise<void> | undefined;

  constructor(app: App, run: string, onEntry: (entry: JournalEntry, seq: number) => void, signal: AbortSignal) {
    this.app = app;
    this.run = run;
    this.ticket = run;
    this.onEntry = onEntry;
    this.signal = signal;
  }

  /** Saves a read by assuming that the journal held only its start at `seq`. If not, the first append is refused. */
  assume(start: StartEntry, seq: number): void {
    this.start = start;
    this.position = seq;
  }

  refresh(): Promise<void> {
    return (this.nextRefresh ??= this.serially(() => {
      this.nextRefresh = undefined;
      return this.read();
    }));
  }

  /** Gives false if the write is no longer wanted. Rejects if its extra records or conditions are refused. */
  write({ entry, records, unless, isWanted }: JournalWrite): Promise<boolean> {
    return new Promise((resolve, reject) => {
      this.waiting.push({ entry, records, unless, isWanted, isAlone: unless !== undefined, resolve, reject });
      if (this.waiting.length === 1) void this.serially(() => this.flush());
    });
  }

  reserve(entry: JournalEntry): Promise<Reservation> {
    const record = this.app.record(entry);
    const committed = (last: number): void => {
      this.position = last;
      this.apply(entry, last);
    };
    return new Promise((resolve) => {
      const hold = (release: () => void): void => resolve({ record, condition: this.condition(), committed, release });
      void this.serially(() => new Promise(hold));
    });
  }

  /** Call when a reservation's append has failed. Rethrows the error unless the append should be retried. */
  recover(error: unknown): Promise<void> {
    return this.serially(() => this.catchUpAfter(error));
  }

  private serially(task: () => Promise<void>): Promise<void> {
    const done = this.lastTask.then(task);
    this.lastTask = done.catch(() => {});
    return done;
  }

  private async flush(): Promise<void> {
    const writes = this.waiting;
    this.waiting = [];
    while (writes.length > 0) {
      const alone = writes.findIndex(({ isAlone }) => isAlone);
      const taken = writes.splice(0, Math.min(alone < 0 ? Infinity : alone || 1, MAX_BATCH_WRITES));
      const batch = taken.filter((write) => !this.isOver && write.isWanted());
      try {
        if (batch.length > 0 && !(await this.append(batch))) writes.unshift(...taken);
        else for (const write of taken) write.resolve(batch.includes(write));
      } catch (error) {
        if (taken.length === 1) taken[0]!.reject(error);
        else writes.unshift(...taken.map((write) => ({ ...write, isAlone: true })));
      }
    }
  }

  /** Gives false if the batch should be retried. */
  private async append(batch: JournalWrite[]): Promise<boolean> {
    const { app, signal } = this;
    const records = batch.map(({ entry }) => app.record(entry)).concat(batch.flatMap((write) => write.records ?? []));
    const theirs = batch[0]!.unless ?? [];
    try {
      const unless = [this.condition(), ...theirs];
      const { first, last } = await app.tenant.append(records, { unless, overdraft: "drain", signal });
      this.position = last;
      batch.forEach(({ entry }, at) => this.apply(entry, first + at));
      return true;
    } catch (error) {
      await this.catchUpAfter(error);
      // A lock's condition is on the same book, so the conflict may be the lock's. The caller must read it again.
      if (theirs.length > 0 && !isTransient(error)) throw error;
      return false;
    }
  }

  private condition(): Condition {
    return { book: this.app.book.name, tag: runTag(this.run), after: this.position };
  }

  /** Rethrows the error unless the append should be retried. The condition makes an unknown outcome safe to retry. */
  private async catchUpAfter(error: unknown): Promise<void> {
    if (this.app.mayWait(error)) await pause(OUTAGE_PAUSE_MS, this.signal);
    else if (!isConflict(error) || error.details.book !== this.app.book.name) throw error;
    await this.read();
  }

  private async read(): Promise<void> {
    const { app, run, signal } = this;
    const read = await retryTransient(signal, () => readJournal(app, run, this.position, signal));
    const isFirstRead = this.position === 0;
    this.position = Math.max(this.position, read.position);
    for (const { entry, seq } of read.entries) {
      this.apply(entry, seq);
      // A retry revives the invocation, but only for a run that replays it from the start.
      if (entry.type === "retry") this.isOver = !isFirstRead;
    }
    this.isOver ||= read.isTrimmed;
  }

  private apply(entry: JournalEntry, seq: number): void {
    switch (entry.type) {
      case "start":
        this.start = entry;
        break;
      case "end":
        this.isOver = true;
        break;
      case "retry":
        this.retriedAt = seq;
        this.handOver(entry.ticket, 1, true, undefined);
        break;
      case "suspend":
        this.handOver(entry.ticket, 1, true, entry.error);
        break;
      case "resume":
        this.handOver(entry.ticket, entry.attempt, false, entry.error);
        this.crashes += Number(entry.crashed);
        break;
      case "cancel":
        this.isCancelledInMismatch = this.mismatch !== undefined;
        break;
      case "begin":
      case "result":
      case "interrupt":
        this.mismatch = undefined;
        this.crashes = 0;
        break;
      default:
    }
    if (this.mismatch === undefined) this.isCancelledInMismatch = false;
    this.onEntry(entry, seq);
  }

  private handOver(ticket: string, attempt: number, isSuspended: boolean, mismatch: Failure | undefined): void {
    this.ticket = ticket;
    this.attempt = attempt;
    this.isSuspended = isSuspended;
    this.mismatch = mismatch;
    if (isSuspended) this.crashes = 0;
  }
}
