/** Work that was under way when a process died is suspect. Run one at a time, it can be blamed only for its own crashes. */
import { onAbort } from "../../wire/waiting.ts";
import { Slots } from "./slots.ts";

export interface Turn {
  /** Resolves at `end`, or when the turn has run out. */
  readonly ended: Promise<void>;
  readonly end: () => void;
}

/** One for the process, since a crash takes the work of every tenant and library in it. */
export const QUARANTINE: Slots = new Slots(1);

const FIRST_TURN_MS = 5000;
const TURN_GROWTH = 8;
const LONGEST_TURN_MS = 3_600_000;

/**
 * Waits until the line is free. A turn runs out, so that a long job that was innocent does not hold up the others, and
 * it grows with each crash, so that work which kills slowly is alone in the end. An abort ends the wait or the turn.
 */
export async function takeTurn(line: Slots, crashes: number, signal: AbortSignal): Promise<Turn> {
  const slot = line.take();
  let timer: ReturnType<typeof setTimeout> | undefined;
  let end!: () => void;
  const ended = new Promise<void>((resolve) => (end = resolve));
  const forget = onAbort(signal, end);
  void ended.then(() => {
    clearTimeout(timer);
    forget();
    slot.release();
  });
  await slot.granted;
  if (!signal.aborted) timer = setTimeout(end, Math.min(FIRST_TURN_MS * TURN_GROWTH ** (crashes - 1), LONGEST_TURN_MS));
  return { ended, end };
}
