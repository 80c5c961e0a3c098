import { onAbort } from "../../../packages/primitives/abort.ts";
import { EXIT } from "./failure.ts";

/** A second signal within this time is ignored: `npm` forwards the Ctrl-C that the terminal has already sent us. */
const ECHO_MS = 500;

/**
 * Aborts on the first SIGINT or SIGTERM, so that a command can stop cleanly. A second one exits the process, unless
 * `onRepeat` is "wait", which is for commands that must still print how to resume, or clean up.
 */
export function interruptSignal(onRepeat: "exit" | "wait" = "exit"): AbortSignal {
  const controller = new AbortController();
  let firstAtMs: number | undefined;
  const interrupt = (): void => {
    firstAtMs ??= performance.now();
    if (onRepeat === "exit" && performance.now() - firstAtMs > ECHO_MS) process.exit(EXIT.interrupted);
    controller.abort();
  };
  process.on("SIGINT", interrupt).on("SIGTERM", interrupt);
  return controller.signal;
}

/** Settles as `work` does, or resolves with `undefined` on an abort. Unlike a race, it leaks no abort listeners. */
export function orAborted<Result>(work: Promise<Result>, signal: AbortSignal): Promise<Result | undefined> {
  return new Promise((resolve, reject) => {
    const release = onAbort(signal, () => resolve(undefined));
    void work.then(resolve, reject).finally(release);
  });
}
