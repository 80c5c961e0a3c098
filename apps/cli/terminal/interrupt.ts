import { EXIT } from "./failure.ts";

/** `npm` passes on the signal that the terminal has already sent to the whole group, so one press can arrive twice. */
const ECHO_MS = 500;

/**
 * Aborts on the first SIGINT or SIGTERM, so that a command can stop in good order. A later one ends the process, unless
 * the command has last words that must not be lost.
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

/** Resolves as `work` does, or with `undefined` on an abort. Unlike a race it leaves nothing attached to the signal. */
export function orAborted<Result>(work: Promise<Result>, signal: AbortSignal): Promise<Result | undefined> {
  return new Promise((resolve, reject) => {
    const abort = (): void => resolve(undefined);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    void work.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}
