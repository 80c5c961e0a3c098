import { linkedAbort } from "../../../primitives/abort.ts";
import { isolate, QUARANTINE } from "../handlers/quarantine.ts";
import type { Message } from "./message.ts";

/** A popped message, with what its consumer needs to run it alone if it is suspected of a crash. */
export interface QueueJob<Data> {
  /** A suspect's data is decoded only at `start`, since it may be the codec that kills the process. */
  message: Message<Data>;
  visibilityMs: number;
  /** For a suspect, how many attempts in a row ran out of visibility, and otherwise 0. A suspect needs `start`. */
  crashes: number;
  isLast: boolean;
  /** Makes a suspect's attempt count. Gives false if the message is no longer this consumer's, or cannot be decoded. */
  start(): Promise<boolean>;
  /** As `release`, but delays the message, so that those behind it are delivered first. */
  postpone(delayMs: number): Promise<boolean>;
}

const POSTPONE_MS = 250;

/**
 * Gives a suspect to `pop` if no other is running in the process, and holds the quarantine until it is settled or its
 * visibility ends. If another is running, the message is postponed, and the attempt does not count.
 */
export async function popAlone<Data>(job: QueueJob<Data>, closing: AbortSignal[]): Promise<Message<Data> | undefined> {
  const { message, visibilityMs } = job;
  if (QUARANTINE.free < 1) {
    await job.postpone(POSTPONE_MS);
    return undefined;
  }
  const { controller, release } = linkedAbort(...closing);
  const { end, ended } = await isolate([QUARANTINE], Infinity, controller.signal);
  let timer: ReturnType<typeof setTimeout> | undefined = setTimeout(end, visibilityMs);
  void ended.then(() => {
    clearTimeout(timer);
    timer = undefined;
    release();
  });
  let isStarted = false;
  try {
    isStarted = await job.start();
  } finally {
    if (!isStarted) end();
  }
  if (!isStarted) return undefined;
  return {
    ...message,
    ack: () => message.ack().finally(end),
    nack: (options) => message.nack(options).finally(end),
    release: () => message.release().finally(end),
    async extend(ms = visibilityMs) {
      const isHeld = await message.extend(ms);
      clearTimeout(timer);
      if (timer !== undefined) timer = setTimeout(end, isHeld ? ms : 0);
      return isHeld;
    },
  };
}
