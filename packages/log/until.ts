import { setTimeout as sleep } from "node:timers/promises";

const POLL_MS = 2;

/** Polls until `holds` or the timeout. For starting and stopping, where that is simpler than a signal from a role. */
export async function until(holds: () => boolean, timeoutMs: number = Infinity): Promise<void> {
  const deadlineMs = performance.now() + timeoutMs;
  while (!holds() && performance.now() <= deadlineMs) await sleep(POLL_MS);
}
