import type { Command } from "commander";
import type { Retention } from "../../../packages/wire/calls.ts";
import { durationSeconds, integer } from "./arguments.ts";

export interface RetentionFlags {
  retention?: number | undefined;
  retentionBytes?: number | undefined;
}

export function addRetentionOptions(command: Command): Command {
  return command
    .option("--retention <duration>", "how long a book keeps records, such as 30d", durationSeconds)
    .option("--retention-bytes <bytes>", "how much a book keeps", integer(1));
}

export function retentionOf({ retention: seconds, retentionBytes: bytes }: RetentionFlags): { retention?: Retention } {
  return (seconds ?? bytes) ? { retention: { seconds, bytes } } : {};
}
