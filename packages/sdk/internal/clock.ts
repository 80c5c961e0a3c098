/** No adjustment of the wall clock is this large, short of a sleep of the machine or a gross correction. */
const SLEEP_MS = 3_600_000;

let sleptMs = 0;
let offsetMs = Date.now() - performance.now();

/** Monotonic milliseconds that count a long sleep of the machine, during which the log may forget a producer. */
export function now(): number {
  const monotonic = performance.now();
  const offset = Date.now() - monotonic;
  if (offset - offsetMs > SLEEP_MS) sleptMs += offset - offsetMs;
  offsetMs = offset;
  return monotonic + sleptMs;
}
