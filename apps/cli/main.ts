#!/usr/bin/env node
import { buildProgram } from "./program.ts";
import { EXIT, reportError } from "./terminal/failure.ts";
import { flushOutput, watchOutput } from "./terminal/output.ts";

watchOutput();
let exitCode: number = EXIT.ok;
try {
  await buildProgram().parseAsync();
} catch (error) {
  exitCode = reportError(error);
}
// Exit explicitly: a failed command may leave stdin or a socket open, which would keep the process alive.
await flushOutput();
process.exit(exitCode);
