import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "../runtime/driver.ts";
import { NatsRefusal } from "./options.ts";

const RETRY_MS = 100;
const REMIND_MS = 10_000;

/** Retries until `attempt` succeeds, throws a `NatsRefusal`, or `signal` aborts. It logs why it waits now and then. */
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
      if (error instanceof NatsRefusal) throw error;
      signal?.throwIfAborted();
      if (performance.now() >= remindAtMs) {
        remindAtMs = performance.now() + REMIND_MS;
        logger.warn({ reason: natsReason(error) }, event);
      }
    }
    await sleep(RETRY_MS);
  }
}

export function natsReason(error: unknown): string {
  return error instanceof Error ? error.message.trim() || error.name : "the connection was closed";
}
