import { CLI_MAIN } from "./checkout.ts";
import { Child, type ChildOptions, type Outcome, run, type RunOptions } from "./child.ts";

/** Runs the built `weftlog` command to its end. */
export function runCli(args: readonly string[], options: RunOptions = {}): Promise<Outcome> {
  return run(process.execPath, [CLI_MAIN, ...args], options);
}

/** Starts the built `weftlog` command, for one that goes on until it is stopped. */
export function startCli(args: readonly string[], options: ChildOptions = {}): Child {
  return new Child(process.execPath, [CLI_MAIN, ...args], options);
}
