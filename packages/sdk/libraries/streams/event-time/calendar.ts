/** Days, weeks and months in a time zone. They are numbered, and each starts at the first instant of its local date. */
import { DAY_MS, TimeZone } from "../../bookkeeping/time-zone.ts";

export type CalendarUnit = "day" | "week" | "month";

/** 1 January 1970 was a Thursday, and weeks start on Monday. */
const DAYS_INTO_FIRST_WEEK = 3;
const MAX_KNOWN_STARTS = 4096;

/** For each unit, in UTC: the number of the period that holds a time, and the start of a numbered period. */
const UNITS: Record<CalendarUnit, { numberAt(time: number): number; startOf(number: number): number }> = {
  day: { numberAt: (time) => Math.floor(time / DAY_MS), startOf: (number) => number * DAY_MS },
  week: {
    numberAt: (time) => Math.floor((time / DAY_MS + DAYS_INTO_FIRST_WEEK) / 7),
    startOf: (number) => (7 * number - DAYS_INTO_FIRST_WEEK) * DAY_MS,
  },
  month: {
    numberAt: (time) => 12 * new Date(time).getUTCFullYear() + new Date(time).getUTCMonth(),
    startOf: (number) => new Date(0).setUTCFullYear(0, number),
  },
};

export class Calendar {
  private readonly unit: CalendarUnit;
  private readonly zone: TimeZone;
  /** Caches each period's start by its number, since a zone's offset costs far more to get than the rest of a step. */
  private readonly starts: Map<number, number> = new Map();

  /** Throws `invalid` for an unknown zone. */
  constructor(unit: CalendarUnit, timeZone: string) {
    this.unit = unit;
    this.zone = new TimeZone(timeZone);
  }

  periodAt(time: number): { start: number; end: number } {
    let number = UNITS[this.unit].numberAt(time);
    while (time < this.startOf(number)) number--;
    while (time >= this.startOf(number + 1)) number++;
    return { start: this.startOf(number), end: this.startOf(number + 1) };
  }

  private startOf(number: number): number {
    if (!this.starts.has(number)) {
      if (this.starts.size === MAX_KNOWN_STARTS) this.starts.clear();
      this.starts.set(number, this.firstInstantFrom(UNITS[this.unit].startOf(number)));
    }
    return this.starts.get(number)!;
  }

  /** A change of the clocks may skip a midnight or repeat it, so the offsets on both sides of it are tried. */
  private firstInstantFrom(midnight: number): number {
    const offsets = [this.zone.offsetAt(midnight - DAY_MS), this.zone.offsetAt(midnight + DAY_MS)];
    const earlier = midnight - Math.max(...offsets);
    return earlier + this.zone.offsetAt(earlier) >= midnight ? earlier : midnight - Math.min(...offsets);
  }
}
