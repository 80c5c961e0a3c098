import { linkedAbort } from "../../../primitives/abort.ts";
import { isolate, QUARANTINE } from "../handlers/quarantine.ts";
import type { Message } from "./message.ts";

/** A message, and what its consumer needs in order to run it alone. */
export interface QueueJob<Data> {
  /** A suspect's data is decoded only at `start`, since it may be the codec that kills the process. */
  message: Message<Data>;
  visibilityMs: number;
  /** For a suspect, how many attempts in a row ran out of visibility, and otherwise 0. A suspect needs `start`. */
  crashes: number;
  isLast: boolean;
  /** Makes a suspect's attempt count. Gives false if the message is no longer this consumer's, or cannot be decoded. */
  start(): Promise<boolean>;
  /** As `release`, but the message is delayed, so that those behind it come first. */
  postpone(delayMs: number): Promise<boolean>;
}

const POSTPONE_MS = 250;

/**
 * For `pop`: gives a suspect if no other is out in the process, and keeps the others back until it is settled or its
 * visibility ends. Otherwise the message goes back with its attempt.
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
