import { setTimeout as sleep } from "node:timers/promises";

/** Polls until `probe` gives something truthy, and returns that. The deadline only ends a hang. */
export async function until<T>(
  what: string,
  probe: () => T | Promise<T>,
  timeoutMs: number = 60_000,
  pauseMs: number = 10,
): Promise<NonNullable<T>> {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    const value = await probe();
    if (value) return value;
    if (performance.now() > deadline) throw new Error(`gave up waiting for ${what}`);
    await sleep(pauseMs);
  }
}
