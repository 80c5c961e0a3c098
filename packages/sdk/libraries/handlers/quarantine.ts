/**
 * Work that was under way when a process died is suspect. Run one at a time, it can be blamed only for its own crashes.
 */
import { onAbort } from "../../../primitives/abort.ts";
import { type Permit, Semaphore } from "./semaphore.ts";

export interface Isolation {
  /** Resolves at `end`, or when the turn has run out. */
  readonly ended: Promise<void>;
  readonly end: () => void;
}

/**
 * One for the process, since a crash takes the work of every tenant and library in it. It is for work that has met two
 * crashes, or has no attempt left: one crash is usually nobody's fault, and may leave thousands of suspects.
 */
export const QUARANTINE: Semaphore = new Semaphore(1);

const FIRST_ISOLATION_MS = 5000;
const ISOLATION_GROWTH = 8;
const MAX_ISOLATION_MS = 3_600_000;

/**
 * Waits for each line in order, and holds them all. A turn runs out, so that a long job that was innocent does not hold
 * up the others. It grows with each crash, so that work which kills slowly is alone in the end. An abort ends the wait
 * or the turn.
 */
export async function isolate(semaphores: Semaphore[], crashes: number, signal: AbortSignal): Promise<Isolation> {
  const permits: Permit[] = [];
  let timer: ReturnType<typeof setTimeout> | undefined;
  let end!: () => void;
  const ended = new Promise<void>((resolve) => (end = resolve));
  const forget = onAbort(signal, end);
  void ended.then(() => {
    clearTimeout(timer);
    forget();
    for (const permit of permits) permit.release();
  });
  for (const semaphore of semaphores) {
    if (signal.aborted) break;
    permits.push(semaphore.acquire());
    await permits.at(-1)!.granted;
  }
  if (!signal.aborted)
    timer = setTimeout(end, Math.min(FIRST_ISOLATION_MS * ISOLATION_GROWTH ** (crashes - 1), MAX_ISOLATION_MS));
  return { ended, end };
}
