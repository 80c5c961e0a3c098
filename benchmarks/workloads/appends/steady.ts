/** Load at a fixed rate. Latency counts from when an operation was due, so a stall is charged to all that it delays. */
import { setImmediate, setTimeout } from "node:timers/promises";

export interface Timings {
  latenciesMs: number[];
  /** How long after it was due each was sent. It is part of the latency. */
  latenessMs: number[];
}

/** Node's timers count whole milliseconds and fire late, so they are trusted only up to this near. */
const TIMER_MARGIN_MS = 1.5;
const NAP_MS = 0.02;
const NEVER_SET = new Int32Array(new SharedArrayBuffer(4));

export async function offer(
  count: number,
  perSecond: number,
  send: (nth: number) => Promise<unknown>,
): Promise<Timings> {
  const latenciesMs: number[] = [];
  const latenessMs: number[] = [];
  const answers: Promise<unknown>[] = [];
  const startMs = performance.now();
  for (let nth = 0; nth < count; nth++) {
    const dueMs = startMs + (1000 * nth) / perSecond;
    await reach(dueMs, () => latenciesMs.length < nth);
    latenessMs.push(performance.now() - dueMs);
    const answer = send(nth).then(() => latenciesMs.push(performance.now() - dueMs));
    // A failure is reported below.
    answer.catch(() => {});
    answers.push(answer);
  }
  await Promise.all(answers);
  return { latenciesMs, latenessMs };
}

/** Polls for the last stretch. While the server has work it naps between polls, to leave it the core. */
async function reach(dueMs: number, isServerBusy: () => boolean): Promise<void> {
  const sleepMs = Math.floor(dueMs - performance.now() - TIMER_MARGIN_MS);
  if (sleepMs > 0) await setTimeout(sleepMs);
  for (let polls = 0; performance.now() < dueMs; polls++) {
    // The first polls let a client write out what it was just given.
    if (polls > 1 && isServerBusy()) Atomics.wait(NEVER_SET, 0, 0, NAP_MS);
    await setImmediate();
  }
}
