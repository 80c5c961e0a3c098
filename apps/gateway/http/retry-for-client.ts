/** Waits and retries on behalf of clients that never send a failed request again. */
import { linkedAbort, pause } from "../../../packages/primitives/abort.ts";
import { backoffMs, isRetryable } from "../../../packages/sdk/internal/retry.ts";
import { problemOf } from "../../../packages/wire/errors.ts";

/** Longer than a failover, and shorter than the time that a request's body has to arrive. */
const OUTAGE_MS = 60_000;
const RECHECK_MS = 1000;

/** Retries an idempotent step while its errors are transient. On giving up, it prefers to throw `outcome_unknown`. */
export async function retryThroughOutage<Result>(signal: AbortSignal, step: () => Promise<Result>): Promise<Result> {
  let giveUpMs: number | undefined;
  let unknownOutcome: unknown;
  for (let failures = 1; ; failures++) {
    try {
      return await step();
    } catch (error) {
      const problem = problemOf(error);
      if (!isRetryable(problem)) throw error;
      if (problem.code === "outcome_unknown") unknownOutcome = error;
      giveUpMs ??= performance.now() + OUTAGE_MS;
      await pause(backoffMs(failures), signal).catch(() => {});
      if (signal.aborted || performance.now() > giveUpMs) throw unknownOutcome ?? error;
    }
  }
}

/**
 * For an append that is made with the gateway's own token and may be held by a quota. Meanwhile `check` tests the
 * caller's token each second, and if that fails the hold is aborted.
 */
export async function whileAuthorized<Result>(
  signal: AbortSignal,
  check: () => Promise<unknown>,
  work: (holdUntil: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const { controller, release } = linkedAbort(signal);
  const timer = setInterval(() => void check().catch(() => controller.abort()), RECHECK_MS);
  try {
    return await work(controller.signal);
  } finally {
    clearInterval(timer);
    release();
  }
}
