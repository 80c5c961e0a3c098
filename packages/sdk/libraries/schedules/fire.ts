/**
 * What a consumer does when a schedule's alarm is due. The jobs, the schedule's progress and its next alarm go in one
 * append, on the condition that the schedule is unchanged. So of rival consumers one fires, and a crash loses nothing.
 */
import { type Condition, WeftlogError } from "../../index.ts";
import { hasCode, type TenantRecord } from "../../internal.ts";
import { isConflict, isOutage } from "../bookkeeping/retry.ts";
import { reworded } from "../bookkeeping/reworded.ts";
import { messageOfError } from "../handlers/error-name.ts";
import type { KnownSchedule } from "./schedule-book.ts";
import type { ScheduleOwner } from "./schedules.ts";
import { Timetable, timeText } from "./timetable.ts";

/** An alarm that is due, as its queue offers it. */
export interface DueAlarm {
  /** The schedule's name. */
  name: string;
  queue: string;
  /** A log time that has passed. */
  nowMs: number;
  signal: AbortSignal;
  /** The record that sets the alarm, to append with the schedule's. */
  record(atMs: number): TenantRecord;
  /** Moves or clears the alarm, unless someone has set it since it fell due. */
  move(atMs: number | null): Promise<void>;
  /** Frees what room the queue can, if the error is of a full quota. */
  reclaim(error: unknown): Promise<void>;
}

/** The pause between the appends of a schedule that fires all its missed times. */
const CATCH_UP_PAUSE_MS = 100;
/** A time that cannot be fired is tried again after as long as it is late, within these bounds. */
const RETRY_MS = { least: 1000, most: 30_000 };
const MAX_ERROR_LENGTH = 500;

/** Rejects only for what would fail a claim too. A fault of the schedule postpones it, and the queue goes on. */
export async function fireSchedule<Job>(owner: ScheduleOwner<Job>, alarm: DueAlarm): Promise<void> {
  const { book } = owner;
  const { name, nowMs, signal } = alarm;
  let found: Awaited<ReturnType<typeof book.read>> = {};
  let dueMs = 0;
  try {
    found = await book.read(name, signal);
    const { schedule, unchanged } = found;
    if (schedule === undefined || owner.queueOf(schedule.job) !== alarm.queue) return await alarm.move(null);
    const timetable = new Timetable(schedule.cron, schedule.timeZone);
    dueMs = timetable.next(schedule.afterMs);
    await (dueMs > nowMs ? alarm.move(dueMs) : fire(owner, alarm, timetable, schedule, unchanged!));
  } catch (error) {
    if (isConflict(error)) return;
    if (signal.aborted || isOutage(error)) throw error;
    await alarm.move(nowMs + Math.min(Math.max(nowMs - dueMs, RETRY_MS.least), RETRY_MS.most));
    await alarm.reclaim(error);
    await report(owner, alarm, found, error);
  }
}

async function fire<Job>(
  owner: ScheduleOwner<Job>,
  alarm: DueAlarm,
  timetable: Timetable,
  schedule: KnownSchedule<Job>,
  unchanged: Condition,
): Promise<void> {
  const { book } = owner;
  const { name, nowMs, signal } = alarm;
  const { job, afterMs, missed, caughtUp = 0 } = schedule;
  const { firings, throughMs, skippedMs } = timetable.plan(afterMs, nowMs, missed, caughtUp);
  const nextMs = timetable.next(throughMs);
  const isBehind = nextMs <= nowMs;
  const progress = book.record({
    ...schedule,
    afterMs: throughMs,
    lastMs: firings.at(-1)?.timeMs ?? schedule.lastMs,
    skippedMs: skippedMs ?? schedule.skippedMs,
    caughtUp: isBehind ? caughtUp + firings.length : undefined,
    error: undefined,
  });
  const closing = [progress, alarm.record(isBehind ? nowMs + CATCH_UP_PAUSE_MS : nextMs)];
  let jobs = await Promise.all(
    firings.map(({ timeMs, sinceMs }) => {
      const since = sinceMs !== undefined && { missedSince: timeText(sinceMs) };
      return owner.prepare(job, { name, time: timeText(timeMs), ...since });
    }),
  );
  for (;;) {
    const unless = [unchanged, ...jobs.flatMap((each) => each.unless ?? [])];
    try {
      await book.book.tenant.append([...jobs.flatMap(({ records }) => records), ...closing], { unless, signal });
      return await book.maybeSweep(signal);
    } catch (error) {
      // Someone has started that time's invocation by hand.
      const made = jobs.find((each) => hasCode(error, "condition_failed") && each.unless?.tag === error.details.tag);
      if (made === undefined) throw error;
      jobs = jobs.filter((each) => each !== made);
    }
  }
}

/** Warns and stores the error, once for each spell of it. */
async function report<Job>(
  { book }: ScheduleOwner<Job>,
  { name, signal }: DueAlarm,
  { schedule, unchanged }: { schedule?: KnownSchedule<Job>; unchanged?: Condition },
  cause: unknown,
): Promise<void> {
  const { tenant } = book.book;
  const message = messageOfError(cause).slice(0, MAX_ERROR_LENGTH).toWellFormed();
  if (schedule?.error?.message === message) return;
  const title = `schedule ${JSON.stringify(name)} of ${book.title}`;
  tenant.warn(reworded(cause, `${title} could not fire, and will try again: ${message}`));
  if (schedule === undefined) return;
  const error = { message, code: cause instanceof WeftlogError ? cause.code : undefined };
  // If this fails, the next try warns again.
  await tenant
    .append(book.record({ ...schedule, error }), { unless: [unchanged!], overdraft: "upkeep", signal })
    .then(() => book.maybeSweep(signal))
    .catch(() => {});
}
