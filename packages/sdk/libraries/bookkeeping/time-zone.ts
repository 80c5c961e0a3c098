/** A time zone's offsets from UTC, by the runtime's rules. */
import { checkText, invalid } from "../../internal.ts";

/** The offsets before and from `atMs`. If the clocks do not change, they are equal and `atMs` is `-Infinity`. */
export interface ClockChange {
  atMs: number;
  beforeMs: number;
  afterMs: number;
}

export const DAY_MS: number = 86_400_000;

const OFFSET = /GMT(?:(.)(\d+):(\d+)(?::(\d+))?)?/;
/** By name in lower case, so that there are no more of them than zones. Making one takes far longer than using it. */
const formats = new Map<string, Intl.DateTimeFormat>();

export class TimeZone {
  private readonly format: Intl.DateTimeFormat;

  /** Throws `invalid` for an unknown name. */
  constructor(name: string) {
    checkText("timeZone", name);
    const timeZone = name.toLowerCase();
    const format = formats.get(timeZone) ?? formatOf(timeZone);
    if (format === undefined) {
      throw invalid("timeZone", `must be an IANA zone, such as "Europe/Paris"; ${JSON.stringify(name)} is not`);
    }
    formats.set(timeZone, (this.format = format));
  }

  /** The change of the clocks within a day of a time, either way. No zone has two so close together. */
  changeNear(timeMs: number): ClockChange {
    let [low, high] = [Math.floor((timeMs - DAY_MS) / 1000), Math.ceil((timeMs + DAY_MS) / 1000)];
    const [beforeMs, afterMs] = [this.offsetAt(low * 1000), this.offsetAt(high * 1000)];
    if (beforeMs === afterMs) return { atMs: -Infinity, beforeMs, afterMs };
    while (high - low > 1) {
      const middle = Math.floor((low + high) / 2);
      if (this.offsetAt(middle * 1000) === beforeMs) low = middle;
      else high = middle;
    }
    return { atMs: high * 1000, beforeMs, afterMs };
  }

  offsetAt(timeMs: number): number {
    const [, sign, hours = 0, minutes = 0, seconds = 0] = OFFSET.exec(this.format.format(timeMs))!;
    return (sign === "+" ? 1000 : -1000) * (3600 * Number(hours) + 60 * Number(minutes) + Number(seconds));
  }
}

function formatOf(timeZone: string): Intl.DateTimeFormat | undefined {
  // Only some runtimes take an offset such as "+02:00", and every worker must read the zone alike.
  if (!/^[a-z]/.test(timeZone)) return undefined;
  try {
    return new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName: "longOffset" });
  } catch {
    return undefined;
  }
}
