import { CLI_MAIN } from "./checkout.ts";
import { Child, type ChildOptions, type Outcome, run, type RunOptions } from "./child.ts";

/**
 * In a test run, the built command with a code cache: see test/support/warm-start.ts. Not where a test chooses what
 * Node loads or who runs it.
 */
export function cliEntry({ env, user }: ChildOptions): string {
  const isPlain = env?.NODE_OPTIONS === undefined && user === undefined;
  return (isPlain && process.env.WARM_CLI_MAIN) || CLI_MAIN;
}

/** Runs the built `weftlog` command to its end. */
export function runCli(args: readonly string[], options: RunOptions = {}): Promise<Outcome> {
  return run(process.execPath, [cliEntry(options), ...args], options);
}

/** Starts the built `weftlog` command, for one that goes on until it is stopped. */
export function startCli(args: readonly string[], options: ChildOptions = {}): Child {
  return new Child(process.execPath, [cliEntry(options), ...args], options);
}
