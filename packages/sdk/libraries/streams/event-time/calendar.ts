/** Days, weeks and months in a time zone. They are numbered, and each starts at the first instant of its local date. */
export type CalendarUnit = "day" | "week" | "month";

const DAY_MS = 86_400_000;
/** 1 January 1970 was a Thursday, and weeks start on Monday. */
const DAYS_INTO_FIRST_WEEK = 3;
const MAX_KNOWN_STARTS = 4096;
const GMT_OFFSET = /GMT(?:(.)(\d+):(\d+)(?::(\d+))?)?/;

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
  private readonly format: Intl.DateTimeFormat;
  /** Caches each period's start by its number, since a zone's offset costs far more to get than the rest of a step. */
  private readonly starts: Map<number, number> = new Map();

  /** Throws a `RangeError` for an unknown zone. */
  constructor(unit: CalendarUnit, timeZone: string) {
    this.unit = unit;
    this.format = new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName: "longOffset" });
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
    const offsets = [this.offsetAt(midnight - DAY_MS), this.offsetAt(midnight + DAY_MS)];
    const earlier = midnight - Math.max(...offsets);
    return earlier + this.offsetAt(earlier) >= midnight ? earlier : midnight - Math.min(...offsets);
  }

  private offsetAt(time: number): number {
    const [, sign, hours = 0, minutes = 0, seconds = 0] = GMT_OFFSET.exec(this.format.format(time))!;
    return (sign === "+" ? 1000 : -1000) * (3600 * Number(hours) + 60 * Number(minutes) + Number(seconds));
  }
}
