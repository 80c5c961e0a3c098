import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "../runtime/driver.ts";
import { Refusal } from "./options.ts";

const RETRY_MS = 100;
const REMIND_MS = 10_000;

/** Tries until `attempt` works, is refused or `signal` aborts. While it waits, it says why now and then. */
export async function keepTrying<Result>(
  event: string,
  { logger, signal }: { logger: Logger; signal?: AbortSignal | undefined },
  attempt: () => Promise<Result>,
): Promise<Result> {
  let remindAtMs = 0;
  for (;;) {
    signal?.throwIfAborted();
    try {
      return await attempt();
    } catch (error) {
      if (error instanceof Refusal) throw error;
      signal?.throwIfAborted();
      if (performance.now() >= remindAtMs) {
        remindAtMs = performance.now() + REMIND_MS;
        logger.warn({ reason: reasonOf(error) }, event);
      }
    }
    await sleep(RETRY_MS);
  }
}

export function reasonOf(error: unknown): string {
  return error instanceof Error ? error.message.trim() || error.name : "the connection was closed";
}
