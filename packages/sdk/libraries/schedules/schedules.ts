/**
 * The schedules of a queue or an app. Each has an alarm in the queue that its jobs go to, which wakes that queue's
 * consumers when it is due: see `fire.ts`. A schedule and its alarm always change in one append.
 */
import { unlessAborted } from "../../../primitives/abort.ts";
import { KeyedQueue } from "../../../primitives/keyed-queue.ts";
import { type Abortable, type Condition, WeftlogError } from "../../index.ts";
import { checkFields, checkName, invalid, signalOf, type TenantRecord } from "../../internal.ts";
import { ensureBook } from "../bookkeeping/books.ts";
import { checkBytes } from "../bookkeeping/checks.ts";
import { isConflict } from "../bookkeeping/retry.ts";
import { nextSlice } from "../handlers/next-task.ts";
import type { KnownSchedule, ScheduleBook, StoredSchedule } from "./schedule-book.ts";
import { type Firing, type Missed, MISSED_CHOICES, Timetable, timeText } from "./timetable.ts";

/** When a schedule fires. */
export interface Timing extends Abortable {
  /** Minute, hour, day of month, month and day of week. With 6 fields, the first is the second. */
  cron: string;
  /** An IANA zone, such as "Europe/Paris". "UTC" by default. */
  timeZone?: string | undefined;
  /** After an outage, the missed times fire `once` together (the default), fire `all`, or are dropped with `skip`. */
  missed?: Missed | undefined;
}

/** How a schedule stands. Times are RFC 3339, in UTC. */
export interface ScheduleState {
  name: string;
  cron: string;
  timeZone: string;
  missed: Missed;
  /** The first time that has not fired. It is in the past while no consumer runs, or while there is an `error`. */
  nextAt: string;
  /** The latest time that fired. */
  lastAt?: string;
  /** The latest time that `missed: "skip"` dropped. */
  skippedAt?: string;
  /** Why `nextAt` could not be fired, such as a full quota. It is tried again. */
  error?: { message: string; code?: string | undefined };
}

/** What differs between a queue's schedules and an app's. */
export interface ScheduleOwner<Job> {
  readonly book: ScheduleBook<Job>;
  /** The name of the queue that has the alarm of a schedule with this job. */
  queueOf(job: Job): string;
  /** The record that sets or clears an alarm. It creates the queue if that is missing. */
  alarm(queue: string, name: string, atMs: number | null): Promise<TenantRecord>;
  /** The records of one firing, and the condition under which it has not been made already. */
  prepare(job: Job, firing: Firing): Promise<{ records: TenantRecord[]; unless?: Condition }>;
}

const MAX_SCHEDULES = 1000;
/** Each firing stores the job again, and a list holds them all. */
export const MAX_JOB_BYTES: number = 8192;
/** With a time, it fits in an invocation's id. */
const MAX_NAME_BYTES = 128;
const TIMING_FIELDS = ["cron", "timeZone", "missed", "signal"];

export function checkSchedule(name: string, options: Timing, jobFields: readonly string[]): void {
  checkScheduleName(name);
  checkFields("options", options, [...TIMING_FIELDS, ...jobFields]);
  const { cron, timeZone = "UTC", missed = "once" } = options;
  if (!MISSED_CHOICES.includes(missed)) throw invalid("missed", 'must be "once", "all" or "skip"');
  if (new Timetable(cron, timeZone).next(Date.now()) === Infinity) {
    throw invalid("cron", `${JSON.stringify(cron)} never fires: the clocks of ${timeZone} skip all its times`);
  }
}

function checkScheduleName(name: string): void {
  checkName("name", "name", name);
  checkBytes("name", name, MAX_NAME_BYTES);
}

/** `Shown` is a job as users see it. */
export class Schedules<Job, Shown> {
  private readonly owner: ScheduleOwner<Job>;
  private readonly show: (job: Job) => Shown;
  /** One handle's changes apply in the order of their calls. */
  private readonly changes: KeyedQueue = new KeyedQueue();

  constructor(owner: ScheduleOwner<Job>, show: (job: Job) => Shown) {
    this.owner = owner;
    this.show = show;
  }

