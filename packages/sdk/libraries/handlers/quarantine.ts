/** Work that was running when a process died is a suspect. Run alone, it can be blamed only for its own crashes. */
import { onAbort } from "../../../primitives/abort.ts";
import { type Permit, Semaphore } from "./semaphore.ts";

export interface Isolation {
  /** Resolves when `end` is called, or when the time limit has passed. */
  readonly ended: Promise<void>;
  readonly end: () => void;
}

/**
 * Lets one suspect run at a time in the whole process, since a crash hits every tenant and library in it. It is for
 * work that has met two crashes, or is on its last attempt. One crash is usually nobody's fault, and may leave
 * thousands of suspects.
 */
export const QUARANTINE: Semaphore = new Semaphore(1);

const FIRST_ISOLATION_MS = 5000;
const ISOLATION_GROWTH = 8;
const MAX_ISOLATION_MS = 3_600_000;

/**
 * Acquires each semaphore in order, and holds them all. There is a time limit, so that a long but innocent job does not
 * block the others. The limit grows with each crash, so that work which kills slowly does end up running alone. An
 * abort ends both the wait and the isolation.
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
