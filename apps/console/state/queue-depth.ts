import type { QueueDescription } from "../../../packages/sdk/libraries/queue/index.ts";

/** An item of the list. With `error` the queue cannot be read, and its figures mean nothing. */
export type QueueDepth = Omit<QueueDescription, "partitions" | "maxAttempts" | "visibilityMs"> & { error?: string };

export const UNSERVED_MS: number = 60_000;
const SLOW_MS = 300_000;

/** Whether messages have long been ready, and nobody holds one. */
export function isUnserved({ ready, inFlight, oldestAgeMs = 0 }: QueueDepth): boolean {
  return ready > 0 && inFlight === 0 && oldestAgeMs > UNSERVED_MS;
}

/** Whether workers hold messages, and one has yet to finish after minutes. A job hangs, or the workers are far behind. */
export function isSlow({ inFlight, oldestAgeMs = 0 }: QueueDepth): boolean {
  return inFlight > 0 && oldestAgeMs > SLOW_MS;
}
