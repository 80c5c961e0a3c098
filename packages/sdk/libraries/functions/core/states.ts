/** This file imports nothing, so that the routes and commands can name the states without loading the SDK. */

export const INVOCATION_STATES = ["pending", "succeeded", "failed", "cancelled"] as const;
export type InvocationState = (typeof INVOCATION_STATES)[number];

/** A step that has come to this try is unlikely to succeed without someone's help. */
export const STUCK_ATTEMPT: number = 5;

/** Whether an invocation waits for code that fits its journal, or for a step that keeps failing. */
export function isStuck({ waitingFor = [] }: { waitingFor?: { kind: string; attempt?: number }[] }): boolean {
  return waitingFor.some(({ kind, attempt = 0 }) => kind === "code" || attempt >= STUCK_ATTEMPT);
}
