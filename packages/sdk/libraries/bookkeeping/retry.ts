import { pause } from "../../../primitives/abort.ts";
import { type Backoff, retryDelayMs } from "../../../primitives/backoff.ts";
import type { WeftlogError } from "../../index.ts";
import { checkFields, checkInteger, hasCode } from "../../internal.ts";
import { checkDuration } from "./checks.ts";

export interface RetryOptions {
  /** The most attempts, including the first. 3 by default; may be `Infinity`. */
  attempts?: number | undefined;
  /** The pause after the first failure, which doubles after each further one. 100 by default. */
  backoffMs?: number | undefined;
  /** The longest pause. 10,000 by default. */
  maxBackoffMs?: number | undefined;
}

export type Retry = Record<keyof RetryOptions, number>;

/** The pause between tries in an outage, for a loop that cannot use `retryOutages`. */
export const OUTAGE_PAUSE_MS: number = 250;
const OUTAGE_BACKOFF: Backoff = { backoffMs: 20, maxBackoffMs: 1000 };

export function retryOf(options: RetryOptions = {}): Retry {
  checkFields("retry", options, ["attempts", "backoffMs", "maxBackoffMs"]);
  const { attempts = 3, backoffMs = 100, maxBackoffMs = Math.max(backoffMs, 10_000) } = options;
  if (attempts !== Infinity) checkInteger("retry.attempts", attempts, 1);
  checkDuration("retry.backoffMs", backoffMs, 0);
  checkDuration("retry.maxBackoffMs", maxBackoffMs, 0);
  return { attempts, backoffMs, maxBackoffMs };
}

/** Whether the server cannot be reached, or the client's own send queue is full. Waiting cures both. */
export function isOutage(error: unknown): boolean {
  if (hasCode(error, "quota_exceeded")) return error.details.field === "maxWaitingBytes";
  return hasCode(error, "unavailable", "outcome_unknown");
}

/** Whether another writer came first. A trim past the position of a condition refuses the append too. */
export function isConflict(error: unknown): error is WeftlogError {
  return hasCode(error, "condition_failed", "trimmed");
}

/** Whether the error may go away with no change to the request: an outage, an exceeded quota or a full disk. */
export function isTransient(error: unknown): boolean {
  return isOutage(error) || hasCode(error, "quota_exceeded", "disk_full");
}

/** As `retryOutages`, for any transient error. Such an error must neither stop a worker nor fail its job. */
export function retryTransient<Value>(signal: AbortSignal, attempt: () => Promise<Value>): Promise<Value> {
  return retryOutages(signal, attempt, isTransient);
}

/** Retries with back-off through an outage of any length, until the signal aborts. `attempt` must be idempotent. */
export async function retryOutages<Value>(
  signal: AbortSignal,
  attempt: () => Promise<Value>,
  mayRetry: (error: unknown) => boolean = isOutage,
): Promise<Value> {
  for (let failures = 1; ; failures++) {
    signal.throwIfAborted();
    try {
      return await attempt();
    } catch (error) {
      if (!mayRetry(error)) throw error;
    }
    await pause(retryDelayMs(OUTAGE_BACKOFF, failures), signal);
  }
}
