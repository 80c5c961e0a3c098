import { EXIT } from "./failure.ts";

/** `npm` passes on the signal that the terminal has already sent to the whole group, so one press can arrive twice. */
const ECHO_MS = 500;

/** Aborts on the first SIGINT or SIGTERM, so that a command can stop in good order. A later one ends the process. */
export function interruptSignal(): AbortSignal {
  const controller = new AbortController();
  let firstAtMs: number | undefined;
  const interrupt = (): void => {
    firstAtMs ??= performance.now();
    if (performance.now() - firstAtMs > ECHO_MS) process.exit(EXIT.interrupted);
    controller.abort();
  };
  process.on("SIGINT", interrupt).on("SIGTERM", interrupt);
  return controller.signal;
}

export function whenAborted(signal: AbortSignal): Promise<undefined> {
  return new Promise((resolve) => {
    if (signal.aborted) resolve(undefined);
    else signal.addEventListener("abort", () => resolve(undefined), { once: true });
  });
}
