/** How an operation has gone on this worker, for its history. */
import { failureOf } from "../../handlers/failure.ts";
import type { CallReport, FailedTry } from "../core/records.ts";

/** These keep a report within the room that `values.ts` leaves beside a result. */
const KEPT_FAILURES = 4;
const FAILURE_NAME_LENGTH = 64;
const FAILURE_MESSAGE_LENGTH = 200;

export class Tries {
  private readonly sinceMs: number = Date.now();
  private attempts: number = 1;
  private failures: FailedTry[] | undefined;

  /** Call when a try has failed, and another is to follow. */
  failed(error: unknown): void {
    const { name, message } = failureOf(error, 0);
    const failure = {
      attempt: this.attempts++,
      time: new Date().toISOString(),
      name: name.slice(0, FAILURE_NAME_LENGTH).toWellFormed(),
      message: message.slice(0, FAILURE_MESSAGE_LENGTH).toWellFormed(),
    };
    this.failures = [...(this.failures ?? []), failure].slice(-KEPT_FAILURES);
  }

  report(): CallReport {
    const { sinceMs, attempts, failures } = this;
    return { tookMs: Math.max(Date.now() - sinceMs, 0), attempts: attempts > 1 ? attempts : undefined, failures };
  }
}
