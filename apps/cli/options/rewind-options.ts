import { type Command, Option } from "commander";
import { UsageError } from "../terminal/failure.ts";
import { integer, time } from "./arguments.ts";

export interface RewindFlags {
  after?: number | undefined;
  since?: Date | undefined;
}

export function withRewindOptions(command: Command): Command {
  const since = new Option("--since <time>", "go on from this time or so long ago; 0s for the end");
  return command
    .option("--after <seq>", "go on past this seq; 0 for the oldest record", integer(0))
    .addOption(since.argParser(time("ago")).conflicts("after"))
    .hook("preAction", () => {
      const flags = command.opts<RewindFlags>();
      if ((flags.after ?? flags.since) === undefined) throw new UsageError("say where to, with --after or --since.");
    });
}
