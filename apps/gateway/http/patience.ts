import { linkedAbort, pause } from "../../../packages/primitives/abort.ts";
/** For clients that never send a refused request again, on whose behalf the gateway waits and retries. */
import { backoffMs, isPassing } from "../../../packages/sdk/internal/retry.ts";
import { problemOf } from "../../../packages/wire/errors.ts";

/** Longer than a failover, and shorter than the time that a request's body has to arrive. */
const OUTAGE_MS = 60_000;
const RECHECK_MS = 1000;

/** Repeats a step that is safe to repeat, while it fails for a passing reason. */
export async function throughOutage<Result>(signal: AbortSignal, step: () => Promise<Result>): Promise<Result> {
  let giveUpMs: number | undefined;
  let unknown: unknown;
  for (let failures = 1; ; failures++) {
    try {
      return await step();
    } catch (error) {
      const problem = problemOf(error);
      if (!isPassing(problem)) throw error;
      if (problem.code === "outcome_unknown") unknown = error;
      giveUpMs ??= performance.now() + OUTAGE_MS;
      await pause(backoffMs(failures), signal).catch(() => {});
      if (signal.aborted || performance.now() > giveUpMs) throw unknown ?? error;
    }
  }
}

/** An append is held on the gateway's own authority. So its caller's is checked meanwhile, and a failure ends the hold. */
export async function whileAllowed<Result>(
  signal: AbortSignal,
  check: () => Promise<unknown>,
  work: (patience: AbortSignal) => Promise<Result>,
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
