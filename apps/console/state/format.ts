const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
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
