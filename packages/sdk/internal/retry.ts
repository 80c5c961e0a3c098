import { type Backoff, retryDelayMs } from "../../primitives/backoff.ts";
import type { Problem } from "../../wire/errors.ts";

const BACKOFF: Backoff = { backoffMs: 10, maxBackoffMs: 1000 };

/** The pause before the SDK retries a request, after this many failures in a row, counted from 1. */
export function backoffMs(failures: number): number {
  return retryDelayMs(BACKOFF, failures);
}

/** Whether the error is transient, so that a retry of the same request may succeed. */
export function isRetryable({ code }: Pick<Problem, "code">): boolean {
  return code === "unavailable" || code === "outcome_unknown";
}
