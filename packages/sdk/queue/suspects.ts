import { linkedAbort } from "../../wire/waiting.ts";
import { QUARANTINE, takeTurn } from "../handlers/quarantine.ts";
import type { Message } from "./message.ts";

/** A message, and what its consumer needs in order to run it alone. */
export interface Job<Data> {
  message: Message<Data>;
  visibilityMs: number;
  /** Above 0 for a suspect: how many consumers in a row it has outlived. Its attempt counts only from `start`. */
  crashes: number;
  start(): Promise<boolean>;
}

/**
 * For `pop`: gives a suspect once no other is out in the process, and keeps the others back until it is settled or its
 * visibility ends. If that takes longer than `waitMs`, or a signal aborts, the message goes back with its attempt.
 */
export async function popAlone<Data>(
  job: Job<Data>,
  waitMs: number,
  signals: (AbortSignal | undefined)[],
): Promise<Message<Data> | undefined> {
  const { message, visibilityMs } = job;
  const { controller, release } = linkedAbort(...signals);
  let timer: ReturnType<typeof setTimeout> | undefined;
  const endAfter = (ms: number): void => {
    clearTimeout(timer);
    timer = setTimeout(() => controller.abort(), ms);
  };
  endAfter(Math.min(waitMs, visibilityMs));
  const turn = await takeTurn(QUARANTINE, job.crashes, controller.signal);
  endAfter(visibilityMs);
  const { end } = turn;
  void turn.ended.then(() => {
    clearTimeout(timer);
    release();
  });
  try {
    const isStarted =
      !controller.signal.aborted && !(await Promise.all([job.start(), message.extend()])).includes(false);
    if (!isStarted)
      return await message
        .release()
        .then(() => undefined)
        .finally(end);
  } catch (error) {
    end();
    throw error;
  }
  return {
    ...message,
    ack: () => message.ack().finally(end),
    nack: (options) => message.nack(options).finally(end),
    release: () => message.release().finally(end),
    extend: (ms = visibilityMs) => message.extend(ms).then((isHeld) => (isHeld && endAfter(ms), isHeld)),
  };
}
