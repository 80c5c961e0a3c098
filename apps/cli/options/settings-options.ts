/** The settings that the `tenant` and `book` commands share. */
import type { Command } from "commander";
import type { Retention } from "../../../packages/wire/calls.ts";
import { UsageError } from "../terminal/failure.ts";
import { durationSeconds, integer } from "./arguments.ts";

export interface RetentionFlags {
  /** In seconds. */
  retention?: number | undefined;
  retentionBytes?: number | undefined;
}

export function addRetentionOptions(command: Command): Command {
  return command
    .option("--retention <duration>", "how long a book keeps records, such as 30d", durationSeconds)
    .option("--retention-bytes <bytes>", "how much a book keeps", integer(1));
}

export function retentionFromFlags(flags: RetentionFlags): { retention?: Retention } {
  const { retention: seconds, retentionBytes: bytes } = flags;
  return (seconds ?? bytes) ? { retention: { seconds, bytes } } : {};
}

/** The changes for an update: the given settings, and `null` for each one that --unset names. */
export function withUnset<Settings>(settings: Settings, unset: (keyof Settings & string)[] = []): Settings {
  const both = unset.find((name) => settings[name] !== undefined);
  if (both) throw new UsageError(`${both} cannot be both set and unset.`);
  return { ...settings, ...Object.fromEntries(unset.map((name) => [name, null])) };
}
