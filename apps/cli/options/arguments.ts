/** Parsers for the values of options, and the options that commands of every kind share. */
import { type Command, InvalidArgumentError, Option } from "commander";

export function integer(min: number, max: number = Number.MAX_SAFE_INTEGER): (text: string) => number {
  return (text) => {
    const value = Number(text);
    if (/^\d+$/.test(text) && value >= min && value <= max) return value;
    const range = max === Number.MAX_SAFE_INTEGER ? `${min} or more` : `from ${min} to ${max}`;
    throw new InvalidArgumentError(`It must be a whole number, ${range}.`);
  };
}

export function nonEmpty(text: string): string {
  if (text === "") throw new InvalidArgumentError("It must not be empty.");
  return text;
}

export function repeated(text: string, earlier: string[] = []): string[] {
  return [...earlier, text];
}

/** Collects values from a comma-separated list, from repeats of the option, or both. */
export function commaList(text: string, earlier: string[] = []): string[] {
  const items = text.split(",").map((item) => item.trim());
  return [...earlier, ...items.filter((item) => item !== "")];
}

const UNIT_SECONDS: Record<string, number> = { s: 1, m: 60, h: 3600, d: 86_400, w: 604_800 };

function secondsOf(text: string): number | undefined {
  const match = /^(\d{1,9})([smhdw])$/.exec(text);
  return match ? Number(match[1]) * UNIT_SECONDS[match[2]!]! : undefined;
}

export function durationSeconds(text: string): number {
  const seconds = secondsOf(text);
  if (!seconds) throw new InvalidArgumentError("It must be a duration such as 90s, 15m, 12h, 30d or 2w.");
  return seconds;
}

const TIME = /^(\d{4}-\d\d-\d\d)(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d))?$/i;

/** A date in UTC, a time with its zone, or a duration counted from now in the given direction. */
export function time(direction: "ago" | "ahead"): (text: string) => Date {
  return (text) => {
    const seconds = secondsOf(text);
    const day = TIME.exec(text)?.[1];
    let date = new Date(Number.NaN);
    if (seconds !== undefined) date = new Date(Date.now() + (direction === "ago" ? -1000 : 1000) * seconds);
    // Date would accept 30 February as a day in March.
    else if (day !== undefined && new Date(day).toJSON()?.startsWith(day)) date = new Date(text);
    if (!Number.isNaN(date.getTime())) return date;
    throw new InvalidArgumentError(
      "It must be a date (2031-05-17), a time with its zone (2031-05-17T09:30:00Z) or a duration (15m, 12h, 30d).",
    );
  };
}

export function dataOption(description: string): Option {
  return envOption("--data <dir>", description, nonEmpty).default("./data");
}

export function addOptions(command: Command, options: Option[]): Command {
  return options.reduce((each, option) => each.addOption(option), command);
}

/** An option that can also be set by the environment variable of its name: `--fan-in` by WEFTLOG_FAN_IN. */
export function envOption<Value>(
  flags: string,
  description: string,
  parse?: (text: string, earlier: Value) => Value,
): Option {
  const option = new Option(flags, description);
  option.env(`WEFTLOG_${option.name().toUpperCase().replaceAll("-", "_")}`);
  return parse ? option.argParser(parse) : option;
}

/** Boxed, since Commander turns an option's `null` into an empty string. */
export type Json = { value: unknown };

export function json(text: string): Json {
  try {
    return { value: JSON.parse(text) };
  } catch (error) {
    throw new InvalidArgumentError(`It is not JSON: ${(error as Error).message}.`);
  }
}

export function jsonObject(text: string): Record<string, unknown> {
  const { value } = json(text);
  if (typeof value !== "object" || value === null || Array.isArray(value)) {
    throw new InvalidArgumentError("It must be a JSON object.");
  }
  return value as Record<string, unknown>;
}

/** Collects `NAME=VALUE`s. */
export function pairs(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const at = text.indexOf("=");
  if (at < 1) throw new InvalidArgumentError("It must be NAME=VALUE.");
  return { ...earlier, [text.slice(0, at)]: text.slice(at + 1) };
}

export function someOf<Choice extends string>(
  choices: readonly Choice[],
): (text: string, earlier?: Choice[]) => Choice[] {
  return (text, earlier = []) => {
    const items = commaList(text) as Choice[];
    if (items.length > 0 && items.every((item) => choices.includes(item))) return [...earlier, ...items];
    throw new InvalidArgumentError(`Allowed choices are ${choices.join(", ")}.`);
  };
}

export function positiveNumber(text: string): number {
  if (/^\d*\.?\d+$/.test(text) && Number(text) > 0) return Number(text);
  throw new InvalidArgumentError("It must be a number above 0, such as 2 or 0.5.");
}

export function minFreeOption(): Option {
  const description = "refuse records while less disk is free (default: 256, or an eighth of a small disk)";
  return envOption("--min-free-mb <mebibytes>", description, integer(4));
}

export function bytesOfMb(mebibytes: number | undefined): number | undefined {
  return mebibytes === undefined ? undefined : mebibytes * 1024 * 1024;
}
