import { abortable } from "../../wire/waiting.ts";

/** Stops the waiting, and leaves the work to those who share it. */
export function unlessAborted<Result>(signal: AbortSignal | undefined, start: () => Promise<Result>): Promise<Result> {
  return abortable(signal, (resolve, reject) => void start().then(resolve, reject));
}
