const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const AGE_UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
] as const;
const ROUGH = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/** Shown in place of a missing value. */
export const NONE: string = "–";

export function count(value: number): string {
  return (value < 100 ? ROUGH : WHOLE).format(value);
}

export function bytes(value: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), BYTE_UNITS.length - 1);
  return `${count(value / 1024 ** power)} ${BYTE_UNITS[power]}`;
}

export function perSecond(value: number): string {
  return `${count(value)}/s`;
}

export function bytesPerSecond(value: number): string {
  return `${bytes(value)}/s`;
}

export function milliseconds(value: number | undefined): string {
  if (value === undefined) return NONE;
  return value < 1000 ? `${ROUGH.format(value)} ms` : `${count(value / 1000)} s`;
}

export function seconds(value: number | undefined): string {
  return milliseconds(value ? value * 1000 : undefined);
}

/** Formats an RFC 3339 time in UTC, which is how the server gives times. */
export function dateTime(time: string): string {
  return `${time.slice(0, 19).replace("T", " ")} UTC`;
}

export function plural(value: number, noun: string): string {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** A rough length of time, such as "3 min". */
export function age(ms: number): string {
  const [unit, size] = AGE_UNITS.find(([, each]) => ms >= 2 * each) ?? ["s", 1000];
  return `${count(Math.floor(Math.max(ms, 0) / size))} ${unit}`;
}
