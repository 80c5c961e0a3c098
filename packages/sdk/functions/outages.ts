/** A worker waits out whatever passes, since it must never be logged as a function's failure. */
import { pause } from "../../wire/waiting.ts";
import { hasCode, isOutage } from "../bookkeeping/backoff.ts";

export const OUTAGE_PAUSE_MS: number = 250;

export function isPassing(error: unknown): boolean {
  return isOutage(error) || hasCode(error, "quota_exceeded", "disk_full");
}

export async function outlast<Value>(signal: AbortSignal, attempt: () => Promise<Value>): Promise<Value> {
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (!isPassing(error)) throw error;
    }
    await pause(OUTAGE_PAUSE_MS, signal);
  }
}