  /** The arguments must have passed `checkSchedule`. */
  set(name: string, timing: Timing, job: Job): Promise<ScheduleState & Shown & { created: boolean }> {
    const { owner } = this;
    const { book } = owner;
    const { timeZone = "UTC", missed = "once", signal } = timing;
    const cron = timing.cron.trim().replace(/\s+/g, " ");
    return this.change(signal, async () => {
      let { schedule: old, unchanged } = await book.read(name, signal);
      const isSameTimes = old?.cron === cron && old.timeZone === timeZone;
      if (isSameTimes && old!.missed === missed && JSON.stringify(old!.job) === JSON.stringify(job)) {
        return { ...this.stateOf(old!), created: false };
      }
      // The alarm is due at once. A consumer then sets it by log time, so this process's clock does not matter.
      const records = [await owner.alarm(owner.queueOf(job), name, 0)];
      while (unchanged === undefined) {
        await ensureBook(book.book, signal);
        ({ schedule: old, unchanged } = await book.read(name, signal));
      }
      if (old === undefined) await this.checkRoom(signal);
      else if (owner.queueOf(old.job) !== owner.queueOf(job))
        records.push(await owner.alarm(owner.queueOf(old.job), name, null));
      // With the same pattern and zone, the times that are due still fire.
      const afterMs = isSameTimes ? old?.afterMs : undefined;
      const schedule: StoredSchedule<Job> = { name, cron, timeZone, missed, job, afterMs, lastMs: old?.lastMs };
      const { time } = await book.book.tenant.append([book.record(schedule), ...records], {
        unless: [unchanged],
        signal,
      });
      await book.maybeSweep(signal);
      return { ...this.stateOf({ ...schedule, afterMs: afterMs ?? Date.parse(time) }), created: old === undefined };
    });
  }

  async remove(name: string, options: Abortable): Promise<boolean> {
    checkScheduleName(name);
    const signal = signalOf(options);
    const { owner } = this;
    const { book } = owner;
    return this.change(signal, async () => {
      const { schedule, unchanged } = await book.read(name, signal);
      if (schedule === undefined) return false;
      const records = [
        book.record({ name, isRemoved: true }),
        await owner.alarm(owner.queueOf(schedule.job), name, null),
      ];
      await book.book.tenant.append(records, { unless: [unchanged!], overdraft: "upkeep", signal });
      await book.maybeSweep(signal);
      return true;
    });
  }

  async list(options: Abortable): Promise<(ScheduleState & Shown)[]> {
    const signal = signalOf(options);
    const states: (ScheduleState & Shown)[] = [];
    for (const schedule of await this.owner.book.list(signal)) {
      // Finding a next time takes from 0.1 ms to a few, and a gateway may be running this.
      if (states.push(this.stateOf(schedule)) % 8 === 0) await nextSlice(signal);
    }
    return states;
  }

  /** Repeats the attempt until no firing or other change comes between its read and its append. */
  private change<Result>(signal: AbortSignal | undefined, attempt: () => Promise<Result>): Promise<Result> {
    const repeated = async (): Promise<Result> => {
      for (;;) {
        try {
          return await attempt();
        } catch (error) {
          if (!isConflict(error)) throw error;
        }
      }
    };
    return unlessAborted(signal, () => this.changes.join("", repeated));
  }

  private async checkRoom(signal: AbortSignal | undefined): Promise<void> {
    const { book } = this.owner;
    if ((await book.book.count({ signal })).count < MAX_SCHEDULES) return;
    if ((await book.list(signal)).length < MAX_SCHEDULES) return;
    const message = `${book.title} has ${MAX_SCHEDULES} schedules, which is the most: remove one first`;
    throw new WeftlogError("too_large", message, { field: "schedules", limit: MAX_SCHEDULES });
  }

  private stateOf(schedule: KnownSchedule<Job>): ScheduleState & Shown {
    const { name, cron, timeZone, missed, job, afterMs, lastMs, skippedMs, error } = schedule;
    return {
      name,
      cron,
      timeZone,
      missed,
      ...this.show(job),
      nextAt: timeText(new Timetable(cron, timeZone).next(afterMs)),
      ...(lastMs !== undefined && { lastAt: timeText(lastMs) }),
      ...(skippedMs !== undefined && { skippedAt: timeText(skippedMs) }),
      ...(error !== undefined && { error }),
    };
  }
}
