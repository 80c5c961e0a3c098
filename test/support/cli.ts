import { CLI_MAIN } from "./checkout.ts";
import { Child, type ChildOptions, type Outcome, run, type RunOptions } from "./child.ts";

/** Node reads all its authorities at every start if it is given more, and tests need none that they do not name. */
export function cliEnv(env: ChildOptions["env"]): ChildOptions["env"] {
  return { NODE_EXTRA_CA_CERTS: undefined, ...env };
}

/** Runs the built `weftlog` command to its end. */
export function runCli(args: readonly string[], options: RunOptions = {}): Promise<Outcome> {
  return run(process.execPath, [CLI_MAIN, ...args], { ...options, env: cliEnv(options.env) });
}

/** Starts the built `weftlog` command, for one that goes on until it is stopped. */
export function startCli(args: readonly string[], options: ChildOptions = {}): Child {
  return new Child(process.execPath, [CLI_MAIN, ...args], { ...options, env: cliEnv(options.env) });
}
