import { CommanderError } from "commander";
import { type ErrorCode, WeftlogError } from "../../../packages/wire/errors.ts";
import { printable, printableLines } from "./printable.ts";

export const EXIT = { ok: 0, failed: 1, usage: 2, unreachable: 3, interrupted: 130 } as const;

export const EXIT_HELP: string = `Exit codes:
  0    done
  1    failed: the server refused, or the input is broken
  2    the command line is wrong
  3    the server cannot be reached, or did not answer
  130  interrupted before the work was done`;

/** A failure whose message is written for the user. */
export class CommandFailure extends Error {
  readonly exitCode: number;

  constructor(message: string, exitCode: number = EXIT.failed) {
    super(message);
    this.exitCode = exitCode;
  }
}

/** The command line is wrong. */
export class UsageError extends CommandFailure {
  override readonly exitCode: number = EXIT.usage;
}

/** The reader of stdout has closed it, as `head` does. That ends the command successfully. */
export class OutputClosed extends Error {}

export function interrupted(): CommandFailure {
  return new CommandFailure("interrupted.", EXIT.interrupted);
}

/** A handler for `catch` that turns the server's errors of one code into `undefined`, and rethrows all others. */
export function ignoring(code: ErrorCode): (error: unknown) => undefined {
  return (error) => {
    if (!(error instanceof WeftlogError && error.code === code)) throw error;
  };
}

export function describeError(error: unknown): string {
  if (error instanceof CommandFailure) return error.message;
  if (error instanceof WeftlogError) return `${printable(error.message)} (${error.code})`;
  return printable(error instanceof Error ? error.message : String(error));
}

export function exitCodeOf(error: unknown): number {
  if (error instanceof CommandFailure) return error.exitCode;
  const unanswered = error instanceof WeftlogError && ["unavailable", "outcome_unknown"].includes(error.code);
  return unanswered ? EXIT.unreachable : EXIT.failed;
}

/** Tells the user what went wrong, and returns the exit code. */
export function reportError(error: unknown): number {
  if (error instanceof OutputClosed) return EXIT.ok;
  if (error instanceof CommanderError) return error.exitCode === 0 ? EXIT.ok : EXIT.usage;
  process.stderr.write(`weftlog: ${printableLines(describeError(error))}\n`);
  return exitCodeOf(error);
}
