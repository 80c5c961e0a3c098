/** The times of a cron pattern in a time zone, and which of them to fire after a delay. It reads no clock. */
import { Cron } from "croner";
import { checkText, invalid } from "../../internal.ts";
import { type ClockChange, DAY_MS, TimeZone } from "../bookkeeping/time-zone.ts";
import { messageOfError } from "../handlers/error-name.ts";

/** What to do about times that passed while nothing could fire them. */
export type Missed = "once" | "all" | "skip";

/** Which schedule and which of its times a job is for. Times are RFC 3339, in UTC. */
export interface Firing {
  name: string;
  time: string;
  /** Set if it also stands for missed times: all those from this one up to `time`. */
  missedSince?: string;
}

export interface FiringPlan {
  firings: { timeMs: number; sinceMs?: number }[];
  /** Every time up to here is fired or skipped. */
  throughMs: number;
  /** The latest time that is skipped. */
  skippedMs?: number | undefined;
}

export const MISSED_CHOICES: readonly Missed[] = ["once", "all", "skip"];

const MAX_CRON_LENGTH = 256;
/** A time is missed once it is this late. Less is a busy worker, and must not merge the times of a quick schedule. */
const MISSED_AFTER_MS = 2000;
/** `skip` still fires a time that is this late, so that restarting a worker does not cost a nightly job its run. */
const SKIPPED_AFTER_MS = 60_000;
/** `all` fires this many missed times in one append, and this many in a row before it merges the rest. */
const CATCH_UP = { batch: 10, most: 1000 };

/** These years have every calendar that there is, so a date that none of them has never comes. */
const ALL_CALENDARS = "2001-2028";
/** Croner works out each `W` again for every day that it tries. */
const MAX_NEAREST_WEEKDAYS = 4;
/** A time takes two steps to reach. A pattern whose times the clocks skip four years running is taken to have none. */
const MAX_STEPS = 8;

/**
 * Croner finds the times on the wall clock, and this class places them in the zone. Given the zone, Croner would try
 * each second of a skipped hour, for 400 years if need be, and a gateway runs this on any tenant's pattern.
 */
export class Timetable {
  private readonly cron: Cron;
  private readonly zone: TimeZone;
  /** Whether the second, minute and hour have no wildcard or step. Such a time fires once when the clocks change. */
  private readonly isFixed: boolean;

  /** Throws `invalid` for a bad pattern or zone. */
  constructor(cron: string, timeZone: string) {
    this.cron = parsed(cron);
    this.zone = new TimeZone(timeZone);
    this.isFixed = !/[*?/]/.test(fieldsOf(cron).slice(0, -3).join()) && !/@hourly/i.test(cron);
  }

  /** The first time after `afterMs`, or `Infinity`. */
  next(afterMs: number): number {
    for (let steps = 0, fromMs = afterMs; steps < MAX_STEPS; steps++) {
      const timeMs = this.nextAcross(this.zone.changeNear(fromMs), fromMs);
      if (timeMs < fromMs + DAY_MS) return timeMs;
      // The offset may be another by then, so look again from just before.
      fromMs = timeMs - DAY_MS / 2;
    }
    return Infinity;
  }

  /** What to fire at `nowMs`, of the times after `afterMs`. `caughtUp` counts those that `all` has just fired late. */
  plan(afterMs: number, nowMs: number, missed: Missed, caughtUp: number): FiringPlan {
    const firstMs = this.next(afterMs);
    if (nowMs - firstMs < MISSED_AFTER_MS || (missed === "all" && caughtUp < CATCH_UP.most)) {
      const firings: FiringPlan["firings"] = [];
      for (let timeMs = firstMs; timeMs <= nowMs && firings.length < CATCH_UP.batch; timeMs = this.next(timeMs)) {
        firings.push({ timeMs });
      }
      return { firings, throughMs: firings.at(-1)?.timeMs ?? afterMs };
    }
    const timeMs = this.last(firstMs, nowMs);
    const isOnly = timeMs === firstMs;
    if (missed === "skip" && nowMs - timeMs >= SKIPPED_AFTER_MS)
      return { firings: [], throughMs: timeMs, skippedMs: timeMs };
    if (isOnly) return { firings: [{ timeMs }], throughMs: timeMs };
    if (missed === "skip")
      return { firings: [{ timeMs }], throughMs: timeMs, skippedMs: this.last(firstMs, timeMs - 1) };
    return { firings: [{ timeMs, sinceMs: firstMs }], throughMs: timeMs };
  }

  /** The first time after `fromMs`, if the clocks made only this change. */
  private nextAcross({ atMs, beforeMs, afterMs }: ClockChange, fromMs: number): number {
    if (fromMs < atMs) {
      const wallMs = this.nextOnWall(fromMs + beforeMs);
      if (wallMs < atMs + beforeMs) return wallMs - beforeMs;
      if (wallMs < atMs + afterMs && this.isFixed) return atMs;
    }
    const resumesAtMs = atMs + (this.isFixed ? Math.max(beforeMs, afterMs) : afterMs);
    return this.nextOnWall(Math.max(fromMs + afterMs, resumesAtMs - 1)) - afterMs;
  }

  private nextOnWall(wallMs: number): number {
    return this.cron.nextRun(new Date(wallMs))!.getTime();
  }

  /** The last time up to `untilMs`, given an earlier one. It bisects, since there may be millions between them. */
  private last(knownMs: number, untilMs: number): number {
    let [lastMs, boundMs] = [knownMs, untilMs];
    while (this.next(lastMs) <= untilMs) {
      const middleMs = Math.floor((lastMs + boundMs) / 2);
      const foundMs = this.next(middleMs);
      if (foundMs <= untilMs) lastMs = foundMs;
      else boundMs = middleMs;
    }
    return lastMs;
  }
}

function fieldsOf(cron: string): string[] {
  return cron.trim().split(/\s+/);
}

function parsed(cron: string): Cron {
  checkText("cron", cron);
  if (cron.length > MAX_CRON_LENGTH) throw invalid("cron", `must have at most ${MAX_CRON_LENGTH} characters`);
  const [count, quoted] = [fieldsOf(cron).length, JSON.stringify(cron)];
  // Croner takes a text with a colon for a date.
  if (cron.includes(":") || (count !== 5 && count !== 6 && !/^\s*@\w+\s*$/.test(cron))) {
    const shape = "5 fields (minute, hour, day of month, month, day of week), or 6 with seconds first";
    throw invalid("cron", `must have ${shape}, such as "30 2 * * *"; ${quoted} does not`);
  }
  if ((cron.match(/\dW/gi)?.length ?? 0) > MAX_NEAREST_WEEKDAYS) {
    throw invalid("cron", `must have at most ${MAX_NEAREST_WEEKDAYS} days with W`);
  }
  try {
    const pattern = new Cron(cron, { utcOffset: 0 });
    const dates = ["0 0 0", ...fieldsOf(cron).slice(-3), ALL_CALENDARS].join(" ");
    if (count === 1 || new Cron(dates, { utcOffset: 0 }).nextRun(new Date(0)) !== null) return pattern;
  } catch (error) {
    throw invalid("cron", `${quoted} is not a valid pattern: ${messageOfError(error).replace(/^CronPattern: /, "")}`);
  }
  throw invalid("cron", `${quoted} never fires: no date has that day and month`);
}

export function timeText(timeMs: number): string {
  return new Date(timeMs).toISOString();
}
